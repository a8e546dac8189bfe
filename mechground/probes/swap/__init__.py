"""With the leading heads taken from another scene, does that scene's word win?"""

from mechground.probes.probe import Controls, Probe, Table
from mechground.probes.swap.view import VIEW

PROBE = Probe(
    "swap",
    [
        Table(
            "swap",
            f"{__name__}.measure:swap_heads",
            Controls,
            3,
            sites=["head"],
            passes=lambda w: w.edit * w.prompts,  # `head_sets` has made most of them.
        )
    ],
    VIEW,
    reads=["gain", "head_effects"],
    locates=True,
)
