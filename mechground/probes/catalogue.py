"""The probes that a sweep can run. Naming one does not import it, or torch."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

import pandas as pd

from mechground.errors import MechgroundError, unknown
from mechground.probes.fingerprint import fingerprint
from mechground.runs.settings import ProbeSettings
from mechground.stimuli import Stimuli

if TYPE_CHECKING:
    from mechground.models.subject import Subject

CustomProbe = Callable[["Subject", Stimuli], pd.DataFrame]


@dataclass(frozen=True)
class Probe:
    name: str  # of its table
    run: Callable[["Subject", Stimuli, ProbeSettings], pd.DataFrame]
    settings: tuple[str, ...]  # those that its result depends on
    version: str  # a change makes cached results stale
    custom: bool = False
    reads_boxes: bool = False


def _built_in(name: str, path: str, settings: str, version: int = 1, boxes: bool = False) -> Probe:
    def run(subject: "Subject", stimuli: Stimuli, chosen: ProbeSettings) -> pd.DataFrame:
        module, function = path.split(".")
        return getattr(import_module(f"mechground.probes.{module}"), function)(
            subject, stimuli, chosen
        )

    return Probe(name, run, tuple(settings.split()), str(version), reads_boxes=boxes)


_PATTERNS = _built_in("patterns", "patterns.example_patterns", "seed")
_SAMPLED = "prompts foils seed"
_SETS = f"{_SAMPLED} threshold control_draws"

# What `--probes` can name, and the tables that each name makes. Raise a probe's version whenever
# a change alters its numbers.
GROUPS = {
    "gain": [_built_in("gain", "gain.grounding_gain", "")],
    "lens": [
        _built_in("lens", "lens.tuned_lens", "lens_prompts foils seed lens_steps lens_tokens", 2)
    ],
    "saliency": [_built_in("saliency", "saliency.saliency_flow", "prompts seed")],
    "heads": [_built_in("heads", "saliency.head_roles", "prompts seed"), _PATTERNS],
    "ablation": [
        _built_in("ablation", "ablation.ablate_roles", _SETS),
        _built_in("head_ablation", "ablation.ablate_heads", _SAMPLED),
    ],
    "patching": [
        _built_in("patching", "patching.patch_sites", "patching_prompts foils seed"),
        _built_in("sufficiency", "patching.patch_aggregate_heads", _SETS),
        _built_in("knockout", "knockout.knock_out_edge", _SAMPLED),
    ],
    "distance": [_built_in("distance", "distance.gain_by_distance", f"{_SAMPLED} distances")],
    "alignment": [_built_in("alignment", "alignment.representational_alignment", "seed")],
    "boxes": [
        _built_in("blanking", "boxes.blank_objects", "", boxes=True),
        _built_in("patch_saliency", "boxes.patch_saliency", "prompts seed", boxes=True),
    ],
}
TABLES = [probe.name for group in GROUPS.values() for probe in group]


def _custom(function: CustomProbe) -> Probe:
    inner = function.func if isinstance(function, functools.partial) else function
    name = getattr(inner, "__name__", "")
    if not inspect.isfunction(inner) or not re.fullmatch(r"\w+", name) or name in TABLES:
        raise MechgroundError(
            f"A custom probe must be a function with a name of its own, not {name or function!r}. "
            "Define it with `def`."
        )

    def run(subject: "Subject", stimuli: Stimuli, _: ProbeSettings) -> pd.DataFrame:
        table = function(subject, stimuli)
        if not isinstance(table, pd.DataFrame):
            raise MechgroundError(
                f"The probe {name} returned {type(table).__name__}, not a DataFrame."
            )
        indexed = any(level is not None for level in table.index.names)
        return table.reset_index(drop=not indexed).rename(columns=str)

    version = fingerprint(function, inner.__module__)
    return Probe(name, run, (), version, custom=True, reads_boxes=True)


def select_probes(
    names: Iterable[str] | None, custom: Iterable[CustomProbe], pictures: bool = False
) -> list[Probe]:
    usual = [name for name in GROUPS if pictures or name != "boxes"]
    wanted = usual if names is None else [name.strip().lower() for name in names]
    for name in wanted:
        if name not in GROUPS:
            raise unknown("probe", name, GROUPS)
    probes = [probe for name, group in GROUPS.items() if name in wanted for probe in group]
    probes += map(_custom, custom)
    if not probes or len({probe.name for probe in probes}) < len(probes):
        raise MechgroundError("Name at least one probe, and give each custom probe its own name.")
    return probes
