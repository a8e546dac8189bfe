"""Putting scripts and data inside a page without letting either end its <script> element."""

import base64
import gzip
import json
import re
import zlib
from contextlib import suppress
from functools import cache
from importlib.metadata import distribution, version
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from mechground.core.errors import MechgroundError
from mechground.core.files import write_bytes

_FILE_BYTES = 3e6  # packed


def inline_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def inline_file(content: bytes) -> str | None:
    """For the page to offer as a download. None if it is too large."""
    packed = base64.b64encode(gzip.compress(content, 6, mtime=0)).decode()
    return packed if len(packed) <= _FILE_BYTES else None


def inline_script(source: str) -> str:
    source = re.sub(r"(?m)^//# sourceMappingURL=.*$", "", source)
    return re.sub(r"<(?=/script|!--)", r"\\x3C", source, flags=re.IGNORECASE)


@cache
def vega_bundle() -> str:
    """Bundling takes seconds, so the result is kept in the user's cache folder if it can be."""
    file = user_cache_path("mechground") / f"vega-{version('vl-convert-python')}.js.gz"
    with suppress(OSError, EOFError, zlib.error):  # gzip's checksum tells a damaged file
        if script := gzip.decompress(file.read_bytes()).decode():
            return inline_script(script)
    import vl_convert  # late, because a machine that only probes needs no drawing library

    script = vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;")
    with suppress(OSError, MechgroundError):
        write_bytes(file, gzip.compress(script.encode()))
    return inline_script(script)


@cache
def circuitsvis_bundle() -> str:
    """Read from the wheel: importing circuitsvis loads torch, and its own snippets use a CDN."""
    bundle = Path(str(distribution("circuitsvis").locate_file("circuitsvis/dist/cdn/iife.js")))
    return inline_script(bundle.read_text(encoding="utf-8"))
