"""When, where and through which heads a language model learns to ground its words.

The names in __init__.pyi and those of `mechground.probes` are the public API; docs/api.md
describes them. Each is imported on first use, because torch takes seconds to load.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
