"""What each leading head carries: the word, or only its category."""

from mechground.probes.content.view import VIEW
from mechground.probes.probe import Averaging, Probe, Sample, Table
from mechground.probes.shared.controls import LEADING, MOST_PATCHED

REFERENTS, FOILS = 12, 10  # The lists of raised tokens use so many of each.

PROBE = Probe(
    "content",
    [
        Table(
            "content",
            f"{__name__}.measure:head_content",
            Sample,
            3,
            sites=["head"],
            # The ranking has patched the leading heads already, and in a small model the controls.
            passes=lambda w: w.edit * w.prompts * LEADING * (w.heads > MOST_PATCHED),
            averaging=Averaging(["rank"]),
        ),
        Table(
            "head_tokens",
            f"{__name__}.measure:raised_tokens",
            Sample,
            3,
            sites=["head"],
            passes=lambda w: REFERENTS * (1 + FOILS + LEADING),
        ),
    ],
    VIEW,
    reads=["gain", "heads", "head_effects"],
    needs=["words"],
    on_request=True,
)
