"""Representational alignment between the two streams, or with the image encoder."""

from mechground.probes.alignment.view import VIEW
from mechground.probes.probe import Probe, Seeded, Table

PROBE = Probe(
    "alignment",
    [Table("alignment", f"{__name__}.measure:representational_alignment", Seeded)],
    VIEW,
    needs=["tagged"],
)
