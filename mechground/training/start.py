"""Start a run, or find that the folder holds this very run and continue it."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from mechground.corpus.dataset import open_dataset
from mechground.errors import MechgroundError
from mechground.files import (
    PARTIAL_PREFIX,
    StrPath,
    atomic,
    digest,
    require_free_or_ours,
    write_json,
)
from mechground.progress import listing, log
from mechground.runs import layout
from mechground.runs.run import Run, open_run
from mechground.stimuli import Stimuli, load_stimuli
from mechground.training.recipe import DEFAULT, Recipe, load_recipe
from mechground.training.windows import Windows, count_words, make_windows

_HELD_OUT_TOKENS = 2**18  # kept in the run folder for the tuned lens


@contextmanager
def _sole_writer(run: Path) -> Iterator[None]:
    """The operating system drops this lock when its holder dies, however it dies."""
    run.mkdir(parents=True, exist_ok=True)
    lock = FileLock(run / layout.LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise MechgroundError(
            f"{run} is being trained by another process. Wait for it, or choose another --out."
        ) from None
    try:
        for folder in (run, run / layout.CHECKPOINTS):
            for leftover in folder.glob(f"{PARTIAL_PREFIX}*"):
                shutil.rmtree(leftover, ignore_errors=True)
        yield
    finally:
        lock.release()


def _identity(manifest: dict[str, Any]) -> dict[str, Any]:
    """What must agree for two commands to mean one run. Files count by content, not by path."""
    recipe = dict(manifest["recipe"])
    probes = {f"probes.{key}": value for key, value in recipe.pop("probes").items()}
    named = {"seed": manifest["seed"], "data": manifest["data"]["hash"]}
    return recipe | probes | named | {"stimuli": manifest["stimuli_hash"]}


def _require_same_run(run: Path, manifest: dict[str, Any]) -> None:
    stored, asked = _identity(layout.read_run_manifest(run)), _identity(manifest)
    differences = [
        f"{key} ({stored[key]} there, {value} here)"
        if key not in ("checkpoints", "data", "stimuli")
        else key
        for key, value in asked.items()
        if stored.get(key, value) != value
    ]
    if differences:
        raise MechgroundError(
            f"{run} holds a run with a different recipe, seed or dataset: "
            f"{listing(differences, 6)}. Repeat its command to continue it, or choose another "
            "--out."
        )


def _write_probe_inputs(run: Path, windows: Windows, stimuli: Stimuli, recipe: Recipe) -> None:
    """All that the probes need of the dataset, so that the run folder can travel without it."""
    counts = count_words(windows)
    with atomic(run / layout.COUNTS) as new:
        counts.to_parquet(new)
    with atomic(run / layout.HELD_OUT) as new, new.open("wb") as file:
        np.save(file, windows.held_out[: _HELD_OUT_TOKENS // recipe.window])
    write_json(run / layout.STIMULI, stimuli.to_json())
    if unseen := layout.unseen_words(counts, stimuli.words):
        log.warning("test words that training never shows in both streams: %s", listing(unseen))


def train(
    data: StrPath,
    out: StrPath,
    *,
    recipe: StrPath | None = None,
    arch: str | None = None,
    seed: int = 0,
    overrides: Mapping[str, Any] | None = None,
    device: str = "auto",
) -> Run:
    """Train a model from scratch on a prepared dataset, or continue the same run in `out`.

    `recipe` is a built-in name or a TOML file, and `overrides` changes its keys as `--set` does.
    """
    resolved = load_recipe(recipe or DEFAULT, arch, overrides)
    if not 0 <= seed < 2**32:
        raise MechgroundError(f"The seed is {seed}; give one from 0 to {2**32 - 1}.")
    stimuli = load_stimuli(resolved.stimuli)
    dataset, run = open_dataset(data), Path(out)
    require_free_or_ours(run, layout.MANIFEST, "a run folder")
    manifest = {
        "format": layout.FORMAT,
        "recipe": resolved.model_dump(mode="json") | {"stimuli": stimuli.name},
        "seed": seed,
        "data": dataset.manifest,
        "stimuli_hash": digest(stimuli.to_json()["contexts"]),
        "versions": layout.library_versions(),
    }
    with _sole_writer(run):
        started = (run / layout.MANIFEST).is_file()
        if started:
            _require_same_run(run, manifest)
        if layout.checkpoint_folder(run, resolved.steps).is_dir():
            log.info("%s is already trained", run)
        else:
            # torch takes seconds to import, so all that can be refused without it comes first.
            from mechground.models.devices import choose_device
            from mechground.training.loop import run_training

            chosen = choose_device(device)
            windows = make_windows(dataset, resolved, stimuli, seed)
            if resolved.lr_scale == "search" and not len(windows.held_out):
                raise MechgroundError(f"{data} holds out no window to judge the search by.")
            if not started:
                sizes = {"train_windows": len(windows.train), "vocabulary": len(windows.vocabulary)}
                write_json(run / layout.MANIFEST, manifest | sizes)
            _write_probe_inputs(run, windows, stimuli, resolved)
            run_training(run, resolved, windows, seed, chosen)
        (run / layout.RESUME).unlink(missing_ok=True)
    return open_run(run)
