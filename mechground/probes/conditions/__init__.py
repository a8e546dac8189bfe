"""Gain in each condition of the stimuli, and the paired differences between them."""

from mechground.probes.conditions.view import VIEW
from mechground.probes.probe import Averaging, Probe, Seeded, Table

PROBE = Probe(
    "conditions",
    [
        Table(
            "conditions",
            f"{__name__}.measure:gain_by_condition",
            Seeded,
            needs=["conditions"],
            passes=lambda w: w.distinct * (w.conditions - 1),
            averaging=Averaging(["condition"]),
        )
    ],
    VIEW,
    reads=["gain"],
    needs=["conditions"],
)
