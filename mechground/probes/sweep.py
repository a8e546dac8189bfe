"""Run probes over a run's checkpoints, computing only what is not on disk yet."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from mechground.core.errors import MechgroundError, NotApplicable, ProbeWarning
from mechground.core.hashing import digest
from mechground.core.progress import log, progress
from mechground.probes.catalogue import BUILT_IN
from mechground.probes.probe import Probe, Table
from mechground.report.results import Results
from mechground.series import cache, layout
from mechground.series.run import Checkpoint, Run
from mechground.series.settings import ProbeSettings
from mechground.stimuli import Stimuli

if TYPE_CHECKING:
    from mechground.models.subject import Subject


def _compute(
    probe: Table, subject: "Subject", stimuli: Stimuli, settings: ProbeSettings
) -> pd.DataFrame:
    """The probe's table. Why it does not apply is a result too, so that it costs no second load."""
    from mechground.core.devices import describe_device

    skipped = None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ProbeWarning)
        try:
            table = probe.run(subject, stimuli, settings.model_dump())
        except NotApplicable as reason:
            table, skipped = pd.DataFrame({"item": []}), str(reason)
    for other in (w for w in caught if w.category is not ProbeWarning):
        warnings.warn_explicit(other.message, other.category, other.filename, other.lineno)
    table.attrs = {
        "skipped": skipped,
        "notes": list(dict.fromkeys(str(w.message) for w in caught if w.category is ProbeWarning)),
        "model": {
            "architecture": subject.architecture,
            "layers": subject.n_layers,
            "heads": subject.n_heads,
            "spread": subject.spread,
            "device": describe_device(subject.device),
            "versions": layout.library_versions(),
        },
    }
    return table


class _Unreadable(Exception):
    """One checkpoint cannot be used; the others still can."""


def _tables_at(
    checkpoint: Checkpoint,
    results: Results,
    probes: Sequence[Probe],
    folder: Path,
    device: str,
    inputs: str,
) -> dict[str, pd.DataFrame]:
    try:
        stamp, weights = checkpoint.stamp(), checkpoint.fingerprint()
    except OSError as error:
        raise _Unreadable(f"{checkpoint.path}: {error.strerror}.") from None
    subject, tables, memory = None, {}, dict[Any, Any]()
    for probe, custom in ((t, p.name not in BUILT_IN) for p in probes for t in p.tables):
        settings = probe.chosen(results.settings.model_dump())
        if "boxes" in probe.reads and results.stimuli.boxed:
            settings["boxed"] = results.stimuli.boxed.fingerprint()
        path = cache.cached_path(
            folder, probe.name, digest(weights, inputs, settings, probe.version)
        )
        if (table := cache.read_cached(path)) is None:
            if subject is None:
                from mechground.core.devices import choose_device

                choose_device(device)  # a wrong device is no fault of this checkpoint
                try:
                    subject = results.run.subject(checkpoint.step, device=device)
                except MechgroundError as error:
                    raise _Unreadable(str(error)) from None
            # A user's probe may change the weights, so it shares nothing. It also runs last.
            sharing = replace(subject, memory=None if custom else memory)
            table = _compute(probe, sharing, results.stimuli, results.settings)
            if checkpoint.stamp() != stamp:
                raise _Unreadable(f"{checkpoint.path}: it changed while it was being probed.")
            cache.write_table(path, table)
        tables[probe.name] = table
    return tables


def _inputs(run: Run, stimuli: Stimuli) -> str:
    scenes = run.scenes()
    return digest(stimuli.fingerprint(), run.held_out(), scenes.features if scenes else None)


def cache_checkpoint(
    run: Run, stimuli: Stimuli, probes: Sequence[Probe], step: int, folder: Path, device: str
) -> None:
    """One checkpoint's share of a later sweep. Several processes may do this side by side."""
    results = Results(run, stimuli, run.settings)
    with suppress(_Unreadable):  # the sweep will say so
        _tables_at(run.checkpoint(step), results, probes, folder, device, _inputs(run, stimuli))


def _model_size(model: dict[str, Any]) -> tuple[Any, ...]:
    return model["architecture"], model["layers"], model["heads"]


def sweep(
    run: Run,
    stimuli: Stimuli,
    settings: ProbeSettings,
    probes: Sequence[Probe],
    checkpoints: Sequence[Checkpoint],
    folder: Path,
    device: str,
) -> Results:
    """Each table is saved as soon as it is computed, so a killed sweep loses one at most."""
    added = [probe for probe in probes if probe.name not in BUILT_IN]
    views = [probe.view for probe in (*BUILT_IN.values(), *added)]
    results = Results(run, stimuli, settings, views=views, custom=[p.name for p in added])
    for message in stimuli.notes:
        results.note(message)
    inputs = _inputs(run, stimuli)
    parts: dict[str, list[pd.DataFrame]] = {}
    faults = []
    with progress("probing", len(checkpoints), "checkpoint") as bar:
        # The last checkpoint comes first: it matters most, and the others must be of its model.
        for checkpoint in reversed(checkpoints):
            try:
                tables = _tables_at(checkpoint, results, probes, folder, device, inputs)
                model = next(iter(tables.values())).attrs["model"]
                results.model = results.model or model
                if _model_size(model) != _model_size(results.model):
                    raise _Unreadable(f"{checkpoint.path}: a different model from the last one.")
            except _Unreadable as fault:
                faults.append(str(fault))
                continue
            finally:
                bar.update()
            results.steps.insert(0, checkpoint.step)
            for name, table in tables.items():
                attrs, table.attrs = table.attrs, {}
                for message in attrs["notes"]:
                    results.note(message)
                if attrs["skipped"]:
                    results.skipped[name] = attrs["skipped"]
                else:
                    stamped = table.assign(step=checkpoint.step, seed=run.manifest.get("seed"))
                    parts.setdefault(name, []).insert(0, stamped)
    if not results.steps:
        raise MechgroundError(f"No checkpoint could be read. {faults[0]}")
    for message in reversed(faults):
        results.note(f"Skipped the checkpoint {message}")
    for name, reason in results.skipped.items():
        log.info("%s does not apply: %s", name, reason)
    for name, part in parts.items():
        results.tables[name] = pd.concat(part, ignore_index=True)
        stored = results.tables[name].copy(deep=False)
        stored.attrs = {
            "stimuli": stimuli.name,
            "settings": settings.model_dump(),
            "model": results.model,
        }
        cache.write_table(folder / f"{name}.parquet", stored)
    return results
