"""Edits as values, for `Subject.run`, `top_k` and `surprisal_bits`.

`at` names heads ("10.0" or "L10H0"), MLPs ("mlp3"), or the residual stream into a block ("resid3"),
as a list or with commas. `positions` is one position or several, and by default all. A negative
one counts from the end of the prompt.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch

from mechground.core.errors import MechgroundError
from mechground.core.head_names import as_head, written_names
from mechground.models.engine.changes import Change, Unit
from mechground.models.engine.examples import Prompt
from mechground.models.engine.network import Network
from mechground.models.targets import as_ids, is_one_prompt

_WHOLE = re.compile(r"(mlp|resid)(\d{1,6})", re.IGNORECASE)
Tokenise = Callable[[Any], Prompt]


def _unit(network: Network, name: str) -> Unit:
    if head := as_head(name):
        network.require_heads([head])
        return Unit("head", *head)
    if not (found := _WHOLE.fullmatch(name)):
        raise MechgroundError(
            f"{name!r:.40} is no part of a model. Write a head as 10.0 or L10H0, an MLP as mlp3, "
            "and the stream into a block as resid3."
        )
    unit = Unit("mlp" if found[1].lower() == "mlp" else "resid", int(found[2]))
    network.hook_name(unit.site, unit.layer)
    return unit


def _require_within(positions: Sequence[int] | None, prompt: Prompt) -> None:
    for position in positions or ():
        if not -len(prompt) <= position < len(prompt):
            raise MechgroundError(
                f"There is no position {position} in a prompt of {len(prompt)} tokens."
            )


@dataclass(frozen=True, eq=False)
class Edit:
    at: Any
    positions: int | Sequence[int] | None = field(default=None, kw_only=True)

    def _zeroing(self, network: Network, prompts: Sequence[Prompt]) -> Change:
        units = tuple(dict.fromkeys(_unit(network, name) for name in written_names(self.at)))
        given = [self.positions] if isinstance(self.positions, Integral) else self.positions
        positions = None if given is None else as_ids(given, "`positions`")
        if not units or positions == ():
            raise MechgroundError("An edit needs at least one part, and one position.")
        for prompt in prompts:
            _require_within(positions, prompt)
        return Change(units, positions)

    def changes(self, network: Network, prompts: Sequence[Prompt], ids: Tokenise) -> list[Change]:
        """One for each prompt."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Zero(Edit):
    """Set the output of the parts `at` to zero."""

    def changes(self, network: Network, prompts: Sequence[Prompt], ids: Tokenise) -> list[Change]:
        return [self._zeroing(network, prompts)] * len(prompts)


@dataclass(frozen=True, eq=False)
class Scale(Edit):
    """Multiply the output of the parts `at` by a number."""

    by: float

    def changes(self, network: Network, prompts: Sequence[Prompt], ids: Tokenise) -> list[Change]:
        if not isinstance(self.by, Real) or not np.isfinite(self.by):
            raise MechgroundError(f"Scale by a finite number, and not by {self.by!r:.40}.")
        return [self._zeroing(network, prompts)._replace(scale=float(self.by))] * len(prompts)


@dataclass(frozen=True, eq=False)
class Add(Edit):
    """Add a vector to the output of the parts `at`. It is as wide as that output."""

    vector: Any = field(repr=False)

    def changes(self, network: Network, prompts: Sequence[Prompt], ids: Tokenise) -> list[Change]:
        change, vector = self._zeroing(network, prompts), torch.as_tensor(self.vector)
        for site in {unit.site for unit in change.units}:
            width = network.activations([prompts[0][:1]], site)[0].shape[-1]
            if vector.shape != (width,) or not vector.isfinite().all():
                raise MechgroundError(
                    f"A vector for the site {site} is {width} finite numbers. This one has the "
                    f"shape {tuple(vector.shape)}."
                )
        return [change._replace(scale=1.0, vector=vector)] * len(prompts)


@dataclass(frozen=True, eq=False)
class Patch(Edit):
    """Give the parts `at` the output that they have on `source`, with no edits.

    `source` is one prompt, or a list with one for each prompt that is run.
    """

    source: Any

    def changes(self, network: Network, prompts: Sequence[Prompt], ids: Tokenise) -> list[Change]:
        change, is_one = self._zeroing(network, prompts), is_one_prompt(self.source)
        sources = [ids(self.source)] * len(prompts) if is_one else list(map(ids, self.source))
        if len(sources) != len(prompts):
            raise MechgroundError(
                f"Patch has {len(sources)} sources for {len(prompts)} prompts. Give one source, "
                "or one for each."
            )
        for prompt, source in zip(prompts, sources, strict=True):
            _require_within(change.positions, source)
            # From the start, the last position of one would not be the last of the other.
            ends = {len(prompt) - 1, len(source) - 1}
            if len(ends) > 1 and (change.positions is None or ends & set(change.positions)):
                raise MechgroundError(
                    f"A prompt has {len(prompt)} tokens and its source {len(source)}, so their "
                    "positions do not line up. Count from their ends, as with positions=-1."
                )
        return [change._replace(source=source) for source in sources]


Edits = Edit | Sequence[Edit]


def changes_of(
    edits: Edits, network: Network, prompts: Sequence[Prompt], ids: Tokenise
) -> list[tuple[Change, ...]]:
    """For each prompt, in the order in which the edits were given."""
    listed = list(edits) if isinstance(edits, list | tuple) else [edits]
    found = []
    for edit in listed:
        if not isinstance(edit, Edit):
            raise MechgroundError(f"An edit is a Zero, Patch, Scale or Add, not {edit!r:.40}.")
        found.append(edit.changes(network, prompts, ids))
    return [tuple(changes[n] for changes in found) for n in range(len(prompts))]
