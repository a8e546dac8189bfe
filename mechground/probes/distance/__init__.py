"""Gain as neutral talk comes between the ground and the word."""

from typing import Literal, Protocol

from mechground.probes.distance.view import VIEW
from mechground.probes.probe import Averaging, Probe, Sample, Table


class Settings(Sample, Protocol):
    distances: tuple[int, ...]
    filler: Literal["held-out", "english"]


PROBE = Probe(
    "distance",
    [
        Table(
            "distance",
            f"{__name__}.measure:gain_by_distance",
            Settings,
            version=4,
            averaging=Averaging(["distance"]),
            passes=lambda w: w.prompts * (1 + w.foils) * sum(1 + d / w.length for d in w.distances),
        )
    ],
    VIEW,
    needs=["tagged"],
)
