"""Probes: each takes a subject and stimuli, and returns a tidy table. See docs/probes.md."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
