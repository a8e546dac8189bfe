"""Run probes over a series' checkpoints, computing only what is not on disk yet."""

import gc
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from mechground.core.errors import MechgroundError, NotApplicable, ProbeWarning
from mechground.core.hashing import digest
from mechground.core.progress import listing, log, progress
from mechground.probes.catalogue import BUILT_IN
from mechground.probes.probe import Probe, Table
from mechground.report.results import Results
from mechground.series import cache, layout
from mechground.series.base import Series
from mechground.series.checkpoint import Checkpoint
from mechground.series.settings import ProbeSettings
from mechground.stimuli import AnyStimuli

if TYPE_CHECKING:
    from mechground.models.subject import Subject

_LARGE = 30_000_000  # parameters


def _compute(
    table: Table, subject: "Subject", stimuli: AnyStimuli, settings: Mapping[str, Any]
) -> pd.DataFrame:
    """Why a table does not apply is a result too, so that it costs no second load."""
    from mechground.core.devices import describe_device

    skipped = None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ProbeWarning)
        try:
            found = table.run(subject, stimuli, settings)
        except NotApplicable as reason:
            found, skipped = pd.DataFrame({"item": []}), str(reason)
    for other in (w for w in caught if w.category is not ProbeWarning):
        warnings.warn_explicit(other.message, other.category, other.filename, other.lineno)
    found.attrs = {
        "skipped": skipped,
        "notes": list(dict.fromkeys(str(w.message) for w in caught if w.category is ProbeWarning)),
        "model": {
            "architecture": subject.architecture,
            "layers": subject.n_layers,
            "heads": subject.n_heads,
            "parameters": subject.n_parameters,
            "spread": subject.spread,
            "device": describe_device(subject.device),
            "versions": layout.library_versions(),
        },
    }
    return found


class _Unreadable(Exception):
    """One checkpoint cannot be used; the others still can."""


def _shape(model: dict[str, Any]) -> tuple[Any, ...]:
    return model["architecture"], model["layers"], model["heads"]


