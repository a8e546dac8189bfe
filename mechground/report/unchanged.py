"""Leave a report as it is, if it is whole and would be written from the very same things."""

from collections.abc import Sequence
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from mechground.core.errors import MechgroundError
from mechground.core.files import write_json
from mechground.core.hashing import digest
from mechground.core.outputs import is_intact
from mechground.core.text import read_json
from mechground.report.findings import Finding
from mechground.report.group import Group
from mechground.report.rendering import Report

_RECORD = ".inputs.json"
_PACKAGE = Path(__file__).parent.parent
_LIBRARIES = ("numpy", "scipy", "pandas", "vl-convert-python", "circuitsvis")


def _code() -> list[Any]:
    files = sorted(f for f in _PACKAGE.rglob("*.*") if f.is_file() and f.suffix != ".pyc")
    return [*files, *map(metadata.version, _LIBRARIES)]


def _inputs(group: Group) -> list[Any] | None:
    """None where the page rests on more than this can vouch for, such as pictures on disk."""
    results, run = group.first, group.run
    if not results.entries or group.stimuli.pictures:
        return None
    return [
        [results.entries, results.record.as_json(), results.notes, results.skipped],
        [
            group.label,
            run.name,
            run.kind,
            run.manifest,
            run.steps,
            run.unfinished,
            list(group.records.values()),
        ],
        group.settings.model_dump(),
        group.counts is not None and group.counts.to_csv(),
        group.norms and asdict(group.norms),
    ]


def inputs_hash(groups: Sequence[Group], *texts: str) -> str | None:
    inputs = [_inputs(group) for group in groups]
    return digest(inputs, texts, *_code()) if all(inputs) else None


def record_inputs(
    folder: Path, inputs: str | None, groups: Sequence[Group], report: Report
) -> None:
    """With what the command must print again."""
    if inputs:
        said = {"findings": report.findings, "notes": [group.first.notes for group in groups]}
        write_json(folder / _RECORD, {"inputs": inputs} | said)


def earlier_report(out: Path, inputs: str | None, groups: Sequence[Group]) -> Report | None:
    try:
        record, summary = read_json(out / _RECORD), read_json(out / "summary.json")
        if not (inputs and record.get("inputs") == inputs and is_intact(out, "report", _RECORD)):
            return None
    except (MechgroundError, OSError):  # there is none, or another command is replacing it
        return None
    for group, notes in zip(groups, record["notes"], strict=True):
        for message in notes:
            group.first.note(message)
    findings = {name: [Finding(*f) for f in found] for name, found in record["findings"].items()}
    return Report(out / "index.html", summary, findings)
