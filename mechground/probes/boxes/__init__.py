"""Where in a picture the ground lies."""

from mechground.probes.boxes.view import VIEW
from mechground.probes.probe import Foils, Probe, Sample, Table

PROBE = Probe(
    "boxes",
    [
        Table("blanking", f"{__name__}.measure:blank_objects", Foils, 2, reads=["boxes"]),
        Table("patch_saliency", f"{__name__}.measure:patch_saliency", Sample, 2, reads=["boxes"]),
    ],
    VIEW,
    needs=["pictures"],
)
