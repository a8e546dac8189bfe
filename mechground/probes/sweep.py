"""Run probes over a series' checkpoints, computing only what the store lacks."""

import gc
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from mechground.core.errors import MechgroundError, NotApplicable, ProbeWarning
from mechground.core.hashing import digest
from mechground.core.privacy import without_paths
from mechground.core.progress import listing, log, progress
from mechground.older.results import FormerKeys, former_items_note
from mechground.probes.catalogue import ProbeChoice
from mechground.probes.costs import in_words, probing_seconds
from mechground.probes.probe import Table
from mechground.report.results import Results
from mechground.series import layout
from mechground.series.base import Series
from mechground.series.checkpoint import Checkpoint, Identity
from mechground.series.record import Record
from mechground.series.settings import ProbeSettings
from mechground.series.store import Store, joined_steps
from mechground.stimuli import Stimuli

if TYPE_CHECKING:
    from mechground.models.subject import Subject

_LARGE = 30_000_000  # parameters
_DISCARDED = "the weights were discarded before it was computed"


def _compute(
    table: Table, subject: "Subject", stimuli: Stimuli, settings: Mapping[str, Any]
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
            "parameters": subject.size.parameters,
            "convolution_reach": subject.sites.convolution_reach,
            "device": describe_device(subject.device),
            "versions": layout.library_versions(),
        },
    }
    return found


class _Unreadable(Exception):
    """One checkpoint cannot be used; the others still can."""


class _Probed(NamedTuple):
    """One checkpoint's tables, and their names in the store."""

    identity: Identity
    tables: dict[str, pd.DataFrame]
    entries: dict[str, str]
    outdated: list[str]  # the tables that an earlier version of their probe computed


