"""Results as earlier releases stored them.

Where a checkpoint has its weights, they are computed again, since some have been corrected. Where
its weights were discarded, the stored ones are all there is, and they are found by their old keys.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mechground.core.damage import stored_attrs
from mechground.core.hashing import digest
from mechground.stimuli.reference_frames import NOT_TESTS

if TYPE_CHECKING:
    from mechground.probes.probe import Table
    from mechground.series.base import Series
    from mechground.series.record import Record
    from mechground.stimuli import Context, Stimuli

EARLIER_STYLE = "earlier"  # of the reference tests that asked about one role
_SET_ASIDE = "earlier"  # a folder in results/
_SAMPLE = "seed foils prompts"
# For release b7af1ce: each table's version, the settings that it read, and its further input.
_TABLES = {
    "gain": (3, "seed", ""),
    "blanking": (2, "seed foils", "boxes"),
    "patch_saliency": (3, _SAMPLE, "boxes"),
    "head_boxes": (1, _SAMPLE, "boxes"),
    "distance": (4, f"{_SAMPLE} distances filler", ""),
    "lens": (4, "seed foils lens_prompts lens_steps lens_tokens", ""),
    "saliency": (2, _SAMPLE, ""),
    "heads": (2, _SAMPLE, ""),
    "patterns": (2, "seed foils", ""),
    "predictions": (1, "seed foils", ""),
    "ablation": (2, f"{_SAMPLE} control_draws threshold role_prompts", ""),
    "head_ablation": (2, f"{_SAMPLE} head_prompts role_prompts", ""),
    "head_sets": (1, f"{_SAMPLE} control_draws", ""),
    "patching": (2, "seed foils patching_prompts", ""),
    "sufficiency": (2, f"{_SAMPLE} control_draws threshold", ""),
    "knockout": (3, _SAMPLE, ""),
    "qkv": (1, "seed foils patching_prompts", ""),
    "attribution": (1, _SAMPLE, ""),
    "word_circuits": (1, _SAMPLE, ""),
    "edge_scores": (1, "seed prompts metric", ""),
    "circuits": (1, "seed prompts metric sizes", ""),
    "alignment": (1, "seed", ""),
}
_BY_SALIENCY = (
    "At checkpoints whose weights an earlier release discarded, the leading heads are those with "
    "most saliency, and not those with the highest signed effect."
)
# By table: each new column, with its value or the column that it equals. Sets were not cut then.
_UNCUT: dict[str, Any] = {"passing": "heads", "control_passing": 0.0}
_ADDED_SINCE_60228B8: dict[str, dict[str, Any]] = {
    "ablation": _UNCUT | {"whole": "ablated", "whole_gain": "ablated_gain"},
    "sufficiency": _UNCUT | {"whole": "restored"},
    "head_effects": {"patched": False},
    "copy_scores": {"patched": False},
}
_FORMER_REFERENCE_ITEMS = (1000, 200, 100, 60)  # the defaults of pretrained models, by size
_HASHED = ("word", "environment", "utterance", "extra", "kind", "image", "foil_images", "boxes")


def _context(context: Context) -> dict[str, Any]:
    optional = {
        "prose": context.prose,
        "speakers": context.own_speaker or context.speakers,
        "forms": sorted(context.forms().intersection(context.environment) - {context.word}),
    }
    return {name: getattr(context, name) for name in _HASHED} | {
        name: value for name, value in optional.items() if value
    }


def _fingerprint(stimuli: Stimuli) -> str:
    if pairs := getattr(stimuli, "pairs", None):
        return digest([vars(pair) | {"line": 0} for pair in pairs], stimuli.bos)
    features = [stimuli.pictures.features] if stimuli.pictures else []
    return digest(list(map(_context, stimuli.contexts)), *features)


class FormerKeys:
    """The names under which earlier releases would have stored a table."""

    def __init__(self, series: Series, stimuli: Stimuli, record: Record) -> None:
        self._record = replace(record, rows=stimuli.row_hash())
        scenes = series.scenes()
        features = scenes.features if scenes else None
        self._inputs = digest(_fingerprint(stimuli), series.held_out(), features)
        self._boxes = {"boxed": _fingerprint(stimuli.boxed)} if stimuli.boxed else {}
        # Release b7af1ce pooled conditions and ignored a scene's mismatch, so for such stimuli it
        # measured another thing.
        own_mismatches = any(c.mismatch and c.environment for c in stimuli.contexts)
        self._as_in_b7af1ce = len(stimuli.conditions) < 2 and not own_mismatches

    def entries(self, files: str, table: Table, settings: Mapping[str, Any]) -> Iterator[str]:
        """The newest comes first. `settings` are those that the table reads today."""
        key, version = self._record.key(files, settings, table.reads), table.version
        for earlier in range(version, 0, -1) if isinstance(version, int) else [version]:
            yield f"{table.name}-{digest(key, earlier)}"
        for items in _FORMER_REFERENCE_ITEMS if table.name == "reference" else ():
            values = {**self._record.settings, "reference_prompts": items}
            key = replace(self._record, settings=values).key(files, settings, table.reads)
            yield from (f"reference-{digest(key, earlier)}" for earlier in (2, 1))
        boxes = "boxes" in table.reads
        if table.name in _TABLES:
            version, names, further = _TABLES[table.name]
            settings, boxes = {name: settings[name] for name in names.split()}, further == "boxes"
        if self._as_in_b7af1ce:
            read = {**settings, **(self._boxes if boxes else {})}
            yield f"{table.name}-{digest(files, self._inputs, read, version)}"


def upgraded(name: str, table: pd.DataFrame) -> pd.DataFrame:
    """With the columns that were added since. What was never measured is NaN."""
    if (model := table.attrs["model"]).get("spread") is not None:
        model["convolution_reach"] = model.pop("spread")
        if name == "gain" and len(table):
            table = table.rename(columns={c: f"stimulus_{c}" for c in ("accuracy", "rank")})
            table["accuracy"] = table["rank"] = np.nan
        if name == "patterns" and len(table):
            table["marked"] = list(map(np.arange, table["ground"], table["ground_end"]))
        if name == "head_sets" and len(table):
            table["leading"] = table["chosen"]
        if name in ("head_sets", "head_boxes", "word_circuits") and len(table):
            table.attrs["notes"] = [*table.attrs["notes"], _BY_SALIENCY]
    if name == "reference" and len(table) and "prompt" not in table:
        # Each row is a whole item of a test that asked about one role, so it has no choice.
        table["things"] = np.where(table["test"].isin(NOT_TESTS), 1, 2)
        table[["style", "prompt", "rival", "last_thing"]] = EARLIER_STYLE, "", "", ""
        table[["surprisal", "rival_surprisal", "correct"]] = np.nan
    for column, value in _ADDED_SINCE_60228B8.get(name, {}).items():
        if len(table) and column not in table:
            table[column] = table[value] if isinstance(value, str) else value
    return table


def tables_without_ledger(results: Path, names: Collection[str]) -> list[Path]:
    """Our tables in a results/ folder that has no ledger, given the names that are now asked for.

    pandas keeps our metadata in a user's copy of a table, so the name must be one of ours too.
    """
    stored = (entry.name.rpartition("-")[0] for entry in results.glob("cache/*.parquet"))
    files = (results / f"{name}.parquet" for name in sorted({*names, *stored, *_TABLES}))
    return [file for file in files if {"format", "settings"} <= stored_attrs(file).keys()]


def set_aside(file: Path) -> None:
    """Move an old table into a subfolder. No ledger shows that it is unedited, so it is kept."""
    (folder := file.parent / _SET_ASIDE).mkdir(exist_ok=True)
    taken = (folder / file.name).exists()
    file.replace(folder / (f"{file.stem}-{digest(file)}.parquet" if taken else file.name))


def former_items_note(tables: Mapping[str, pd.DataFrame]) -> list[str]:
    """That release scored flawed prompts, which a checkpoint with weights now leaves out."""
    if "gain" not in tables or tables["gain"].groupby("step")["item"].nunique().nunique() == 1:
        return []
    return [
        "Some checkpoints were scored on more prompts than others. Those whose weights an earlier "
        "release discarded still include prompts that are now left out."
    ]
