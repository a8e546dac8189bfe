"""Where checkpoints come from: a run folder, other folders, or the hub."""
