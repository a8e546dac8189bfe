"""Whether a file that we wrote is still whole."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet
from safetensors import SafetensorError, safe_open

_READERS = {
    ".json": lambda file: json.loads(file.read_bytes()),
    ".npy": lambda file: np.load(file, "r"),
    ".parquet": pyarrow.parquet.read_metadata,
    ".safetensors": lambda file: safe_open(file, "numpy"),
}


def is_whole(file: Path) -> bool:
    """False if it is absent, empty or cut short, as after a power cut or a copy that failed."""
    try:
        _READERS[file.suffix](file)
    except (FileNotFoundError, ValueError, EOFError, SafetensorError):
        return False
    return True


def stored_attrs(path: Path) -> dict[str, Any]:
    """What was stored with a table, without reading its rows. A damaged file gives nothing."""
    try:
        metadata = pyarrow.parquet.read_schema(path).metadata or {}
        return json.loads(metadata.get(b"PANDAS_ATTRS", "{}"))
    except (OSError, ValueError):
        return {}
