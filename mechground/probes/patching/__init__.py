"""Activation patching, sufficiency of the aggregate heads, and edge knock-out."""

from typing import Protocol

from mechground.probes.patching.pooled import POOLED
from mechground.probes.patching.view import VIEW
from mechground.probes.probe import Controls, Foils, Probe, Sample, Table


class SiteSettings(Foils, Protocol):
    patching_prompts: int


class SufficiencySettings(Controls, Protocol):
    threshold: float


PROBE = Probe(
    "patching",
    [
        Table("patching", f"{__name__}.measure:patch_sites", SiteSettings),
        Table(
            "sufficiency",
            f"{__name__}.measure:patch_aggregate_heads",
            SufficiencySettings,
            sites=["head"],
        ),
        Table("knockout", f"{__name__}.knockout:knock_out_edge", Sample, version=2, sites=["edge"]),
    ],
    VIEW,
    POOLED,
)
