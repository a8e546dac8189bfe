"""The tuned lens beside the logit lens."""

from typing import Any, Protocol

from mechground.probes.lens.view import VIEW
from mechground.probes.probe import Averaging, Foils, Probe, Table

STEP_TOKENS = 512  # in one gradient step
SAMPLED_TOKENS = 5120  # that a model with no held-out text writes for its lens
CHECKED_TOKENS = 256  # of other prose, on which the KL of such a lens is measured
MOST_TEST_TOKENS = 8192  # of held-out text, on which the KL of any other lens is measured


class Settings(Foils, Protocol):
    lens_prompts: int
    lens_steps: int
    lens_tokens: int


def _passes(work: Any) -> float:
    """Each lens unembeds every layer, and a gradient step does so forwards and backwards."""
    unembedding = 2 * work.layers * work.decoding
    reading = work.lens_prompts * (1 + work.foils) * (1 + unembedding)
    tested = min(work.lens_tokens / 4, MOST_TEST_TOKENS)
    tokens = STEP_TOKENS * work.lens_steps + tested if work.text else CHECKED_TOKENS
    sampling = 0 if work.text else SAMPLED_TOKENS * (1 / work.length + work.decoding)
    return reading + sampling + tokens * (1 / work.length + unembedding)


PROBE = Probe(
    "lens",
    [
        Table(
            "lens",
            f"{__name__}.measure:tuned_lens",
            Settings,
            version=5,
            reads=["text"],
            passes=_passes,
            averaging=Averaging(("layer", "lens")),
        )
    ],
    VIEW,
    reads=["gain", "saliency"],
    locates=True,
)
