"""Running a model: hooked, as a tree that shares work between prompts, or as a graph."""
