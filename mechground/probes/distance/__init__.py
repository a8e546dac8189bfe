"""Gain as neutral talk comes between the ground and the word."""

from typing import Any, Literal, Protocol

from mechground.probes.distance.view import VIEW
from mechground.probes.probe import Averaging, Probe, Sample, Table


class Settings(Sample, Protocol):
    distances: tuple[int, ...]
    filler: Literal["held-out", "english"]


def _passes(work: Any) -> float:
    """The distances share the scene, and the talk as far as each goes."""
    tokens = max(work.distances, default=0) + len(work.distances) * work.after_ground
    return work.prompts * (1 + work.foils) * (1 + tokens / work.length)


PROBE = Probe(
    "distance",
    [
        Table(
            "distance",
            f"{__name__}.measure:gain_by_distance",
            Settings,
            version=4,
            averaging=Averaging(["distance"]),
            passes=_passes,
        )
    ],
    VIEW,
    needs=["tagged"],
)
