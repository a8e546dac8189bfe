"""Start a run, or find that the folder holds this very run and continue it."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from mechground.core.errors import MechgroundError
from mechground.core.files import StrPath, atomic, clear_partials, write_json
from mechground.core.hashing import digest
from mechground.core.outputs import require_ours
from mechground.core.progress import listing, log
from mechground.core.validation import check_device
from mechground.corpus.dataset import Dataset, dataset_kind, open_dataset
from mechground.corpus.kinds import has_images
from mechground.corpus.tokens import picture_and_patch
from mechground.series import layout
from mechground.series.manifest import read_run_manifest
from mechground.series.run import Run, open_run
from mechground.stimuli import Stimuli, load_stimuli
from mechground.training.anchored import Tokens
from mechground.training.counting import count_gains, count_words
from mechground.training.recipe import DEFAULT, Recipe, load_recipe
from mechground.training.team import joined_team
from mechground.training.windows import Windows, make_windows
from mechground.vision import scenes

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
            clear_partials(folder)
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
    stored, asked = _identity(read_run_manifest(run)), _identity(manifest)
    stored.setdefault("withhold", [])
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


def _held_out_with_scenes(dataset: Dataset, windows: Windows, run: Path) -> Tokens:
    """Copy the held-out pictures to the run, and give their windows, numbered as they are there."""
    with atomic(run / scenes.FOLDER) as new:
        shutil.copytree(dataset.path / scenes.FOLDER, new)
    kept = scenes.open_scenes(run / scenes.FOLDER)
    rows, patches = np.array([scene.row for scene in kept.scenes]), kept.features.shape[1]
    shown, _ = picture_and_patch(windows.held_out[:, 0], patches)
    held_out, shown = windows.held_out[np.isin(shown, rows)], shown[np.isin(shown, rows)]
    held_out[:, :patches] += (shown - np.searchsorted(rows, shown))[:, None] * patches
    return held_out


def _write_probe_inputs(
    run: Path, dataset: Dataset, windows: Windows, stimuli: Stimuli, recipe: Recipe
) -> None:
    """All that the probes need of the dataset, so that the run folder can travel without it."""
    counts = count_words(windows)
    with atomic(run / layout.COUNTS) as new:
        counts.to_parquet(new)
    held_out = (
        windows.held_out
        if dataset.features is None
        else _held_out_with_scenes(dataset, windows, run)
    )
    with atomic(run / layout.HELD_OUT) as new, new.open("wb") as file:
        np.save(file, held_out[: _HELD_OUT_TOKENS // recipe.window])
    write_json(run / layout.STIMULI, stimuli.to_json())
    least = max(1, recipe.min_count)
    if rare := layout.rare_words(counts, stimuli.words, least):
        log.warning(
            "%d test words have fewer than %d tokens in a stream: %s",
            len(rare),
            least,
            listing(rare),
        )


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
    check_device(device)
    kind = dataset_kind(data)
    resolved = load_recipe(recipe or DEFAULT, arch, overrides, kind)
    if not 0 <= seed < 2**32:
        raise MechgroundError(f"The seed is {seed}; give one from 0 to {2**32 - 1}.")
    stimuli = load_stimuli(resolved.stimuli, kind=kind)
    dataset, run = open_dataset(data), Path(out)
    require_ours(run, "run", [data])
    windows = make_windows(dataset, resolved, stimuli, seed)
    if untested := [word for word in resolved.withhold if word not in stimuli.words]:
        log.warning("these are withheld but are no test words: %s", listing(untested))
    resolved = resolved.shortened(len(windows.train))
    if not len(windows.held_out) and (resolved.lr_scale == "search" or has_images(kind)):
        raise MechgroundError(
            f"{data} holds nothing out, which a search and pictures both need. Prepare it with a "
            "larger --validation."
        )
    manifest = {
        "format": layout.FORMAT,
        "recipe": resolved.model_dump(mode="json") | {"stimuli": stimuli.name},
        "seed": seed,
        "data": dataset.manifest,
        "stimuli_hash": digest(stimuli.to_json()["contexts"]),
        "train_windows": len(windows.train),
        "vocabulary": len(windows.vocabulary),
        "versions": layout.library_versions(),
    }
    with joined_team(device) as (team, device), _sole_writer(run) if team.leads else nullcontext():
        if team.leads and (run / layout.MANIFEST).is_file():
            _require_same_run(run, manifest)
        team.wait()
        if layout.checkpoint_folder(run, resolved.steps).is_dir():
            log.info("%s is already trained", run)
        else:
            # torch takes seconds to import, so all that can be refused without it comes first.
            from mechground.core.devices import choose_device
            from mechground.training.loop import run_training

            chosen = choose_device(device)
            if team.leads:
                if not (run / layout.MANIFEST).is_file():
                    write_json(run / layout.MANIFEST, manifest)
                _write_probe_inputs(run, dataset, windows, stimuli, resolved)
            run_training(run, resolved, windows, seed, chosen, team)
        if team.leads:
            if dataset.features is None and not (run / layout.COUNT_GAINS).is_file():
                with atomic(run / layout.COUNT_GAINS) as new:
                    count_gains(windows, stimuli.words).to_parquet(new)
            (run / layout.RESUME).unlink(missing_ok=True)
    return open_run(run)
