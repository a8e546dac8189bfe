"""GPT-2, Mamba-2, the LSTM and the Subject interface. Only this package imports TransformerLens."""
