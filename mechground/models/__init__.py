"""One file an architecture, and the Subject. Only this package imports TransformerLens."""
