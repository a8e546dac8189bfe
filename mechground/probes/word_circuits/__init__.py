"""The leading heads' OV and QK circuits, over the test words."""

from mechground.probes.probe import Probe, Sample, Table
from mechground.probes.word_circuits.view import VIEW

PROBE = Probe(
    "word_circuits",
    [
        Table(
            "word_circuits",
            f"{__name__}.measure:word_circuits",
            Sample,
            4,
            sites=["v"],
            passes=lambda w: 100,
        )
    ],
    VIEW,
    reads=["gain"],
    on_request=True,
)
