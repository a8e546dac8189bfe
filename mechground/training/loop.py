"""Train from where a run folder stands to its last step, saving as it goes."""

import shutil
import time
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from mechground.core.damage import is_whole
from mechground.core.devices import describe_device
from mechground.core.errors import MechgroundError, first_line, is_out_of_memory
from mechground.core.files import atomic, write_json
from mechground.core.progress import log, progress
from mechground.core.text import read_json
from mechground.models.build import build_tokenizer, describe_kernels, save_model
from mechground.series import layout
from mechground.training.processes import Processes
from mechground.training.recipe import Recipe
from mechground.training.saved import has_trained
from mechground.training.search import search_lr_scale
from mechground.training.trainer import Trainer, uses_bfloat16
from mechground.training.windows import Windows

_SAVE_EVERY_SECONDS = 120
_ALTERS_THE_WEIGHTS = ("device", "threads", "precision", "kernels", "processes", "lr_scale")


def _hardware(recipe: Recipe, device: torch.device) -> dict[str, Any]:
    return {
        "device": describe_device(device),
        "threads": torch.get_num_threads(),
        "precision": "bfloat16" if uses_bfloat16(recipe, device) else "float32",
        "kernels": describe_kernels(recipe, device),
    }


def _save_checkpoint(trainer: Trainer, run: Path, facts: dict[str, Any]) -> None:
    tally = trainer.tally
    record = {
        "step": tally.step,
        "tokens_seen": tally.tokens,
        "train_bits": tally.loss_sum_bits / tally.loss_steps if tally.loss_steps else None,
        "validation_bits": trainer.validation_bits(),
        "seconds": round(tally.seconds, 2),
    }
    if trainer.processes.is_main:
        with atomic(final := layout.checkpoint_folder(run, tally.step)) as folder:
            if final.is_dir():  # it is damaged, but someone may keep files of their own in it
                shutil.copytree(final, folder)
            save_model(trainer.model, build_tokenizer(trainer.windows.vocabulary), folder)
            trainer.embedder.save(folder)
            write_json(folder / layout.TRAINING_RECORD, record | facts)
    bits = record["validation_bits"]
    loss = "no held-out text" if bits is None else f"validation loss {bits:.3f} bits"
    log.info("step %d: %s tokens seen, %s", tally.step, f"{record['tokens_seen']:,}", loss)


def _resume(trainer: Trainer, run: Path) -> dict[str, Any]:
    """Restore the saved state, if it is whole. Gives how the run was last trained, if known."""
    records = sorted(run.glob(f"{layout.CHECKPOINTS}/step_*/{layout.TRAINING_RECORD}"))
    facts = next((read_json(record) for record in reversed(records) if is_whole(record)), {})
    if is_whole(state := run / layout.RESUME):
        try:
            facts |= trainer.restore_state(state)
        except (SafetensorError, KeyError, ValueError, TypeError, RuntimeError) as error:
            if is_out_of_memory(error):
                raise
            raise MechgroundError(
                f"{state} does not fit this run ({first_line(error)}). Delete it to train again "
                "from step 0."
            ) from None
    elif state.exists():
        log.warning("%s is empty or cut short, so it is not used", state)
    return facts


def _announce_changes(before: dict[str, Any], now: dict[str, Any]) -> None:
    keys = [key for key in _ALTERS_THE_WEIGHTS if before.get(key, now[key]) != now[key]]
    if keys:
        log.warning(
            "this run goes on with other settings: %s. Its weights will differ from those of a "
            "run that was never stopped",
            ", ".join(f"{key} {now[key]} (was {before[key]})" for key in keys),
        )


def _train_and_save(trainer: Trainer, run: Path, steps: list[int], facts: dict[str, Any]) -> None:
    """Train to the last of `steps`, and write a checkpoint at each of them."""
    tally, schedule, saved_at = trainer.tally, set(trainer.recipe.schedule), time.monotonic()
    try:
        if tally.step in steps:
            _save_checkpoint(trainer, run, facts)
        with progress("training", steps[-1], "step", initial=tally.step) as bar:
            while tally.step < steps[-1]:
                trainer.update()
                bar.update()
                # The checkpoint comes first: a state on disk implies every checkpoint up to it.
                if tally.step in steps:
                    _save_checkpoint(trainer, run, facts)
                if due := tally.step in schedule:
                    tally.loss_sum_bits, tally.loss_steps = 0.0, 0
                overdue = time.monotonic() - saved_at > _SAVE_EVERY_SECONDS
                if trainer.processes.is_main and (due or overdue) and tally.step < steps[-1]:
                    trainer.save_state(run / layout.RESUME, facts)
                    saved_at = time.monotonic()
    except OSError as error:
        raise MechgroundError(
            f"{run}: cannot save step {tally.step} ({error.strerror or error}). Earlier "
            "checkpoints are kept. Free some space and run the same command again."
        ) from None


def run_training(
    run: Path,
    recipe: Recipe,
    windows: Windows,
    seed: int,
    device: torch.device,
    processes: Processes,
    steps: list[int],
    noted: dict[str, Any],
) -> None:
    """Write the checkpoints at `steps`, with `noted` in each one's record. Others stay as they are.

    Those after the saved state come first, so that mending an earlier one loses no progress.
    """
    scale = recipe.lr_scale
    if scale == "search":
        scale = search_lr_scale(recipe, windows, seed, device, run / layout.SEARCH, processes)
    trainer = Trainer(recipe, windows, seed, float(scale), device, processes)
    parameters = sum(weight.numel() for weight in trainer.trained.parameters())
    facts = _hardware(recipe, device) | noted
    facts |= {"parameters": parameters, "lr_scale": scale, "processes": processes.count}
    log.info(
        "training %s, %s parameters, on %s in %s with %s kernels",
        *(recipe.arch, f"{parameters:,}", facts["device"], facts["precision"], facts["kernels"]),
    )
    before = _resume(trainer, run)
    if has_trained(run):
        _announce_changes(before, facts)
    if resumed_at := trainer.tally.step:
        if later := [step for step in steps if step > resumed_at]:
            log.info("resuming from step %d", resumed_at)
            _train_and_save(trainer, run, later, facts)
        if not (steps := [step for step in steps if step <= resumed_at]):
            return
        del trainer  # two might not fit in memory
        trainer = Trainer(recipe, windows, seed, float(scale), device, processes)
    if has_trained(run):
        log.warning(
            "no saved state leads to step %d, so training starts again from step 0. Whole "
            "checkpoints are kept, and on a GPU the new ones may not follow them exactly",
            steps[0],
        )
    _train_and_save(trainer, run, steps, facts)
