"""The tuned lens beside the logit lens."""

from typing import Any, Protocol

from mechground.probes.lens.view import VIEW
from mechground.probes.probe import Averaging, Foils, Probe, Table


class Settings(Foils, Protocol):
    lens_prompts: int
    lens_steps: int
    lens_tokens: int


def _passes(w: Any) -> float:
    """Decoding a position costs about half as much as running it through every layer."""
    reading = min(w.lens_prompts, w.contrasts) * (1 + w.foils) * (1 + w.layers / w.length / 2)
    return reading + bool(w.text) * (512 * w.lens_steps + w.lens_tokens / 4) * w.layers / w.length


PROBE = Probe(
    "lens",
    [
        Table(
            "lens",
            f"{__name__}.measure:tuned_lens",
            Settings,
            version=4,
            reads=["text"],
            passes=_passes,
            averaging=Averaging(("layer", "lens")),
        )
    ],
    VIEW,
    reads=["gain", "saliency"],
)
