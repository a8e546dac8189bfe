"""Train from where a run folder stands to its last step, saving as it goes."""

import gc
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
from mechground.models.architectures.build import build_tokenizer, describe_kernels, save_model
from mechground.series import layout
from mechground.training.curves import AddPoints, curves
from mechground.training.live_gain import LiveGain
from mechground.training.processes import Processes
from mechground.training.recipe import Recipe
from mechground.training.saved import has_trained, require_disk_space
from mechground.training.search import search_lr_scale
from mechground.training.trainer import Tally, Trainer, choose_arithmetic, trained_modules
from mechground.training.windows import Windows

_SAVE_EVERY_SECONDS = 120
_ALTERS_THE_WEIGHTS = (
    "device",
    "threads",
    "precision",
    "kernels",
    "cpu_kernels",
    "processes",
    "lr_scale",
)


def _hardware(recipe: Recipe, device: torch.device) -> dict[str, Any]:
    return {
        "device": describe_device(device),
        "threads": torch.get_num_threads(),
        "kernels": describe_kernels(recipe, device),
    }


def _save_checkpoint(trainer: Trainer, run: Path, facts: dict[str, Any]) -> float | None:
    """Write a checkpoint, and return its validation loss in bits."""
    tally, validation_bits = trainer.tally, trainer.validation_bits()
    record = {
        "step": tally.step,
        "tokens_seen": tally.tokens,
        "train_bits": tally.loss_sum_bits / tally.loss_steps if tally.loss_steps else None,
        "validation_bits": validation_bits,
        "seconds": round(tally.seconds, 2),
    }
    if trainer.processes.is_main:
        with atomic(final := layout.checkpoint_folder(run, tally.step)) as folder:
            if final.is_dir():  # it is damaged, but someone may keep files of their own in it
                shutil.copytree(final, folder)
            save_model(trainer.model, build_tokenizer(trainer.windows.vocabulary), folder)
            trainer.embedder.save(folder)
            write_json(folder / layout.TRAINING_RECORD, record | facts)
    return validation_bits


def _show(tally: Tally, loss: float | None, gain: float | None, add_points: AddPoints) -> None:
    parts = [f"step {tally.step}: {tally.tokens:,} tokens seen"]
    parts.append("no held-out text" if loss is None else f"validation loss {loss:.3f} bits")
    if gain is not None:
        parts.append(f"gain about {gain:z.1f} bits")
    log.info("%s", ", ".join(parts))
    add_points(tally.step, {"loss/validation_bits": loss, "gain/sampled_bits": gain})


def _last_record(run: Path) -> dict[str, Any]:
    records = sorted(run.glob(f"{layout.CHECKPOINTS}/step_*/{layout.TRAINING_RECORD}"))
    return next((read_json(record) for record in reversed(records) if is_whole(record)), {})


def _warn_and_record(facts: dict[str, Any], message: str) -> None:
    """Log a warning, and store it in later checkpoints so that the run's report repeats it."""
    log.warning("%s", message)
    facts["notes"] = list(dict.fromkeys([*facts["notes"], message]))


def _resume(trainer: Trainer, run: Path) -> dict[str, Any]:
    """Restore the saved state if it is whole, and return how the run was last trained."""
    facts = _last_record(run)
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
        changes = ", ".join(f"{key} {now[key]} (was {before[key]})" for key in keys)
        _warn_and_record(
            now,
            f"Training went on with other settings: {changes}. The weights differ from those of "
            "a run that was never stopped.",
        )