@dataclass
class Sweep:
    """Each table is saved as soon as it is computed, so a killed sweep loses one at most."""

    series: Series
    stimuli: AnyStimuli
    settings: ProbeSettings
    probes: Sequence[Probe]
    folder: Path  # the cache lies under it
    device: str
    more_settings: Mapping[str, Any] = field(default_factory=dict)  # of a user's probes
    _steps_by_weights: dict[str, list[int]] = field(default_factory=dict, init=False)
    _origins: list[str | None] = field(default_factory=list, init=False)
    _to_estimate: int = field(default=0, init=False)  # checkpoints

    @property
    def _values(self) -> dict[str, Any]:
        return self.settings.model_dump() | dict(self.more_settings)

    @cached_property
    def _inputs(self) -> tuple[str, dict[str, dict[str, str]]]:
        """A hash of what every table reads, and of what only some do."""
        scenes, boxed = self.series.scenes(), getattr(self.stimuli, "boxed", None)
        features, text = scenes.features if scenes else None, self.series.text
        return digest(self.stimuli.fingerprint(), self.series.held_out(), features), {
            "boxes": {"boxed": boxed.fingerprint()} if boxed else {},
            "text": {} if text is None else {"text": digest(text)},
        }

    def _cached_path(self, table: Table, model: str) -> Path:
        (inputs, optional), settings = self._inputs, table.chosen(self._values)
        for name in table.reads:
            settings |= optional.get(name, {})
        key = digest(model, inputs, settings, table.version)
        return cache.cached_path(self.folder, table.name, key)

    def _load(self, checkpoint: Checkpoint) -> "Subject":
        from mechground.core.devices import choose_device

        choose_device(self.device)  # a wrong device is no fault of this checkpoint
        try:
            if checkpoint.parameters() >= _LARGE:
                gc.collect()  # a hooked model refers to itself, so the last one may still be here
            return replace(self.series.subject(checkpoint.step, device=self.device), memory={})
        except MechgroundError as error:
            raise _Unreadable(str(error)) from None

    def _announce_time(self, subject: "Subject", tables: Sequence[Table]) -> None:
        from mechground.probes.timing import estimate_seconds, in_words

        with warnings.catch_warnings(action="ignore"), suppress(NotApplicable):  # a table says so
            seconds = estimate_seconds(
                replace(subject, memory=None), self.stimuli, tables, self._values
            )
            log.info(
                "Probing %s will take %s. Results are kept as they come.",
                self.series.label,
                in_words(seconds * self._to_estimate),
            )
        self._to_estimate = 0

    def tables_at(self, checkpoint: Checkpoint) -> dict[str, pd.DataFrame]:
        try:
            stamp, (weights, model) = checkpoint.stamp(), checkpoint.identity()
        except OSError as error:
            raise _Unreadable(f"{checkpoint.label}: {error.strerror}.") from None
        except MechgroundError as error:
            raise _Unreadable(str(error)) from None
        wanted = [(table, p.name in BUILT_IN) for p in self.probes for table in p.tables]
        paths = {t.name: self._cached_path(t, model) for t, _ in wanted if model}
        read = {name: cache.read_cached(path) for name, path in paths.items()}
        found = {name: table for name, table in read.items() if table is not None}
        if missing := [(t, built_in) for t, built_in in wanted if t.name not in found]:
            subject = self._load(checkpoint)
            if self._to_estimate:
                self._announce_time(subject, [table for table, _ in missing])
        with progress(
            self.series.unit.spelled(checkpoint.step), len(missing), "table", transient=True
        ) as bar:
            for table, built_in in missing:
                # A user's probe may change the weights, so it shares nothing. It also runs last.
                sharing = subject if built_in else replace(subject, memory=None)
                bar.set_postfix_str(table.name, refresh=False)
                found[table.name] = _compute(table, sharing, self.stimuli, self._values)
                if checkpoint.stamp() != stamp:
                    raise _Unreadable(f"{checkpoint.label}: it changed while it was being probed.")
                if model:
                    cache.write_table(paths[table.name], found[table.name])
                bar.update()
        self._origins += [paths[t.name].name if model and ours else None for t, ours in wanted]
        self._steps_by_weights.setdefault(weights, []).insert(0, checkpoint.step)
        return {table.name: found[table.name] for table, _ in wanted}

    def cache_step(self, step: int) -> None:
        """One checkpoint's share of a later `run`. Several processes may do this side by side."""
        with suppress(_Unreadable):  # `run` will say so
            self.tables_at(self.series.checkpoint(step))

    def run(self, checkpoints: Sequence[Checkpoint]) -> Results:
        added = [probe for probe in self.probes if probe.name not in BUILT_IN]
        views = [probe.view for probe in (*BUILT_IN.values(), *added)]
        results = Results(self.series, self.stimuli, self.settings, views=views)
        for message in (*self.series.notes, *self.stimuli.notes):
            results.note(message)
        self._to_estimate = 0 if self.series.manifest else len(checkpoints)
        parts: dict[str, list[pd.DataFrame]] = {}
        faults = []
        with progress("probing", len(checkpoints), "checkpoint") as bar:
            # The last checkpoint comes first: it matters most, and the others must be of its model.
            for checkpoint in reversed(checkpoints):
                try:
                    self._add(checkpoint, results, parts)
                except _Unreadable as fault:
                    faults.append(str(fault))
                self._to_estimate = max(0, self._to_estimate - 1)
                bar.update()
        if not results.steps:
            raise MechgroundError("No checkpoint could be read. " * (len(faults) > 1) + faults[0])
        for message in reversed(faults):
            results.note(f"Skipped the checkpoint {message}")
        for steps in self._steps_by_weights.values():
            if len(steps) > 1:
                results.note(
                    f"Steps {listing([str(step) for step in steps])} have identical weights. "
                    "Check that each holds its own checkpoint."
                )
        for name, reason in results.skipped.items():
            log.info("%s does not apply: %s", name, reason)
        if all(self._origins):  # a user's probe may change how it is drawn, and keep its table
            results.origins = list(filter(None, self._origins))
        results.tables = {name: pd.concat(part, ignore_index=True) for name, part in parts.items()}
        return results

    def _add(
        self, checkpoint: Checkpoint, results: Results, parts: dict[str, list[pd.DataFrame]]
    ) -> None:
        tables = self.tables_at(checkpoint)
        model = next(iter(tables.values())).attrs["model"]
        results.model = results.model or model
        if _shape(model) != _shape(results.model):
            raise _Unreadable(f"{checkpoint.label}: a different model from the last one.")
        results.steps.insert(0, checkpoint.step)
        for message in checkpoint.record().get("notes", ()):
            results.note(message)
        for name, table in tables.items():
            attrs, table.attrs = table.attrs, {}
            for message in attrs["notes"]:
                results.note(message)
            if attrs["skipped"]:
                results.skipped[name] = attrs["skipped"]
            else:
                stamped = table.assign(step=checkpoint.step, seed=self.series.manifest.get("seed"))
                parts.setdefault(name, []).insert(0, stamped)
