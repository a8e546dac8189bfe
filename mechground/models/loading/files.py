"""The files on disk that a model is loaded from. Imports no torch.

Loading reads these and no others, so a hash of them identifies the model.
"""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from mechground.core.errors import MechgroundError

CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"
WEIGHTS, PICKLED_WEIGHTS = "model.safetensors", "pytorch_model.bin"
ADAPTER_WEIGHTS, PICKLED_ADAPTER = "adapter_model.safetensors", "adapter_model.bin"
PROJECTOR = "projector.safetensors"  # of a model that was trained here on pictures
VOCABULARIES = (
    *("tokenizer.json", "vocab.json", "tokenizer.model", "vocab.txt"),
    *("spiece.model", "sentencepiece.bpe.model"),
)
TEXT_FILES = (
    *VOCABULARIES,
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt"),
    *("chat_template.json", "chat_template.jinja"),
    *("preprocessor_config.json", "processor_config.json"),
)


def holds_weights(folder: Path) -> bool:
    return any(file.suffix in (".safetensors", ".bin") for file in folder.iterdir())


class Folder:
    """The folder that a model's files come from. `HubCommit` downloads them into one."""

    commit: str | None = None

    def __init__(self, folder: Path) -> None:
        self.name, self.folder = str(folder), folder

    def has(self, file: str) -> bool:
        return (self.folder / file).is_file()

    def fetch(self, file: str) -> Path | None:
        """Return the file, or None if the model has no such file."""
        return self.folder / file if self.has(file) else None


def has_own_weights(source: Folder) -> bool:
    names = (WEIGHTS, PICKLED_WEIGHTS)
    return any(source.has(f"{name}{end}") for name in names for end in ("", ".index.json"))


def holds_model(folder: Path) -> bool:
    """A config.json is no proof: Trainer may leave one beside its checkpoints, with no weights."""
    return has_own_weights(Folder(folder)) or (folder / ADAPTER_CONFIG).is_file()


def _shard_names(source: Folder, whole: str) -> list[str]:
    if (index := source.fetch(f"{whole}.index.json")) is None:
        return []
    try:
        names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        if any(Path(name).name != name for name in names):
            raise ValueError
    except (ValueError, KeyError, TypeError, AttributeError):
        raise MechgroundError(f"{source.name}: {index.name} is damaged.") from None
    return names


def _require_allowed(source: Folder, names: list[str], allow_pickle: bool) -> None:
    if not allow_pickle and not all(name.endswith(".safetensors") for name in names):
        raise MechgroundError(
            f"{source.name} has pickled weights ({names[0]}), which are never opened unasked. If "
            "you trust them, add --allow-pickle, or save the model as safetensors."
        )


def weight_files(source: Folder, allow_pickle: bool) -> list[list[Path]]:
    """List the files of each copy of the weights. One file beside shards is a second copy, which
    need not be of one model: many of pythia-2.8b's steps also hold its final weights.
    """
    shards = _shard_names(source, WEIGHTS) or _shard_names(source, PICKLED_WEIGHTS)
    safe_shards = bool(shards) and shards[0].endswith(".safetensors")
    wholes = [WEIGHTS] if safe_shards else [WEIGHTS, PICKLED_WEIGHTS]
    whole = next((name for name in wholes if source.has(name)), None)
    if whole and not any(map(source.has, shards)):
        shards = []  # saving a model again can leave its old index behind
    copies = [names for names in ([whole] if whole else [], shards) if names]
    if not copies:
        raise MechgroundError(f"{source.name}: no {WEIGHTS}, and no other weights.")
    for names in copies:
        _require_allowed(source, names, allow_pickle)
    return [[_fetched(source, name) for name in names] for names in copies]


def adapter_weights(source: Folder, allow_pickle: bool) -> Path:
    is_pickled = not source.has(ADAPTER_WEIGHTS) and source.has(PICKLED_ADAPTER)
    name = PICKLED_ADAPTER if is_pickled else ADAPTER_WEIGHTS
    _require_allowed(source, [name], allow_pickle)
    return _fetched(source, name)


def _fetched(source: Folder, name: str) -> Path:
    if (path := source.fetch(name)) is None:
        raise MechgroundError(f"{source.name}: {name} is missing.")
    return path


@dataclass(frozen=True)
class ModelFiles:
    name: str  # that messages call it by
    folder: Path  # the folder of its config.json
    weights: list[list[Path]]  # the files of each copy
    tokenizer: Path  # the folder of its tokenizer
    adapter: Path | None = None  # its weights, beside its adapter_config.json
    commit: str | None = None  # the commit on the hub that the weights come from

    def weight_files(self) -> list[Path]:
        return [*(file for copy in self.weights for file in copy), *filter(None, [self.adapter])]

    def settings_files(self) -> list[Path]:
        adapter = [self.adapter.with_name(ADAPTER_CONFIG)] if self.adapter else []
        text = (self.tokenizer / name for name in TEXT_FILES)
        return [self.folder / CONFIG, *adapter, *filter(Path.is_file, text)]

    def parameters(self) -> int:
        """Estimate the number of parameters from the files' headers, without attention masks."""
        shapes: list[Any] = []
        for file in self.weights[0]:
            if file.suffix != ".safetensors":  # a pickle has no header; suppose it is float32
                shapes.append([file.stat().st_size // 4])
                continue
            try:
                with safe_open(file, "numpy") as weights:
                    shapes += [weights.get_slice(name).get_shape() for name in weights.keys()]  # noqa: SIM118
            except (SafetensorError, OSError):
                continue  # loading it will name the fault
        return sum(math.prod(shape) for shape in shapes if len(shape) < 4)
