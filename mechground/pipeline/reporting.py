"""Probe the checkpoints of some series, and report on them."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from mechground.core.errors import MechgroundError, unknown
from mechground.core.files import StrPath
from mechground.core.head_names import dotted, read_heads
from mechground.core.outputs import require_safe_output
from mechground.core.progress import counted
from mechground.core.text import read_text
from mechground.core.validation import check_device, names_in
from mechground.pipeline.request import DTYPES, Request
from mechground.pipeline.sizing import announce_needs, largest_of
from mechground.probes.catalogue import users_probes
from mechground.probes.custom import CustomProbe
from mechground.probes.probe import Probe
from mechground.probes.sweep import Sweep, chosen_checkpoints
from mechground.report.command import command
from mechground.report.group import Group
from mechground.report.page import write_report
from mechground.report.rendering import Report
from mechground.report.results import Results
from mechground.report.thumbnails import Thumbnails
from mechground.series import layout
from mechground.series.base import Series
from mechground.series.checkpoint import Checkpoint
from mechground.series.discarding import discard_probed_weights, require_discardable
from mechground.series.exported import export_tables, require_our_tables
from mechground.series.opening import open_model, open_series
from mechground.stimuli import StimuliSource
from mechground.stimuli.norms import load_norms

if TYPE_CHECKING:
    from mechground.models.subject import Subject

MAX_TEXT_MB = 100


def _each(given: Any) -> list[Any]:
    several = isinstance(given, Iterable) and not isinstance(given, str | os.PathLike)
    return list(given) if several else [] if given is None else [given]


class _Failures(dict[str, str]):
    """By name, why each model is left out. A run's fault, or a lone model's, stops the report."""

    @contextmanager
    def sparing_others(self, name: str, spared: bool) -> Iterator[None]:
        try:
            yield
        except MechgroundError as error:
            if not spared:
                raise
            self[name] = str(error)


class _Entry(NamedTuple):
    series: Series
    label: str  # empty unless the user gave one
    is_spared: bool  # whether its fault leaves the others to go on


def _open(
    runs: list[Any], models: list[Any], labels: list[Any], revisions: list[str], allow_pickle: bool
) -> tuple[list[_Entry], _Failures]:
    labels = [str(name).strip() for name in labels]
    if revisions and not models:
        raise MechgroundError("--revisions needs --model, with a hub name.")
    if not (count := len(runs) + len(models)):
        raise MechgroundError("Give at least one run to report on with --ckpt-dir, or a --model.")
    if labels and (len(labels) != count or len(set(filter(None, labels))) != count):
        raise MechgroundError(
            f"Give {counted(count, 'different label')}, one for each run and model."
        )
    labels, failures = labels or [""] * count, _Failures()
    entries = [
        _Entry(open_series(run, allow_pickle), labels[n], False) for n, run in enumerate(runs)
    ]
    for model, label in zip(models, labels[len(runs) :], strict=True):
        with failures.sparing_others(label or Path(str(model)).name, count > 1):
            entries.append(_Entry(open_model(model, revisions, allow_pickle), label, count > 1))
    return entries, failures


def _require_some(left: Sequence[Any], failures: _Failures) -> None:
    if not left:
        raise MechgroundError(" ".join(dict.fromkeys(failures.values())))


def measured(sweep: Sweep, checkpoints: Sequence[Checkpoint]) -> Results:
    results = sweep.run(checkpoints)
    if not results.tables and sweep.series.is_pretrained:
        raise MechgroundError(f"No probe applies: {next(iter(results.skipped.values()))}.")
    return results


def _is_own_report(series: Series, folder: Path, as_usual: bool) -> bool:
    """A side report must not replace the tables that lie beside the run's checkpoints."""
    in_own_folder = folder.resolve() == series.report_folder().resolve()
    return bool(series.results_folder()) and series.is_whole and (as_usual or in_own_folder)


