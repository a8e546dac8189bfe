"""Train from where a run folder stands to its last step, saving as it goes."""

import time
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from mechground.core.devices import describe_device
from mechground.core.errors import MechgroundError
from mechground.core.files import atomic, write_json
from mechground.core.progress import log, progress
from mechground.models.build import build_tokenizer, describe_kernels, save_model
from mechground.series import layout
from mechground.training.recipe import Recipe
from mechground.training.search import search_lr_scale
from mechground.training.team import Team
from mechground.training.trainer import Trainer, uses_bfloat16
from mechground.training.windows import Windows

_SAVE_EVERY_SECONDS = 120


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
    if trainer.team.leads:
        with atomic(layout.checkpoint_folder(run, tally.step)) as folder:
            save_model(trainer.model, build_tokenizer(trainer.windows.vocabulary), folder)
            trainer.embedder.save(folder)
            write_json(folder / layout.TRAINING_RECORD, record | facts)
    tally.loss_sum_bits, tally.loss_steps = 0.0, 0
    bits = record["validation_bits"]
    loss = "no held-out text" if bits is None else f"validation loss {bits:.3f} bits"
    log.info("step %d: %s tokens seen, %s", tally.step, f"{record['tokens_seen']:,}", loss)


def _resumed(trainer: Trainer, state: Path) -> None:
    try:
        trainer.restore_state(state)
    except (SafetensorError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise MechgroundError(
            f"{state} is damaged ({error}). Delete it to train this run again from step 0."
        ) from None
    log.info("resuming from step %d", trainer.tally.step)


def run_training(
    run: Path, recipe: Recipe, windows: Windows, seed: int, device: torch.device, team: Team
) -> None:
    scale = recipe.lr_scale
    if scale == "search":
        scale = search_lr_scale(recipe, windows, seed, device, run / layout.SEARCH, team)
    trainer = Trainer(recipe, windows, seed, float(scale), device, team)
    parameters = sum(weight.numel() for weight in trainer.trained.parameters())
    facts = _hardware(recipe, device) | {
        "parameters": parameters,
        "lr_scale": scale,
        "processes": team.size,
    }
    log.info(
        "training %s, %s parameters, on %s in %s with %s kernels",
        *(recipe.arch, f"{parameters:,}", facts["device"], facts["precision"], facts["kernels"]),
    )
    state, schedule = run / layout.RESUME, set(recipe.schedule)
    if state.is_file():
        _resumed(trainer, state)
    saved_at = time.monotonic()
    try:
        if trainer.tally.step == 0 and 0 in schedule:
            _save_checkpoint(trainer, run, facts)
        with progress("training", recipe.steps, "step", initial=trainer.tally.step) as bar:
            while trainer.tally.step < recipe.steps:
                trainer.update()
                bar.update()
                # The checkpoint comes first: a state on disk implies every checkpoint up to it.
                if due := trainer.tally.step in schedule:
                    _save_checkpoint(trainer, run, facts)
                overdue = time.monotonic() - saved_at > _SAVE_EVERY_SECONDS
                if team.leads and (due or overdue) and trainer.tally.step < recipe.steps:
                    trainer.save_state(state)
                    saved_at = time.monotonic()
    except (OSError, SafetensorError) as error:
        raise MechgroundError(
            f"{run}: cannot save step {trainer.tally.step} ({error}). Earlier checkpoints are "
            "kept. Free some space and run the same command again."
        ) from None
    except torch.OutOfMemoryError:
        raise MechgroundError(
            f"{device} ran out of memory at step {trainer.tally.step + 1}. "
            "Even one window is too much: start a new run with a smaller window or model."
        ) from None
