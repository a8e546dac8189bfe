"""One commit of a model on the Hugging Face hub. Imports no torch.

Files are asked for by name, as transformers does, since a mirror may serve no listing.
"""

from pathlib import Path

from huggingface_hub import _CACHED_NO_EXIST, file_exists, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError, RemoteEntryNotFoundError

from mechground.core.errors import MechgroundError
from mechground.models.loading.files import ADAPTER_CONFIG, CONFIG
from mechground.models.loading.hub_errors import explained


def _is_absent(error: Exception) -> bool:
    """A mirror may answer a plain 404, which the hub's client takes for a failed connection."""
    response = getattr(error.__cause__, "response", None)
    return isinstance(error, RemoteEntryNotFoundError) or getattr(response, "status_code", 0) == 404


class HubCommit:
    """Making one downloads only the model's config, by which the commit is found."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name, self._unreachable = name, False
        with explained(name, revision):
            config = self._config(revision)
        self.folder = config.parent
        self.commit: str | None = self.folder.name

    def _config(self, revision: str | None) -> Path:
        """Whatever the hub's fault, its client falls back to the cache."""
        unreachable = None
        for file in (CONFIG, ADAPTER_CONFIG):
            try:
                return Path(hf_hub_download(self.name, file, revision=revision))
            except (RemoteEntryNotFoundError, LocalEntryNotFoundError) as error:
                if _is_absent(error):
                    continue
                unreachable = error
                if try_to_load_from_cache(self.name, file, revision=revision) is None:
                    break
        if unreachable:
            raise unreachable
        raise MechgroundError(
            f"{self.name}: no such folder, and the hub has no {CONFIG} under that name."
        )

    def _cached(self, file: str) -> bool | None:
        """The cache also remembers which files are missing. None if it knows nothing."""
        found = try_to_load_from_cache(self.name, file, revision=self.commit)
        if found is None:
            return False if self._unreachable else None
        return found is not _CACHED_NO_EXIST

    def has(self, file: str) -> bool:
        if (cached := self._cached(file)) is not None:
            return cached
        with explained(self.name):
            try:
                if file_exists(self.name, file, revision=self.commit):
                    return True
            except HfHubHTTPError:
                pass  # `fetch` tells an absent file from a fault
        return self.fetch(file) is not None  # so that the cache remembers

    def fetch(self, file: str) -> Path | None:
        if self._cached(file) is False:
            return None
        with explained(self.name):
            try:
                return Path(hf_hub_download(self.name, file, revision=self.commit))
            except (RemoteEntryNotFoundError, LocalEntryNotFoundError) as error:
                if _is_absent(error):
                    return None
                # Weights are downloaded last, so where they are, all that the model has is too.
                if not any(f.suffix in (".safetensors", ".bin") for f in self.folder.iterdir()):
                    raise
                self._unreachable = True
                return None
