"""The data and the models that the benchmarks use, made once and kept in a folder."""

from dataclasses import dataclass
from pathlib import Path

import mechground
from mechground.core.files import atomic
from mechground.core.hashing import digest
from mechground.corpus.dataset import open_dataset
from mechground.corpus.playroom import write_playroom
from mechground.training.recipe import Recipe, load_recipe
from mechground.training.windows import Windows, make_windows

SIZES = ("laptop", "large")
PRETRAINED = {"pythia-70m": "EleutherAI/pythia-70m", "SmolLM2": "HuggingFaceTB/SmolLM2-135M"}
_UNTRAINED = {"steps": 1, "checkpoints": [0], "warmup": 1, "batch": 1, "validation_windows": 1}


@dataclass(frozen=True)
class Setting:
    folder: Path
    dataset: Path | None  # None for a synthetic one
    laptop_run: Path | None
    device: str
    images: Path | None = None  # COCO's, for the vision-language model
    annotations: Path | None = None

    @property
    def data(self) -> Path:
        if self.dataset is None and not (self.folder / "data").is_dir():
            with atomic(self.folder / "playroom") as new:
                write_playroom(new)
            mechground.prepare(self.folder / "playroom", self.folder / "data")
        return self.dataset or self.folder / "data"

    @property
    def own_words(self) -> str:
        """Stimuli whose words the corpus has."""
        return "playroom" if open_dataset(self.data).manifest["synthetic"] else "frames"

    def run(self, size: str) -> mechground.Run:
        """A trained laptop GPT-2, or the `paper` recipe's after one step."""
        if size == "laptop" and self.laptop_run:
            return mechground.open_run(self.laptop_run)
        recipe, changes = ("laptop", {"steps": 300}) if size == "laptop" else ("paper", _UNTRAINED)
        asked = load_recipe(recipe, overrides=changes).model_dump(mode="json")
        out = self.folder / f"{size}-{digest(asked, open_dataset(self.data).manifest['hash'])}"
        return mechground.train(
            self.data, out, recipe=recipe, overrides=changes, device=self.device
        )

    def windows(self, name: str, **overrides: int | str) -> tuple[Recipe, Windows]:
        recipe = load_recipe(name, overrides=overrides)
        stimuli = mechground.load_stimuli(self.own_words)
        return recipe, make_windows(open_dataset(self.data), recipe, stimuli, seed=0)
