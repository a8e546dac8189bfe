"""Are the leading heads particular to the referent, or do they copy any token?"""

from mechground.probes.copying.view import VIEW
from mechground.probes.probe import Averaging, Controls, Probe, Sample, Table
from mechground.probes.shared.controls import ranking_passes

PROBE = Probe(
    "copying",
    [
        Table(
            "copy_scores",
            f"{__name__}.measure:copy_scores",
            Sample,
            2,
            sites=["head"],
            passes=lambda w: (w.prompts + ranking_passes(w)) * 20 / w.length,
        ),
        Table(
            "copying",
            f"{__name__}.measure:copying_against_gain",
            Controls,
            2,
            sites=["head"],
            passes=lambda w: w.edit * w.prompts * (1 + w.control_draws) * (3 + 2 * w.foils),
            averaging=Averaging(["test"]),
        ),
    ],
    VIEW,
    reads=["gain", "head_effects", "head_sets"],
    on_request=True,
)
