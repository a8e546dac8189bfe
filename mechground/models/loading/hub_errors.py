"""One clear message for each way in which the Hugging Face hub can fail. Imports no torch."""

from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub import errors

from mechground.core.errors import MechgroundError, first_line


class MissingRevision(MechgroundError):
    """The model exists, but not this revision of it. The rest of a series may still load."""


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """transformers raises its own OSError from the hub's error."""
    while error is not None:
        yield error
        error = error.__cause__


def _unreachable(name: str, reason: str) -> MechgroundError:
    return MechgroundError(
        f"{name}: no such folder, and the hub cannot be reached ({reason}). Check the network "
        "and HF_HUB_OFFLINE, or give a folder."
    )


def _explanation(name: str, revision: str | None, cause: BaseException) -> MechgroundError | None:
    match cause:
        case errors.HFValidationError():
            return MechgroundError(f"{name}: no such folder, and no name of a model on the hub.")
        case errors.GatedRepoError():
            return MechgroundError(
                f"{name} is gated. Ask for access on its page on the hub, then run `hf auth login`."
            )
        case errors.RepositoryNotFoundError():
            return MechgroundError(
                f"{name}: no such folder, and no such model on the hub. Check the spelling. "
                "For a private model, run `hf auth login`."
            )
        case errors.RevisionNotFoundError():
            which = f"revision {revision!r}" if revision else "such revision"
            return MissingRevision(f"{name} has no {which}. Its page on the hub lists them.")
        case errors.RemoteEntryNotFoundError():
            file = cause.response.url.path.rpartition("/")[2]
            return MechgroundError(f"{name} has no {file}, so it is no model that can be loaded.")
        case errors.HfHubHTTPError():
            return MechgroundError(
                f"{name}: the hub answered {cause.response.status_code} "
                f"({cause.response.reason_phrase}). Try again later, or give a folder."
            )
        case errors.HTTPError() | errors.OfflineModeIsEnabled():
            return _unreachable(name, first_line(cause))
        case errors.RevisionResolutionError() | errors.LocalEntryNotFoundError():
            reason = cause.__cause__
            said = _explanation(name, revision, reason) if reason else None
            return said or _unreachable(name, first_line(reason) if reason else "offline mode")
    return None


@contextmanager
def explained(name: str, revision: str | None = None) -> Iterator[None]:
    """Turn the hub's errors in the block into a MechgroundError. Any other passes unchanged."""
    try:
        yield
    except Exception as error:
        for cause in _causes(error):
            if explanation := _explanation(name, revision, cause):
                raise explanation from None
        raise
