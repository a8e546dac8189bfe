"""Architectures, loading, the engine and the Subject. No other package imports TransformerLens."""
