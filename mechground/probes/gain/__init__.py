"""Grounding gain: how much less surprising a word is after its own referent."""

from mechground.probes.gain.view import VIEW
from mechground.probes.probe import Averaging, Probe, Seeded, Table

PROBE = Probe(
    "gain",
    [
        Table(
            "gain",
            f"{__name__}.measure:grounding_gain",
            Seeded,
            version=3,
            passes=lambda w: w.distinct,
            averaging=Averaging((), each_word=True),
        )
    ],
    VIEW,
    reads=["conditions"],
)
