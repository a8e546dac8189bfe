"""Pictures, frozen image encoders and their feature cache."""

DEFAULT_ENCODER = "facebook/dinov2-small"
