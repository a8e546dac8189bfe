"""Activation patching, sufficiency of the aggregate heads, and edge knock-out."""

from typing import Protocol

from mechground.probes.patching.view import VIEW
from mechground.probes.probe import (
    Averaging,
    Controls,
    EachHead,
    Probe,
    Sample,
    SiteSettings,
    Table,
)


class PatchingSettings(SiteSettings, EachHead, Protocol):
    pass


class SufficiencySettings(Controls, Protocol):
    threshold: float


PROBE = Probe(
    "patching",
    [
        Table(
            "patching",
            f"{__name__}.measure:patch_sites",
            PatchingSettings,
            3,
            passes=lambda w: (
                w.edit * w.patching_prompts * w.foils * (min(w.heads, w.tried_heads) + 6 * w.layers)
            ),
            averaging=Averaging(("layer", "head", "site", "direction", "region")),
        ),
        Table(
            "sufficiency",
            f"{__name__}.measure:patch_aggregate_heads",
            SufficiencySettings,
            3,
            ["head"],
            passes=lambda w: w.edit * w.prompts * w.foils * (2 + w.control_draws),
            averaging=Averaging(counts=["heads", "passing"]),
        ),
        Table(
            "knockout",
            f"{__name__}.measure:knock_out_edge",
            Sample,
            3,
            ["edge"],
            passes=lambda w: w.edit * w.prompts * (1 + w.foils) * (2 + w.layers),
        ),
    ],
    VIEW,
    reads=["gain", "head_effects"],
    locates=True,
)