def _train_and_save(
    trainer: Trainer, run: Path, steps: list[int], facts: dict[str, Any], with_curves: bool
) -> None:
    """Train to the last of `steps`, and write a checkpoint at each of them."""
    tally, schedule, saved_at = trainer.tally, set(trainer.recipe.schedule), time.monotonic()
    is_main = trainer.processes.is_main
    live_gain = LiveGain(trainer, run) if is_main else None

    def save_if_due() -> None:
        if tally.step in steps:
            loss = _save_checkpoint(trainer, run, facts)
            _show(tally, loss, live_gain.bits() if live_gain else None, add_points)

    try:
        with (
            curves(run, with_curves and is_main, tally.step and tally.step + 1) as add_points,
            progress("training", steps[-1], "step", initial=tally.step) as bar,
        ):
            save_if_due()
            while tally.step < steps[-1]:
                loss = trainer.update()
                add_points(tally.step, {"loss/train_bits": loss})
                bar.update()
                save_if_due()  # A saved state implies that all checkpoints up to it exist.
                if due := tally.step in schedule:
                    tally.loss_sum_bits, tally.loss_steps = 0.0, 0
                overdue = time.monotonic() - saved_at > _SAVE_EVERY_SECONDS
                if is_main and (due or overdue) and tally.step < steps[-1]:
                    trainer.save_state(run / layout.RESUME, facts)
                    saved_at = time.monotonic()
    except OSError as error:
        raise MechgroundError(
            f"{run}: cannot save step {tally.step} ({error.strerror or error}). Earlier "
            "checkpoints are kept. Free some space and run the same command again."
        ) from None


def _count_parameters(recipe: Recipe, windows: Windows) -> int:
    with torch.device("meta") as nowhere:
        return sum(w.numel() for w in trained_modules(recipe, windows, nowhere).parameters())


def run_training(
    run: Path,
    recipe: Recipe,
    windows: Windows,
    seed: int,
    device: torch.device,
    processes: Processes,
    steps: list[int],
    extra_facts: dict[str, Any],
    with_curves: bool,
) -> None:
    """Write the checkpoints at `steps`, with `extra_facts` in each one's record.

    Those after the saved state come first, so that mending an earlier one loses no progress.
    """
    arithmetic = choose_arithmetic(recipe, device, _last_record(run) if has_trained(run) else None)
    parameters = _count_parameters(recipe, windows)
    require_disk_space(run, parameters, len(steps))
    scale = recipe.lr_scale
    if scale == "search":
        scale = search_lr_scale(recipe, windows, seed, device, run / layout.SEARCH, processes)
    trainer = Trainer(recipe, windows, seed, float(scale), device, processes, arithmetic)
    facts = _hardware(recipe, device) | arithmetic._asdict() | extra_facts
    facts |= {"parameters": parameters, "lr_scale": scale, "processes": processes.count}
    log.info(
        "training %s, %s parameters, on %s in %s with %s kernels",
        *(recipe.arch, f"{parameters:,}", facts["device"], facts["precision"], facts["kernels"]),
    )
    before = _resume(trainer, run)
    facts["notes"] = list(before.get("notes", []))
    if recipe.lr_scale == "search" and scale in (
        min(recipe.search_scales),
        max(recipe.search_scales),
    ):
        _warn_and_record(facts, f"The best lr_scale, {scale:g}, is at an end of search_scales.")
    if has_trained(run):
        _announce_changes(before, facts)
    if resumed_at := trainer.tally.step:
        if later := [step for step in steps if step > resumed_at]:
            log.info("resuming from step %d", resumed_at)
            _train_and_save(trainer, run, later, facts, with_curves)
        if not (steps := [step for step in steps if step <= resumed_at]):
            return
        with_curves = False  # starting again would hide the later points
        del trainer  # two might not fit in memory
        gc.collect()  # compiled blocks refer to themselves
        trainer = Trainer(recipe, windows, seed, float(scale), device, processes, arithmetic)
    if has_trained(run):
        log.warning(
            "no saved state leads to step %d, so training starts again from step 0", steps[0]
        )
        if device.type != "cpu":  # only on the CPU does one seed always give the same weights
            _warn_and_record(
                facts,
                f"Step {steps[0]} was trained again, and may not follow the checkpoints before it "
                "exactly.",
            )
    _train_and_save(trainer, run, steps, facts, with_curves)
