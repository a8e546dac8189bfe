"""A user's plain function as a probe, whose cached results go stale when it changes."""

import functools
import hashlib
import pickle
import re
import uuid
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

import pandas as pd

from mechground.core.errors import MechgroundError
from mechground.core.hashing import digest
from mechground.probes.custom_view import means_view
from mechground.probes.probe import Probe, Table
from mechground.stimuli import Stimuli

if TYPE_CHECKING:
    from mechground.models.subject import Subject

CustomProbe = Callable[["Subject", Stimuli], pd.DataFrame]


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


def as_probe(function: CustomProbe) -> Probe:
    """Its version is a hash of its code, and of what it refers to within its own module."""
    inner = function.func if isinstance(function, functools.partial) else function
    name = getattr(inner, "__name__", "")
    if not isinstance(inner, FunctionType) or not re.fullmatch(r"\w+", name):
        raise MechgroundError(
            f"A custom probe must be a function with a name of its own, not {name or function!r}. "
            "Define it with `def`."
        )

    def measure(subject: "Subject", stimuli: Stimuli, _: object) -> pd.DataFrame:
        table = function(subject, stimuli)
        if not isinstance(table, pd.DataFrame):
            raise MechgroundError(
                f"The probe {name} returned {type(table).__name__}, not a DataFrame."
            )
        indexed = any(level is not None for level in table.index.names)
        return table.reset_index(drop=not indexed).rename(columns=str)

    version = digest(repr(_describe(function, inner.__module__, set())))
    return Probe(name, [Table(name, measure, object, version, reads=["boxes"])], means_view(name))
