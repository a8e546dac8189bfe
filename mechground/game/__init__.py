"""The referential game of Kouwenhoven et al. See docs/game.md."""
