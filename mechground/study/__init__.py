"""Grids of runs: planning, executing and judging them. See docs/studies.md."""
