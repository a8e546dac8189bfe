"""Grounding gain: how much less surprising a word is after its own referent."""

from mechground.probes.gain import rounding
from mechground.probes.gain.view import VIEW
from mechground.probes.probe import Averaging, Probe, Sample, Seeded, Table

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
        ),
        Table(
            "rounding",
            f"{__name__}.measure:rounding_error",
            Sample,
            asked_by="dtype",
            passes=lambda w: 160,
        ),
    ],
    (*VIEW, rounding.VIEW),
    reads=["conditions"],
)
