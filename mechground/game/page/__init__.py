"""The report on the referential game."""
