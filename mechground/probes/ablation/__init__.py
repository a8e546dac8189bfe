"""Ablation of every head alone, and of the gather and aggregate heads."""

from typing import Protocol

from mechground.probes.ablation.pooled import POOLED
from mechground.probes.ablation.view import VIEW
from mechground.probes.probe import Controls, Probe, Sample, Table


class Settings(Controls, Protocol):
    threshold: float
    role_prompts: int


class SingleHeadSettings(Sample, Protocol):
    head_prompts: int


PROBE = Probe(
    "ablation",
    [
        Table("ablation", f"{__name__}.measure:ablate_roles", Settings, sites=["head"]),
        Table(
            "head_ablation", f"{__name__}.measure:ablate_heads", SingleHeadSettings, sites=["head"]
        ),
    ],
    VIEW,
    POOLED,
)
