"""What a run folder holds whole, and so what is left to train."""

from pathlib import Path

from mechground.core.damage import is_whole
from mechground.series import layout

_CHECKPOINT_FILES = (
    *("model.safetensors", "config.json", "tokenizer.json", "tokenizer_config.json"),
    layout.TRAINING_RECORD,
)


def _damaged_file(checkpoint: Path, with_projector: bool) -> Path | None:
    names = {*_CHECKPOINT_FILES, *["projector.safetensors"] * with_projector}
    names |= {file.name for file in checkpoint.glob("generation_config.json")}  # the LSTM has none
    return next((checkpoint / n for n in sorted(names) if not is_whole(checkpoint / n)), None)


def unsaved_steps(run: Path, schedule: list[int], with_projector: bool) -> dict[int, Path | None]:
    """The checkpoints to write, each with its damaged file or else None.

    One that is absent though a later one is there was deleted on purpose, and stays so.
    """
    folders = {step: layout.checkpoint_folder(run, step) for step in schedule}
    faults = {s: _damaged_file(f, with_projector) for s, f in folders.items() if f.is_dir()}
    reached = max(faults, default=-1)
    return {step: faults.get(step) for step in schedule if step > reached or faults.get(step)}


def has_trained(run: Path) -> bool:
    """Whether it holds more than the initial weights, which take no time to make again."""
    checkpoints = set((run / layout.CHECKPOINTS).glob("[!.]*")) - {layout.checkpoint_folder(run, 0)}
    return bool(checkpoints) or (run / layout.RESUME).exists()
