"""Whole jobs that cross packages: probe and report on runs, the demo and the game."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from mechground.corpus.kinds import has_images
from mechground.corpus.playroom import write_playroom
from mechground.corpus.preparing import prepare
from mechground.corpus.shapes import write_shapes
from mechground.errors import MechgroundError
from mechground.files import StrPath, require_free_or_ours
from mechground.game.sweep import make_grid, set_up
from mechground.probes.catalogue import CustomProbe, select_probes
from mechground.probes.sweep import sweep
from mechground.progress import log, progress
from mechground.report.game.page import write_game_report
from mechground.report.page import write_report
from mechground.report.rendering import Report
from mechground.runs import layout
from mechground.runs.run import Run, open_run
from mechground.stimuli import Stimuli
from mechground.training.recipe import override_probes
from mechground.training.start import train


def make_report(
    runs: StrPath | Run | Iterable[StrPath | Run],
    *,
    out: StrPath | None = None,
    stimuli: StrPath | Stimuli | None = None,
    probes: Iterable[str] | None = None,
    custom: Iterable[CustomProbe] = (),
    steps: Iterable[int] | Literal["last"] | None = None,
    overrides: Mapping[str, Any] | None = None,
    full: bool = False,
    annotations: StrPath | None = None,
    encoder: StrPath | None = None,
    images: bool = True,
    device: str = "auto",
) -> Report:
    """Probe the checkpoints of one run, or of several to overlay them, and write the report.

    `probes` names built-in probes (by default all), and `custom` adds functions of a subject and
    stimuli. `overrides` changes the recipe's probe settings; `full` lifts their budgets.
    Results already on disk are reused. `annotations` and `encoder` are as for `Run.stimuli`;
    `images=False` leaves pictures out of the page.
    """
    given = [runs] if isinstance(runs, str | os.PathLike | Run) else list(runs)
    opened = [open_run(run.path if isinstance(run, Run) else run) for run in given]
    if not opened:
        raise MechgroundError("Give at least one run to report on.")
    default = opened[0].path / layout.REPORT / ("comparison" if len(opened) > 1 else "")
    folder = default if out is None else Path(out)
    if folder.exists() and not folder.is_dir():
        raise MechgroundError(f"{folder} is a file. Give a folder for the report.")
    names = probes.split(",") if isinstance(probes, str) else probes and list(probes)
    wanted = None if steps is None else [None] if steps == "last" else sorted(set(steps))
    custom, plans = list(custom), []
    for number, run in enumerate(opened, 1):
        chosen = select_probes(names, custom, has_images(run.kind))
        settings = override_probes(run.settings.full() if full else run.settings, overrides or {})
        checkpoints = [run.checkpoint(step) for step in wanted or run.steps or [None]]
        fitted = run.stimuli(stimuli, annotations=annotations, encoder=encoder, device=device)
        results = run.results_folder() or folder / layout.RESULTS / str(number)
        plans.append((run, fitted, settings, chosen, checkpoints, results))
    return write_report([sweep(*plan, device) for plan in plans], folder, images)


def demo(out: StrPath | None = None, *, images: bool = False, device: str = "auto") -> Report:
    """Generate a synthetic corpus, train a small GPT-2 on it, and report on it.

    The corpus is playroom transcripts or, with `images`, drawn scenes with known boxes.
    """
    folder = Path(out or ("runs/demo-images" if images else "runs/demo"))
    require_free_or_ours(folder, layout.MANIFEST, "a run folder")
    with tempfile.TemporaryDirectory(prefix="mechground-", ignore_cleanup_errors=True) as scratch:
        corpus, data = Path(scratch, "corpus"), Path(scratch, "data")
        log.info("generating a synthetic corpus")
        if images:
            write_shapes(corpus)
            prepare(corpus / "captions.json", data, images=corpus / "images", encoder="pixels")
        else:
            write_playroom(corpus)
            prepare(corpus, data)
        run = train(data, folder, recipe="demo", device=device)
        return make_report(
            run, annotations=corpus / "instances.json" if images else None, device=device
        )


def play_game(
    images: StrPath | None = None,
    out: StrPath | None = None,
    *,
    annotations: StrPath | None = None,
    pairs: StrPath | None = None,
    losses: Iterable[str] | str | None = None,
    seeds: Iterable[int] | int | None = None,
    encoders: Iterable[StrPath] | StrPath | None = None,
    vocab_sizes: Iterable[int] | int | None = None,
    lengths: Iterable[int] | int | None = None,
    overrides: Mapping[str, Any] | None = None,
    gallery: bool = True,
    device: str = "auto",
) -> Report:
    """Play the referential game once for each loss, seed, encoder, vocabulary size and length.

    `images` has a folder for each category, unless `annotations` is a COCO instances file; with
    none, the scenes are synthetic. Runs that are already in `out` are not played again.
    `gallery=False` leaves the images out of the page.
    """
    grid = make_grid(images is None, losses, seeds, encoders, vocab_sizes, lengths, overrides)
    folder = Path(out or ("runs/game-synthetic" if images is None else "runs/game"))
    source, instances, fixed = (
        None if p is None else Path(p) for p in (images, annotations, pairs)
    )
    game, played = set_up(grid, source, instances, fixed, folder, device), []
    with progress("playing", len(game.cells), "run") as bar:
        for cell in game.cells:
            played.append((cell, cell.play(device)))
            bar.update()
    return write_game_report(game, played, gallery)
