"""One commit of a model on the Hugging Face hub. Imports no torch.

Files are asked for by name, as transformers does, since a mirror may serve no listing.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from huggingface_hub import _CACHED_NO_EXIST, file_exists, hf_hub_download, try_to_load_from_cache
from huggingface_hub import errors as hub

from mechground.core.errors import MechgroundError, first_line
from mechground.models.loading.files import ADAPTER_CONFIG, CONFIG, Folder, holds_weights


class MissingRevision(MechgroundError):
    """The model exists, but not this revision of it. The rest of a series may still load."""


def _explanation(name: str, error: BaseException) -> MechgroundError:
    match error:
        case hub.LocalEntryNotFoundError(__cause__=Exception() as cause):
            return _explanation(name, cause)  # the client then looked in its cache, in vain
        case hub.HFValidationError():
            return MechgroundError(f"{name}: no such folder, and no name of a model on the hub.")
        case hub.GatedRepoError():
            return MechgroundError(
                f"{name} is gated. Ask for access on its page on the hub, then run `hf auth login`."
            )
        case hub.RepositoryNotFoundError():
            return MechgroundError(
                f"{name}: no such folder, and no such model on the hub. Check the spelling. "
                "For a private model, run `hf auth login`."
            )
        case hub.RevisionNotFoundError():
            return MissingRevision(f"{name} has no such revision. Its page on the hub lists them.")
        case hub.HfHubHTTPError(response=response):
            return MechgroundError(
                f"{name}: the hub answered {response.status_code} ({response.reason_phrase}). "
                "Try again later, or give a folder."
            )
    return MechgroundError(
        f"{name}: no such folder, and the hub cannot be reached ({first_line(error)}). Check the "
        "network and HF_HUB_OFFLINE, or give a folder."
    )


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Turn the hub's errors in the block into a MechgroundError. Any other passes unchanged."""
    unreachable = hub.LocalEntryNotFoundError, hub.OfflineModeIsEnabled
    try:
        yield
    except (hub.HTTPError, hub.HFValidationError, *unreachable) as error:
        raise _explanation(name, error) from None


def _is_absent(error: Exception) -> bool:
    """A mirror may answer a plain 404, which the hub's client takes for a failed connection."""
    status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
    return isinstance(error, hub.RemoteEntryNotFoundError) or status == 404


class HubCommit(Folder):
    """Creating one downloads only the model's config, which tells the commit."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name, self._unreachable = name, False
        with explained(name):
            self.folder = self._config(revision).parent
        self.commit = self.folder.name

    def _config(self, revision: str | None) -> Path:
        """Fetch the config. If the hub fails in any way, its client falls back to the cache."""
        unreachable = None
        for file in (CONFIG, ADAPTER_CONFIG):
            try:
                return Path(hf_hub_download(self.name, file, revision=revision))
            except (hub.RemoteEntryNotFoundError, hub.LocalEntryNotFoundError) as error:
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

    def _is_shard(self, file: str) -> bool:
        """A file that an index names should exist, so only the hub can tell that it does not."""
        return any(f'"{file}"'.encode() in i.read_bytes() for i in self.folder.glob("*.index.json"))

    def _cached(self, file: str) -> bool | None:
        """Tell whether the file exists according to the cache, or None if it does not know."""
        found = try_to_load_from_cache(self.name, file, revision=self.commit)
        if found is None:
            return False if self._unreachable and not self._is_shard(file) else None
        return found is not _CACHED_NO_EXIST

    def has(self, file: str) -> bool:
        if (cached := self._cached(file)) is not None:
            return cached
        with explained(self.name), suppress(hub.HfHubHTTPError):  # `fetch` will name any fault
            if file_exists(self.name, file, revision=self.commit):
                return True
        return self.fetch(file) is not None  # so that the cache remembers

    def fetch(self, file: str) -> Path | None:
        if self._cached(file) is False:
            return None
        with explained(self.name):
            try:
                return Path(hf_hub_download(self.name, file, revision=self.commit))
            except (hub.RemoteEntryNotFoundError, hub.LocalEntryNotFoundError) as error:
                if _is_absent(error):
                    return None
                # Weights are downloaded last, so a cache with weights has all the other files.
                if self._is_shard(file) or not holds_weights(self.folder):
                    raise
                self._unreachable = True
                return None
