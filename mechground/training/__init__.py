"""Recipes, training windows, optimisers and the loop."""
