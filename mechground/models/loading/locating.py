"""From a folder or a name on the hub to the files that a model is loaded from. Imports no torch."""

from dataclasses import replace
from pathlib import Path

from mechground.core.errors import MechgroundError
from mechground.core.text import read_json
from mechground.models.loading import files
from mechground.models.loading.files import ADAPTER_CONFIG, CONFIG, VOCABULARIES, Folder, ModelFiles


def is_hub_name(name: str) -> bool:
    """A name whose first part is on disk is a mistyped path, and is not sent to the hub."""
    path = Path(name).expanduser()
    return not path.is_absolute() and not Path(*path.parts[:1]).exists()


def tokenizer_folder(folder: Path) -> Path | None:
    """Hugging Face's Trainer often leaves the tokenizer beside the checkpoints only."""
    homes = (folder, folder.parent)
    return next((home for home in homes if any((home / n).is_file() for n in VOCABULARIES)), None)


def _base_of(adapter: Folder) -> Folder:
    settings = read_json(adapter.folder / ADAPTER_CONFIG)
    if not (name := str(settings.get("base_model_name_or_path") or "")):
        raise MechgroundError(
            f"{adapter.name} is an adapter, and its {ADAPTER_CONFIG} names no model. Give one "
            "there as base_model_name_or_path."
        )
    # An adapter from the hub is a stranger's, and may not point to the user's own folders.
    for folder in () if adapter.commit else (Path(name).expanduser(), adapter.folder / name):
        if (folder / CONFIG).is_file():
            return Folder(folder)
    if not adapter.commit and not is_hub_name(name):
        raise MechgroundError(
            f"{adapter.name} is an adapter for {name}, where there is no model. Correct "
            f"base_model_name_or_path in its {ADAPTER_CONFIG}."
        )
    from mechground.models.loading.hub import HubCommit  # the hub's client is slow to import

    return HubCommit(name, settings.get("revision"))


def _whole_model(source: Folder, allow_pickle: bool) -> ModelFiles:
    if source.fetch(CONFIG) is None:
        raise MechgroundError(f"{source.name}: no {CONFIG}, so it is no transformers model.")
    if not files.holds_weights(source.folder):
        from mechground.models.loading.load import causal_config

        causal_config(source.folder, source.name)  # refuse it before its weights are downloaded
    for name in files.TEXT_FILES:
        source.fetch(name)
    weights = files.weight_files(source, allow_pickle)
    tokenizer = tokenizer_folder(source.folder) or source.folder
    return ModelFiles(source.name, source.folder, weights, tokenizer, commit=source.commit)


def gather(source: Folder, allow_pickle: bool = False) -> ModelFiles:
    """Download what is not on disk yet, with the base model of an adapter that has none."""
    if source.fetch(ADAPTER_CONFIG) is None:
        return _whole_model(source, allow_pickle)
    for name in files.TEXT_FILES:
        source.fetch(name)
    adapter = files.adapter_weights(source, allow_pickle)
    base = _whole_model(source if files.has_own_weights(source) else _base_of(source), allow_pickle)
    tokenizer = tokenizer_folder(source.folder) or base.tokenizer
    return replace(base, name=source.name, tokenizer=tokenizer, adapter=adapter)
