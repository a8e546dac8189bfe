"""From files to episodes to a dataset. Nothing here imports torch."""
