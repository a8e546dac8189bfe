"""run.json, and the parts of it that reports rely on."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from mechground.core.text import checked, read_manifest
from mechground.corpus.kinds import Kind
from mechground.series import layout
from mechground.series.settings import ProbeSettings
from mechground.vision.scenes import EncoderFacts


class _Recipe(BaseModel):
    """Not `Recipe` itself: a key that is added there later is absent from runs made before."""

    layers: int
    width: int
    window: int
    min_env_tokens: int
    max_env_share: float
    control: str
    withhold: list[str] = []
    stimuli: str
    min_count: int = 0
    steps: int
    batch: int
    warmup: int
    checkpoints: list[int]
    optimizer: str
    lr: float
    muon_lr: float
    lr_scale: float | Literal["search"]
    probes: ProbeSettings


class _Data(BaseModel):
    kind: Kind
    hash: str
    synthetic: bool
    episodes: int
    held_out_episodes: int
    env_tokens: int
    lan_tokens: int
    encoder: EncoderFacts | None = None
    notes: list[str] = []


class _Manifest(BaseModel):
    recipe: _Recipe
    data: _Data
    seed: int
    stimuli_hash: str
    train_windows: int
    vocabulary: int
    versions: dict[str, str]
    speakers: tuple[str, str] | None = None
    common_speakers: dict[str, list[str]] | None = None
    notes: list[str] = []


def read_run_manifest(run: Path) -> dict[str, Any]:
    manifest = read_manifest(run / layout.MANIFEST, layout.FORMAT, ())
    checked(_Manifest, manifest, run / layout.MANIFEST)
    return manifest