@dataclass
class Sweep:
    """Each table is saved as soon as it is computed, so a killed sweep loses one at most."""

    series: Series
    stimuli: Stimuli
    settings: ProbeSettings
    probes: ProbeChoice
    store: Store
    device: str
    more_settings: Mapping[str, Any] = field(default_factory=dict)  # that only a probe declares
    _to_estimate: int = field(default=0, init=False)  # checkpoints

    @cached_property
    def _values(self) -> dict[str, Any]:
        return self.settings.model_dump() | dict(self.more_settings)

    @cached_property
    def _record(self) -> Record:
        read = {k: v for table in self.probes.tables for k, v in table.chosen(self._values).items()}
        return Record.of(self.series, self.stimuli, read)

    @cached_property
    def _former_keys(self) -> FormerKeys:
        return FormerKeys(self.series, self.stimuli, self._record)

    def _entry(self, table: Table, files: str) -> str:
        # A user's probe does not say what it reads, so it depends on every input that was given.
        is_users = table.name in self.probes.users_tables
        reads = {*table.reads, *(self._record.optional_inputs() if is_users else ())}
        key = self._record.key(files, table.setting_types(), reads)
        return f"{table.name}-{digest(key, table.version)}"

    def _entries(self, files: str, discarded: bool) -> tuple[dict[str, str], list[str]]:
        """Each table's name in the store, and the tables for which an earlier release's stands."""
        entries, outdated = {t.name: self._entry(t, files) for t in self.probes.tables}, []
        for table in self.probes.tables if discarded else ():
            former = self._former_keys.entries(files, table, table.chosen(self._values))
            if found := next(filter(self.store.has, [entries[table.name], *former]), None):
                outdated += [table.name] * (found != entries[table.name])
                entries[table.name] = found
        return entries, outdated

    def _load(self, checkpoint: Checkpoint) -> "Subject":
        from mechground.core.devices import choose_device

        choose_device(self.device)  # a wrong device is no fault of this checkpoint
        try:
            if checkpoint.parameters() >= _LARGE:
                gc.collect()  # a hooked model refers to itself, so the last one may still be here
            return replace(self.series.subject(checkpoint.step, device=self.device), memory={})
        except MechgroundError as error:
            raise _Unreadable(str(error)) from None

    def _announce_time(self, tables: Sequence[Table]) -> None:
        seconds = probing_seconds(self.series, self.stimuli, tables, self._values)
        log.info(
            "Probing %s will take %s on one core. Results are kept as they come.",
            self.series.label,
            in_words(seconds * self._to_estimate),
        )
        self._to_estimate = 0

    def _probe(self, checkpoint: Checkpoint) -> _Probed:
        """A checkpoint whose weights were discarded gives what the store has of it."""
        try:
            stamp, identity = checkpoint.stamp(), checkpoint.identity()
        except OSError as error:
            raise _Unreadable(f"{checkpoint.label}: {error.strerror}.") from None
        except MechgroundError as error:
            raise _Unreadable(str(error)) from None
        wanted, files, discarded = self.probes.tables, identity.whole, checkpoint.discarded
        entries, outdated = self._entries(files, discarded) if files else ({}, [])
        read = {name: self.store.get(entry) for name, entry in entries.items()}
        found = {name: table for name, table in read.items() if table is not None}
        missing = [table for table in wanted if table.name not in found]
        if not missing or (discarded and found):
            return _Probed(identity, found, entries, outdated)
        subject = self._load(checkpoint)
        if self._to_estimate:
            self._announce_time(missing)
        label = self.series.unit.spelled(checkpoint.step)
        with progress(label, len(missing), "table", transient=True) as bar:
            for table in missing:
                # A user's probe may change the weights, so it shares nothing. It also runs last.
                is_users = table.name in self.probes.users_tables
                sharing = replace(subject, memory=None) if is_users else subject
                bar.set_postfix_str(table.name, refresh=False)
                found[table.name] = _compute(table, sharing, self.stimuli, self._values)
                if checkpoint.stamp() != stamp:
                    raise _Unreadable(f"{checkpoint.label}: it changed while it was being probed.")
                if files:
                    self.store.put(entries[table.name], found[table.name])
                bar.update()
        return _Probed(identity, found, entries, outdated)

    def store_step(self, step: int) -> None:
        """One checkpoint's share of a later `run`. Several processes may do this side by side."""
        with suppress(_Unreadable):  # `run` will say so
            self._probe(self.series.checkpoint(step))

    def _probe_all(self, checkpoints: Sequence[Checkpoint]) -> tuple[dict[int, _Probed], list[str]]:
        """By step in rising order, and why the others were skipped."""
        probed, faults = dict[int, _Probed](), list[str]()
        self._to_estimate = 0 if self.series.manifest else len(checkpoints)
        with progress("probing", len(checkpoints), "checkpoint") as bar:
            # The last checkpoint comes first: it matters most, and the others must be of its model.
            for checkpoint in reversed(checkpoints):
                try:
                    found = self._probe(checkpoint)
                    if _shape(found) != _shape(next(iter(probed.values()), found)):
                        raise _Unreadable(
                            f"{checkpoint.label}: a different model from the last one."
                        )
                    probed[checkpoint.step] = found
                except _Unreadable as fault:
                    faults.insert(0, str(fault))
                self._to_estimate = max(0, self._to_estimate - 1)
                bar.update()
        if not probed:
            several = "No checkpoint could be read. " if len(faults) > 1 else ""
            raise MechgroundError(several + faults[-1])
        return dict(sorted(probed.items())), faults

    def _doubts(self, probed: Mapping[int, _Probed]) -> Iterator[str]:
        """Notes on checkpoints that are alike, or whose tables are missing or outdated."""
        alike, lacking, outdated = defaultdict(list), defaultdict(list), defaultdict(list)
        for step, found in probed.items():
            alike[found.identity.weights].append(str(step))
            absent = [table.name for table in self.probes.tables if table.name not in found.tables]
            lacking[", ".join(absent)].append(str(step))
            outdated[", ".join(found.outdated)].append(str(step))
        for steps in (steps for steps in alike.values() if len(steps) > 1):
            yield (
                f"Steps {listing(steps)} have identical weights. Check that each holds its own "
                "checkpoint."
            )
        for names in filter(None, lacking):
            yield (
                f"The weights of step {listing(lacking[names], 40)} were discarded before these "
                f"tables were computed, so they lack them: {names}."
            )
        for names in filter(None, outdated):
            yield (
                f"The weights of step {listing(outdated[names], 40)} were discarded, so these "
                f"tables are an earlier release's there, and their method may differ: {names}."
            )

    def run(self, checkpoints: Sequence[Checkpoint]) -> Results:
        probed, faults = self._probe_all(checkpoints)
        record, last = replace(self._record, checkpoints=[]), probed[max(probed)]
        results = Results(self.series, self.stimuli, self.settings, record, steps=list(probed))
        results.model, notes = _model(last), [*self.series.notes, *self.stimuli.notes]
        for step, found in probed.items():
            record.add(checkpoint := self.series.checkpoint(step), found.identity.whole)
            notes += checkpoint.record().get("notes", ())
        tables = {}
        for name in (table.name for table in self.probes.tables):
            parts = {
                step: found.tables[name] for step, found in probed.items() if name in found.tables
            }
            notes += [message for part in parts.values() for message in part.attrs["notes"]]
            reason = last.tables[name].attrs["skipped"] if name in last.tables else _DISCARDED
            if reason:
                results.skipped[name] = without_paths(reason)
                log.info("%s does not apply: %s", name, reason)
                continue
            parts = {step: part for step, part in parts.items() if not part.attrs["skipped"]}
            tables[name] = joined_steps(parts, results.seed)
            if last.entries:
                results.entries[name] = {step: probed[step].entries[name] for step in parts}
        results.tables = tables
        notes += [f"Skipped the checkpoint {fault}" for fault in faults]
        for message in (*notes, *self._doubts(probed), *former_items_note(tables)):
            results.note(message)
        return results


def _model(found: _Probed) -> dict[str, Any]:
    return next(iter(found.tables.values())).attrs["model"]


def _shape(found: _Probed) -> list[Any]:
    return [_model(found)[key] for key in ("architecture", "layers", "heads")]
