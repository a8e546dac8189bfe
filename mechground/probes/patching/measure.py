"""Activation patching between match and mismatch.

`restore` puts the match's activation into the mismatch run; `corrupt` does the reverse. Either way
`effect` is in bits of the target's surprisal, and is positive if the site carries the ground:

    restore: s(mismatch) − s(patched mismatch)        corrupt: s(patched match) − s(match)
"""

from typing import Any

import numpy as np
import pandas as pd

from mechground.models.subject import Subject
from mechground.models.tree import UnitSite
from mechground.probes.controls import choose
from mechground.probes.intervene import Edit, Units, intervene
from mechground.probes.items import DEFAULTS, Item, all_items, chunks, labels, sample
from mechground.probes.saliency.measure import flow_items, score_heads
from mechground.series.settings import ProbeSettings
from mechground.stimuli import Pairs, Stimuli

SITES: tuple[UnitSite, ...] = ("resid", "head", "mlp")
_NAMED_OFFSETS = 3  # as far as Mamba-2's convolution reaches


def _region(item: Item, position: int) -> str:
    """A name for a position that prompts of different lengths share."""
    offset = position - item.end + 1
    if position == len(item.prompt) - 1:
        return "last"
    return "ground" if offset <= 0 else f"+{offset}" if offset <= _NAMED_OFFSETS else "later"


def _units(subject: Subject, site: UnitSite, item: Item) -> list[tuple[int, int]]:
    """Positions before the ground are left out: the two runs are the same there."""
    within = (
        range(subject.n_heads)
        if site == "head"
        else [item.ground, *range(item.end, len(item.prompt))]
    )
    return [(layer, unit) for layer in range(len(subject.hook_names[site])) for unit in within]


def _patched(site: UnitSite, item: Item, layer: int, unit: int) -> Units:
    """A ground that spans many positions is patched whole."""
    whole = site != "head" and unit == item.ground
    return tuple((layer, n) for n in range(unit, item.end if whole else unit + 1))


def _site_rows(subject: Subject, site: UnitSite, items: list[Item]) -> list[dict[str, Any]]:
    units = [_units(subject, site, item) for item in items]
    edits = [
        Edit(prompt, (item.answer,), patched, source)
        for item, own in zip(items, units, strict=True)
        for foil in item.foils
        for prompt, source in ((foil.prompt, item.prompt), (item.prompt, foil.prompt))
        for patched in [(), *(_patched(site, item, *unit) for unit in own)]
    ]
    foils = len(items[0].foils)
    ends = np.cumsum([2 * foils * (1 + len(own)) for own in units])
    rows = []
    for item, own, part in zip(
        items, units, np.split(intervene(subject, site, edits), ends[:-1]), strict=True
    ):
        mismatch, match = part.reshape(foils, 2, -1).mean(0)  # each: unpatched, then every unit
        effects = {"restore": mismatch[0] - mismatch[1:], "corrupt": match[1:] - match[0]}
        for direction, by_unit in effects.items():
            shared = labels(item) | {
                "site": site,
                "direction": direction,
                "gain": mismatch[0] - match[0],
            }
            for (layer, unit), effect in zip(own, by_unit, strict=True):
                where = (
                    {"head": unit}
                    if site == "head"
                    else {"position": unit, "region": _region(item, unit)}
                )
                rows.append(shared | {"layer": layer, "effect": effect} | where)
    return rows


def patch_sites(
    subject: Subject, stimuli: Stimuli | Pairs, settings: ProbeSettings = DEFAULTS
) -> pd.DataFrame:
    """The residual stream and MLPs by layer and position, and each head, in both directions.

    Residual layer n is the stream into block n; the last is the stream out of the final block.
    """
    items = sample(all_items(subject, stimuli, settings), settings.patching_prompts, settings.seed)
    tables = [
        pd.DataFrame(_site_rows(subject, site, list(chunk)))
        for site in SITES
        if site in subject.hook_names
        for chunk in chunks(items, 2 * len(items[0].foils) * len(_units(subject, site, items[0])))
    ]
    columns = [
        *labels(items[0]),
        "site",
        "direction",
        "layer",
        "head",
        "position",
        "region",
        "effect",
        "gain",
    ]
    table = pd.concat(tables, ignore_index=True).reindex(columns=columns)
    return table.astype({"head": "Int64", "position": "Int64"})


def patch_aggregate_heads(
    subject: Subject, stimuli: Stimuli | Pairs, settings: ProbeSettings = DEFAULTS
) -> pd.DataFrame:
    """Sufficiency: the bits of `gain` that are `restored` when only the prompt's aggregate heads
    are patched from match into mismatch, and the bits that `control` heads restore.
    """
    subject.require("head")
    items = sample(flow_items(subject, stimuli, settings), settings.prompts, settings.seed)
    scores = dict(zip(items, score_heads(subject, items).aggregate, strict=True))
    foils, rows = len(items[0].foils), []
    for chunk in chunks(items, (2 + settings.control_draws) * foils):
        choices = [choose(scores[item], item, settings) for item in chunk]
        edits = [
            Edit(foil.prompt, (item.answer,), units, item.prompt)
            for item, choice in zip(chunk, choices, strict=True)
            for units in [(), choice.heads, *choice.controls]
            for foil in item.foils
        ]
        ends = np.cumsum([2 + len(choice.controls) for choice in choices])
        parts = np.split(intervene(subject, "head", edits).reshape(-1, foils).mean(1), ends[:-1])
        match = subject.surprisal_bits([i.prompt for i in chunk], [[i.answer] for i in chunk])[:, 0]
        for item, choice, bits, match_bits in zip(chunk, choices, parts, match, strict=True):
            effects = {
                "gain": bits[0] - match_bits,
                "restored": bits[0] - bits[1] if choice.heads else np.nan,
                "control": bits[0] - bits[2:].mean() if choice.controls else np.nan,
            }
            rows.append(labels(item) | choice.describe() | effects)
    return pd.DataFrame(rows)