def make_report(
    runs: "StrPath | Series | Subject | Iterable[StrPath | Series | Subject]" = (),
    *,
    out: StrPath | None = None,
    stimuli: StimuliSource | None = None,
    probes: Iterable[str] | None = None,
    custom: Iterable[CustomProbe | Probe] = (),
    steps: Iterable[int] | Literal["last"] | None = None,
    overrides: Mapping[str, Any] | None = None,
    full: bool = False,
    annotations: StrPath | None = None,
    encoder: StrPath | None = None,
    gallery: bool = True,
    device: str = "auto",
    model: "StrPath | Subject | Iterable[StrPath | Subject] | None" = None,
    revisions: Iterable[str] | None = None,
    text: StrPath | None = None,
    bos: bool = False,
    images: StrPath | None = None,
    split_images: bool = False,
    norms: StrPath | None = None,
    norms_language: str | None = None,
    discard_weights: bool = False,
    allow_pickle: bool = False,
    condition: str | None = None,
    embed_images: bool = False,
    reference_frames: StrPath | None = None,
    heads: str | Iterable[Any] | None = None,
    labels: str | Iterable[str] | None = None,
    chat: bool = False,
    dtype: str = "float32",
) -> Report:
    """Probe the checkpoints of a run, a subject or a pretrained `model`, and write the report.

    Several runs or models are compared, and `labels` names them, the runs first. Results that the
    store already has are reused.

    The models: `revisions` are branches of a `model` on the hub, and `steps` picks checkpoints.
    `allow_pickle` lets weights be read from `.bin` files. `discard_weights` deletes the weights of
    a run's probed checkpoints afterwards, all but the last.

    `dtype="bfloat16"` scores prompts in that precision, and measures its error.

    The stimuli: `chat` puts the scene in the model's chat template. `condition` names the one to
    probe, and `bos` starts prose or pairs with a BOS token. `annotations` and `encoder` are as for
    `Run.stimuli`. `images` is a folder of pictures for a vision-language `model`, which
    `annotations` or a CSV of `stimuli` describes. `split_images` lets its processor cut them into
    tiles.

    The probes: `probes` names built-in ones (by default all), and `custom` adds your own.
    `overrides` changes their settings, and `full` lifts their budgets. `text` is a file of prose
    for the tuned lens. `norms` are children's ages to set the words against: `wordbank` or a CSV
    file, of whose languages `norms_language` picks one. `reference_frames` is a file of your own
    frames for the reference tests. `heads`, such as "10.0,11.3", is a set of your own to test.

    The page: thumbnails lie in a folder beside it. `embed_images` puts them into the page, and
    `gallery=False` makes none.
    """
    check_device(device)
    if dtype not in DTYPES:
        raise unknown("dtype", dtype, DTYPES)
    if split_images and images is None:
        raise MechgroundError("--split-images needs --images.")
    if norms is None and norms_language is not None:
        raise MechgroundError("--norms-language picks a language of a file. Give it with --norms.")
    thumbnails = Thumbnails(gallery, embed_images)
    ages = None if norms is None else load_norms(norms, norms_language)
    named = {} if heads is None else {"heads": dotted(sorted(read_heads(heads))).split()}
    request = Request(
        stimuli=stimuli,
        condition=condition,
        bos=bos,
        images=images,
        split_images=split_images,
        annotations=annotations,
        encoder=encoder,
        text=None if text is None else read_text(Path(text), MAX_TEXT_MB),
        probes=None if probes is None else names_in(probes),
        custom=users_probes(custom),
        overrides={**(overrides or {}), **named},
        full=full,
        chat=chat,
        dtype=dtype,
        reference_frames=reference_frames,
    )
    runs, model, labels = _each(runs), _each(model), _each(labels)
    revisions = names_in(revisions or ())
    entries, failures = _open(runs, model, labels, revisions, allow_pickle)
    _require_some(entries, failures)
    is_comparison = len(entries) + len(failures) > 1
    if is_comparison:
        request = replace(request, budget_parameters=largest_of(e.series for e in entries))
    default = entries[0].series.report_folder() / ("comparison" if is_comparison else "")
    folder = default if out is None else Path(out)
    files = [
        p
        for p in (stimuli, text, annotations, norms, reference_frames)
        if isinstance(p, str | os.PathLike)
    ]
    require_safe_output(folder, "report", files)
    steps = steps if steps is None or isinstance(steps, str) else list(steps)
    as_usual = all(given is None for given in (stimuli, condition, steps)) and not (
        overrides or full or dtype != "float32"
    )

    plans = []
    for series, label, is_spared in entries:
        with failures.sparing_others(label or series.name, is_spared):
            announce_needs(series, request, device)
            is_own = _is_own_report(series, folder, as_usual)
            if discard_weights:
                require_discardable(series, is_own and stimuli is None and dtype == "float32")
            checkpoints = chosen_checkpoints(series, steps)
            sweep = request.sweep(series, folder, device)
            if home := series.results_folder() if is_own else None:
                names = [table.name for table in sweep.probes.tables]
                require_our_tables(home, names, bool(series.manifest))
            plans.append((sweep, checkpoints, home, label, is_spared))

    groups, enclosing = [], []
    for sweep, checkpoints, home, label, is_spared in plans:
        with failures.sparing_others(label or sweep.series.name, is_spared):
            results = measured(sweep, checkpoints)
            if home:
                export_tables(home, results.exported(), results.record)
            groups.append(
                Group([results], sweep.probes.views, label, norms=ages, thumbnails=thumbnails)
            )
            enclosing += [] if home else groups[-1:]
    _require_some(groups, failures)
    repeated = command(
        "report",
        ckpt_dir=[run.label if isinstance(run, Series) else run for run in runs],
        model=model,
        revisions=revisions,
        label=labels,
        steps=steps,
        allow_pickle=allow_pickle,
        text=text,
        norms=norms,
        norms_language=norms_language,
        **request.flags(),
    )
    report = write_report(
        groups,
        folder,
        enclosing,
        reusable=not request.custom,
        failed=failures,
        command=repeated,
        study_page=layout.study_page_from(folder),
    )
    for results in (group.first for group in groups) if discard_weights else ():
        probed = {step for by_step in results.entries.values() for step in by_step}
        discard_probed_weights(results.run, probed, device)
    return replace(report, results=[group.first for group in groups])
