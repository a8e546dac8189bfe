"""A checkpoint's files, in a folder or on the hub. Imports no torch."""

import json
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import _CACHED_NO_EXIST, HfApi, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, RemoteEntryNotFoundError

from mechground.core.errors import MechgroundError
from mechground.core.files import StrPath
from mechground.models.hub_errors import explained

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"


class ModelFiles(NamedTuple):
    name: str  # a folder, or a name on the hub
    commit: str | None = None  # on the hub; so all files are of one revision

    def fetch(self, file: str) -> Path | None:
        """Downloaded if need be. None if the checkpoint has no such file."""
        if self.commit is None:
            return path if (path := Path(self.name, file)).is_file() else None
        with explained(self.name):
            try:
                return Path(hf_hub_download(self.name, file, revision=self.commit))
            except EntryNotFoundError as error:
                if isinstance(error, RemoteEntryNotFoundError) or self._known_to_lack(file):
                    return None
                raise

    def _known_to_lack(self, file: str) -> bool:
        """The hub's cache remembers missing files, which serves when there is no network."""
        return try_to_load_from_cache(self.name, file, revision=self.commit) is _CACHED_NO_EXIST

    def weights(self) -> list[Path]:
        """The safetensors files. With these at hand, transformers asks no service to convert."""
        if whole := self.fetch(_WEIGHTS):
            return [whole]
        index = self.fetch(_INDEX)
        try:
            shards = set(json.loads(index.read_bytes())["weight_map"].values()) if index else set()
        except (ValueError, KeyError, TypeError, AttributeError):
            raise MechgroundError(f"{self.name}: {_INDEX} is damaged.") from None
        if not shards or not all(str(shard).endswith(".safetensors") for shard in shards):
            raise MechgroundError(
                f"{self.name}: no {_WEIGHTS}. Pickled weights (.bin, .pt) are never opened; "
                "save the model as safetensors."
            )
        paths = []
        for shard in sorted(shards):
            if (path := self.fetch(shard)) is None:
                raise MechgroundError(f"{self.name}: {shard} is missing.")
            paths.append(path)
        return paths


def locate(source: StrPath, revision: str | None = None) -> ModelFiles:
    """A folder if there is one of that name, or else the hub's model. Downloads nothing."""
    name, path = str(source), Path(source).expanduser()
    if path.is_dir():
        if revision is not None:
            raise MechgroundError(f"{name} is a folder, and only the hub has revisions.")
        return ModelFiles(str(path))
    if path.exists():
        raise MechgroundError(f"{name} is a file. Give the folder with the model's config.json.")
    with explained(name, revision):
        return ModelFiles(name, HfApi().resolve_revision(name, revision=revision).resolved)
