"""From files to episodes to a dataset. No reader imports torch."""
