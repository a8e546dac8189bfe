"""What each leading head carries: the word, or only its category."""

from mechground.probes.content.view import VIEW
from mechground.probes.probe import Averaging, Probe, Sample, Table
from mechground.probes.shared.controls import LEADING

REFERENTS, FOILS = 12, 10  # for the lists of tokens

PROBE = Probe(
    "content",
    [
        Table(
            "content",
            f"{__name__}.measure:head_content",
            Sample,
            2,
            sites=["head"],
            passes=lambda w: w.prompts * (2 + w.edit * 2 * LEADING),
            averaging=Averaging(["rank"]),
        ),
        Table(
            "head_tokens",
            f"{__name__}.measure:raised_tokens",
            Sample,
            2,
            sites=["head"],
            passes=lambda w: REFERENTS * (1 + FOILS + LEADING),
        ),
    ],
    VIEW,
    reads=["gain", "heads", "head_effects"],
    needs=["words"],
)
