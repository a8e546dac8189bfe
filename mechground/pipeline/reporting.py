"""Probe the checkpoints of some runs, and report on them."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from mechground.core.errors import MechgroundError
from mechground.core.files import StrPath
from mechground.corpus.kinds import has_images
from mechground.probes.catalogue import select_probes
from mechground.probes.custom import CustomProbe
from mechground.probes.sweep import sweep
from mechground.report.page import write_report
from mechground.report.rendering import Report
from mechground.series import layout
from mechground.series.run import Run, open_run
from mechground.stimuli import Stimuli
from mechground.training.recipe import override_probes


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
    gallery: bool = True,
    device: str = "auto",
) -> Report:
    """Probe the checkpoints of one run, or of several to overlay them, and write the report.

    `probes` names built-in probes (by default all), and `custom` adds functions of a subject and
    stimuli. `overrides` changes the recipe's probe settings; `full` lifts their budgets.
    Results already on disk are reused. `annotations` and `encoder` are as for `Run.stimuli`;
    `gallery=False` leaves pictures out of the page.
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
        chosen = select_probes(names, custom, ["tagged", *["pictures"] * has_images(run.kind)])
        settings = override_probes(run.settings.full() if full else run.settings, overrides or {})
        checkpoints = [run.checkpoint(step) for step in wanted or run.steps or [None]]
        fitted = run.stimuli(stimuli, annotations=annotations, encoder=encoder, device=device)
        results = run.results_folder() or folder / layout.RESULTS / str(number)
        plans.append((run, fitted, settings, chosen, checkpoints, results))
    return write_report([sweep(*plan, device) for plan in plans], folder, gallery)
