"""Grounding gain: how much less surprising a word is after its own referent."""

from mechground.probes.gain.pooled import POOLED
from mechground.probes.gain.view import VIEW
from mechground.probes.probe import Probe, Seeded, Table

PROBE = Probe(
    "gain",
    [
        Table(
            "gain",
            f"{__name__}.measure:grounding_gain",
            Seeded,
            version=3,
            passes=lambda w: w.contrasts,
        )
    ],
    VIEW,
    POOLED,
)
