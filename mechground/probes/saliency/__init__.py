"""Saliency flow from the ground to the last position, by layer."""

from mechground.probes.probe import Probe, Sample, Table
from mechground.probes.saliency.view import VIEW

PROBE = Probe(
    "saliency",
    [
        Table(
            "saliency",
            f"{__name__}.measure:saliency_flow",
            Sample,
            2,
            ["mixing"],
            passes=lambda w: 2 * w.prompts,
        )
    ],
    VIEW,
    reads=["gain"],
    locates=True,
)
