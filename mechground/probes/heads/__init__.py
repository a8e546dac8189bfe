"""Each head's effect, its gather and aggregate score, and its pattern on a few prompts."""

from mechground.probes.heads import diagram, effects_view, view
from mechground.probes.probe import Foils, Probe, Sample, Table
from mechground.probes.shared.controls import ranking_passes

PROBE = Probe(
    "heads",
    [
        Table("heads", f"{__name__}.measure:head_roles", Sample, 2, sites=["mixing"]),
        Table(
            "head_effects",
            f"{__name__}.measure:head_effects",
            Sample,
            2,
            sites=["head"],
            passes=lambda w: w.foils * ranking_passes(w),
        ),
        Table("patterns", f"{__name__}.measure:example_patterns", Foils, 2, sites=["mixing"]),
        Table("predictions", f"{__name__}.measure:example_predictions", Foils, sites=["mixing"]),
    ],
    (diagram.VIEW, effects_view.VIEW, *view.VIEW),
    reads=["gain"],
    locates=True,
)
