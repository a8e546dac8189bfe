"""summary.json: the numbers of every checkpoint. docs/formats.md describes each key."""

from collections.abc import Mapping
from typing import Any

from mechground.core.errors import MechgroundError
from mechground.core.files import plain
from mechground.report.results import Results

FORMAT = 1
CUSTOM = "custom"  # the one key that views share: each adds its own entry to it


def _joined(entry: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    if taken := sorted(values.keys() & entry.keys()):
        raise MechgroundError(f"Two probes give the summary key {taken[0]!r}. Rename yours.")
    return entry | dict(values)


def _checkpoint(a: Results, step: int) -> dict[str, Any]:
    record = a.records[step]
    entry = {"step": step} | {key: record.get(key) for key in ("tokens_seen", "validation_bits")}
    custom: dict[str, Any] = {}
    for view in a.every_view():
        values = dict.fromkeys(view.keys)
        if not view.table or (a.has(view.table) and (a.tables[view.table]["step"] == step).any()):
            values |= view.summary(a, step)
        custom |= values.pop(CUSTOM, None) or {}
        entry = _joined(entry, values)
    return entry | {CUSTOM: custom or None}


def summarise(a: Results) -> dict[str, Any]:
    manifest = a.run.manifest
    prompts = {view.table: a.prompts(view.table) for view in a.filled_views() if view.table}
    summary = {
        "format": FORMAT,
        "name": a.label,
        "architecture": a.model["architecture"],
        "kind": a.run.kind,
        "synthetic": a.synthetic,
        "seed": manifest.get("seed"),
        "control": manifest.get("recipe", {}).get("control"),
        "withhold": manifest.get("recipe", {}).get("withhold") or None,
        "stimuli": a.stimuli.name,
        "device": a.model["device"],
        "settings": a.settings.model_dump(),
        "prompts": {table: count for table, count in prompts.items() if count},
        "skipped": a.skipped,
        "notes": a.notes,
        "checkpoints": [_checkpoint(a, step) for step in a.steps],
    }
    for view in a.filled_views():
        summary = _joined(summary, view.overall(a))
    return plain(summary)
