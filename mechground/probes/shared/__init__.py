"""The calculations, estimates and topics that several probes use."""
