"""The tuned lens beside the logit lens."""

from typing import Protocol

from mechground.probes.lens.pooled import POOLED
from mechground.probes.lens.view import VIEW
from mechground.probes.probe import Foils, Probe, Table


class Settings(Foils, Protocol):
    lens_prompts: int
    lens_steps: int
    lens_tokens: int


PROBE = Probe(
    "lens", [Table("lens", f"{__name__}.measure:tuned_lens", Settings, version=3)], VIEW, POOLED
)
