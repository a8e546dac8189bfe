"""mechground timed beside its peers. README.md here has the method and the figures."""
