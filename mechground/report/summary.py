"""summary.json: the numbers of every checkpoint. docs/formats.md describes each key."""

from collections.abc import Iterable, Mapping
from typing import Any

from mechground.core.errors import MechgroundError
from mechground.core.files import plain
from mechground.report.group import Group
from mechground.report.view import View, judgement_records

FORMAT = 1
CUSTOM = "custom"  # the one key that views share: each adds its own entry to it


def _joined(entry: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    if taken := sorted(values.keys() & entry.keys()):
        raise MechgroundError(f"Two probes give the summary key {taken[0]!r}. Rename yours.")
    return entry | dict(values)


def keys_at(group: Group, step: int, views: Iterable[View]) -> dict[str, Any]:
    entry, custom = dict[str, Any](), dict[str, Any]()
    for view in views:
        values = dict.fromkeys(view.keys)
        if not view.table or (
            group.has(view.table) and (group.tables[view.table]["step"] == step).any()
        ):
            values |= view.summary(group, step)
        custom |= values.pop(CUSTOM, None) or {}
        entry = _joined(entry, values)
    return entry | {CUSTOM: custom or None}


def _checkpoint(group: Group, step: int) -> dict[str, Any]:
    record = group.records[step]
    entry = {"step": step} | {key: record.get(key) for key in ("tokens_seen", "validation_bits")}
    return _joined(entry, keys_at(group, step, group.views))


def summarise(group: Group) -> dict[str, Any]:
    manifest = group.run.manifest
    prompts = {view.table: group.prompts(view.table) for view in group.filled_views() if view.table}
    summary = {
        "format": FORMAT,
        "name": group.label,
        "architecture": group.model["architecture"],
        "parameters": group.parameters,
        "kind": group.run.kind,
        "synthetic": group.synthetic,
        "seed": manifest.get("seed"),
        "control": manifest.get("recipe", {}).get("control"),
        "withhold": manifest.get("recipe", {}).get("withhold") or None,
        "stimuli": group.stimuli.name,
        "device": group.model["device"],
        "settings": group.settings.model_dump(),
        "record": group.first.record.as_json(),
        "unit": group.run.unit.name,
        "prompts": {table: count for table, count in prompts.items() if count},
        "skipped": group.skipped,
        "notes": group.first.notes,
        "judgements": judgement_records(group),
        "checkpoints": [_checkpoint(group, step) for step in group.steps],
    }
    for view in group.filled_views():
        summary = _joined(summary, view.overall(group))
    return plain(summary)
