"""The few heads with most flow from the ground: are they needed, and are they enough?"""

from mechground.probes.head_sets.view import VIEW
from mechground.probes.probe import Averaging, Controls, Probe, Table

PROBE = Probe(
    "head_sets",
    [
        Table(
            "head_sets",
            f"{__name__}.measure:top_head_sets",
            Controls,
            sites=["head"],
            passes=lambda w: w.edit * w.prompts * (1 + w.control_draws) * (1 + 2 * w.foils),
            averaging=Averaging(["k"]),
        )
    ],
    VIEW,
    reads=["gain"],
)
