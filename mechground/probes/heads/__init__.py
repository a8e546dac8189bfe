"""Each head's gather and aggregate score, and its pattern on a few prompts."""

from mechground.probes.heads.view import VIEW
from mechground.probes.probe import Foils, Probe, Sample, Table

PROBE = Probe(
    "heads",
    [
        Table("heads", f"{__name__}.measure:head_roles", Sample, 2, sites=["mixing"]),
        Table("patterns", f"{__name__}.measure:example_patterns", Foils, 2, sites=["mixing"]),
        Table("predictions", f"{__name__}.measure:example_predictions", Foils, sites=["mixing"]),
    ],
    VIEW,
    reads=["gain"],
)
