"""A hash of a user's function, so that its cached results go stale when it changes."""

import functools
import hashlib
import pickle
import uuid
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(c) for c in code.co_consts if isinstance(c, CodeType))
    return set(code.co_names).union(*inner)


def _describe(value: Any, module: str, seen: set[int]) -> Any:
    """What a user's probe depends on: its code, and the values and helpers that it refers to."""
    if isinstance(value, functools.partial):
        return [_describe(v, module, seen) for v in (value.func, value.args, value.keywords)]
    if isinstance(value, CodeType):
        return [
            value.co_code,
            value.co_names,
            [_describe(c, module, seen) for c in value.co_consts],
        ]
    if isinstance(value, FunctionType) and value.__module__ == module and id(value) not in seen:
        seen.add(id(value))
        used = [
            value.__globals__[n]
            for n in sorted(_names_in(value.__code__))
            if n in value.__globals__
        ]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        parts = (value.__code__, value.__defaults__, value.__kwdefaults__, *used, *cells)
        return [_describe(part, module, seen) for part in parts]
    if isinstance(value, ModuleType | FunctionType):
        return value.__name__
    try:
        return hashlib.sha256(pickle.dumps(value)).hexdigest()  # hashed only, never loaded
    except Exception:
        return uuid.uuid4().hex  # it cannot be compared, so the probe is run every time


def fingerprint(function: Callable[..., Any], module: str) -> str:
    """Helpers are followed only within `module`."""
    return hashlib.sha256(repr(_describe(function, module, set())).encode()).hexdigest()
