"""One file an architecture, and the registry that lists them."""
