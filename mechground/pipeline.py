"""Whole jobs that cross packages: probe and report on runs, and the demo."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from mechground.corpus.dataset import prepare
from mechground.corpus.playroom import write_playroom
from mechground.errors import MechgroundError
from mechground.files import StrPath, require_free_or_ours
from mechground.probes.catalogue import CustomProbe, select_probes
from mechground.probes.sweep import sweep
from mechground.progress import log
from mechground.report.page import Report, write_report
from mechground.runs import layout
from mechground.runs.run import Run, open_run
from mechground.stimuli import Stimuli, load_stimuli
from mechground.training.recipe import override_probes
from mechground.training.start import train


def _results_folder(run: Run, out: Path, number: int) -> Path:
    """Beside the checkpoints, unless they are read-only."""
    home = run.folder or run.path
    return home / layout.RESULTS if os.access(home, os.W_OK) else out / layout.RESULTS / str(number)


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
    device: str = "auto",
) -> Report:
    """Probe the checkpoints of one run, or of several to overlay them, and write the report.

    `probes` names built-in probes (by default all), and `custom` adds functions of a subject and
    stimuli. `overrides` changes the recipe's probe settings; `full` lifts their budgets.
    Results already on disk are reused.
    """
    given = [runs] if isinstance(runs, str | os.PathLike | Run) else list(runs)
    opened = [open_run(run.path if isinstance(run, Run) else run) for run in given]
    if not opened:
        raise MechgroundError("Give at least one run to report on.")
    default = opened[0].path / layout.REPORT / ("comparison" if len(opened) > 1 else "")
    folder = default if out is None else Path(out)
    if folder.exists() and not folder.is_dir():
        raise MechgroundError(f"{folder} is a file. Give a folder for the report.")
    chosen = select_probes(probes.split(",") if isinstance(probes, str) else probes, custom)
    shared = stimuli if isinstance(stimuli, Stimuli | None) else load_stimuli(stimuli)
    wanted = None if steps is None else [None] if steps == "last" else sorted(set(steps))
    plans = []
    for run in opened:
        settings = override_probes(run.settings.full() if full else run.settings, overrides or {})
        checkpoints = [run.checkpoint(step) for step in wanted or run.steps or [None]]
        plans.append((run, shared or run.stimuli(), settings, chosen, checkpoints))
    results = [
        sweep(*plan, _results_folder(plan[0], folder, i + 1), device)
        for i, plan in enumerate(plans)
    ]
    return write_report(results, folder)


def demo(out: StrPath = "runs/demo", *, device: str = "auto") -> Report:
    """Generate synthetic playroom transcripts, train a small GPT-2 on them, and report on it."""
    require_free_or_ours(Path(out), layout.MANIFEST, "a run folder")
    with tempfile.TemporaryDirectory(prefix="mechground-", ignore_cleanup_errors=True) as scratch:
        log.info("generating synthetic playroom transcripts")
        write_playroom(Path(scratch, "corpus"))
        dataset = prepare(Path(scratch, "corpus"), Path(scratch, "data"))
        run = train(dataset.path, out, recipe="demo", device=device)
    return make_report(run, device=device)
