"""Pictures, frozen image encoders and their feature cache."""
