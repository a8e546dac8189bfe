"""Whole jobs that cross packages."""
