"""The run folder: its layout, its checkpoints and its cache of results."""
