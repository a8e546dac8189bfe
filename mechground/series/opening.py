"""From what a user names to a series."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mechground.core.errors import MechgroundError
from mechground.core.files import StrPath
from mechground.models.loading.locating import is_hub_name
from mechground.series.base import Series
from mechground.series.loaded import loaded_series
from mechground.series.run import Run, open_folder, open_run

if TYPE_CHECKING:
    from mechground.models.subject import Subject


def open_model(
    model: "StrPath | Subject", revisions: Sequence[str] = (), allow_pickle: bool = False
) -> Series:
    """Open a hub name with its revisions, a folder, or a subject."""
    name = str(model) if isinstance(model, str | os.PathLike) else None
    if name is not None and is_hub_name(name):
        from mechground.series.hub import open_hub  # the hub's client is slow to import

        return open_hub(Path(name).as_posix(), revisions, allow_pickle)
    if revisions:
        raise MechgroundError(
            f"{name or 'The model'} is not on the hub, and only the hub has revisions. For folders "
            "such as step1000, give the folder that holds them."
        )
    return open_series(model) if name is None else open_folder(name, allow_pickle)


def load_subject(
    source: Any,
    *,
    tokenizer: Any = None,
    text: str | None = None,
    device: str = "auto",
    revision: str | None = None,
    allow_pickle: bool = False,
) -> "Subject":
    """Load any causal model that TransformerLens supports, by folder or by hub name.

    `source` may also be a TransformerLens bridge, or a transformers model with its `tokenizer`. The
    subject then has a copy of the weights, which must give the same logits, and `source` stays as
    it was. Of a vision-language model, the subject is the language model inside it. A LoRA adapter
    is merged into its model. The global random generators are left as they were.

    `text` is held-out prose on which a tuned lens can be fitted. `revision` is a branch, tag or
    commit on the hub. `allow_pickle` lets weights be read from `.bin` files.
    """
    if isinstance(source, str | os.PathLike):
        if tokenizer is not None:
            raise MechgroundError("A folder or a hub name brings its own tokenizer. Leave it out.")
        series = open_model(source, [revision] if revision else [], allow_pickle)
        subject = series.subject(device=device)
    elif revision:
        raise MechgroundError("A model that is already loaded has no revisions. Leave it out.")
    else:
        from mechground.models.loading.in_memory import copied_subject

        subject = copied_subject(source, tokenizer, device)
    return subject if text is None else subject.with_text(text)


def open_series(source: "StrPath | Series | Subject", allow_pickle: bool = False) -> Series:
    """A run is opened anew, since training may have added checkpoints to it."""
    if isinstance(source, Run):
        return open_run(source.path, allow_pickle=allow_pickle or source.allow_pickle)
    if isinstance(source, str | os.PathLike):
        return open_run(source, allow_pickle=allow_pickle)
    if isinstance(source, Series):
        return source
    from mechground.models.subject import Subject

    if not isinstance(source, Subject):
        raise MechgroundError(
            f"Cannot probe a {type(source).__name__}. Give a folder, a run, or a subject from "
            "`load_subject`."
        )
    return loaded_series(source)
