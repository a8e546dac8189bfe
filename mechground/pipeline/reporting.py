"""Probe the checkpoints of some series, and report on them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_origin

import pandas as pd
from pydantic import TypeAdapter

from mechground.core.errors import MechgroundError
from mechground.core.files import StrPath
from mechground.core.outputs import require_ours
from mechground.core.text import read_text
from mechground.core.validation import check_device, explained
from mechground.probes.catalogue import BUILT_IN, offered_inputs, select_probes
from mechground.probes.custom import CustomProbe
from mechground.probes.probe import Probe
from mechground.probes.sweep import Sweep
from mechground.report.page import write_report
from mechground.report.rendering import Report
from mechground.report.results import Results
from mechground.series import cache, layout
from mechground.series.base import Series
from mechground.series.checkpoint import Checkpoint
from mechground.series.discarding import discard_probed_weights, require_discardable
from mechground.series.opening import open_model, open_series
from mechground.series.settings import ProbeSettings, settings_for_size
from mechground.stimuli import AnyStimuli, Pairs, is_pairs_file, load_pairs
from mechground.stimuli.norms import load_norms
from mechground.stimuli.shown import Album, from_annotations, from_csv
from mechground.training.recipe import override_probes

if TYPE_CHECKING:
    from mechground.models.subject import Subject

MAX_TEXT_MB = 100


def names_in(given: str | Iterable[str]) -> list[str]:
    names = given.split(",") if isinstance(given, str) else given
    return [name.strip() for name in names if name.strip()]


def _each(given: Any) -> list[Any]:
    several = isinstance(given, Iterable) and not isinstance(given, str | os.PathLike)
    return list(given) if several else [] if given is None else [given]


def _open(runs: Any, models: Any, revisions: Sequence[str], allow_pickle: bool) -> list[Series]:
    models = _each(models)
    if revisions and not models:
        raise MechgroundError("--revisions needs --model, with a hub name.")
    opened = [open_series(run, allow_pickle) for run in _each(runs)]
    opened += [open_model(model, revisions, allow_pickle) for model in models]
    if not opened:
        raise MechgroundError("Give at least one run to report on with --ckpt-dir, or a --model.")
    return opened


def chosen_checkpoints(
    series: Series, steps: Iterable[int] | Literal["last"] | None
) -> list[Checkpoint]:
    wanted = None if steps is None else [None] if steps == "last" else sorted(set(steps))
    return [series.checkpoint(step) for step in wanted or series.steps or [None]]


def probe_settings(
    usual: ProbeSettings, probes: Sequence[Probe], overrides: Mapping[str, Any]
) -> tuple[ProbeSettings, dict[str, Any]]:
    """The shared settings with `overrides`, and those that only a probe declares."""
    types = {k: v for p in probes for table in p.tables for k, v in table.setting_types().items()}
    shared, declared = {}, {}
    for key, value in overrides.items():
        name = key.removeprefix("probes.")
        if name not in types or name in ProbeSettings.model_fields:
            shared[key] = value
            continue
        listed = isinstance(value, str) and get_origin(types[name]) is tuple
        with explained(f"The setting {name}={value}"):
            given = names_in(value.strip("[]")) if listed else value
            declared[name] = TypeAdapter(types[name]).validate_python(given)
    return override_probes(usual, shared), declared


def _stimuli(
    series: Series, source: StrPath | AnyStimuli | None, bos: bool, **options: Any
) -> AnyStimuli:
    if isinstance(source, str | os.PathLike) and is_pairs_file(source):
        source = load_pairs(source)
    if bos and not isinstance(source, Pairs) and series.kind != "prose":
        raise MechgroundError(f"{series.label} has ENV tokens and takes no BOS. Leave out --bos.")
    fitted = source if isinstance(source, Pairs) else series.stimuli(source, **options)
    return replace(fitted, bos=True) if bos else fitted


def _chat_stimuli(
    series: Series,
    source: StrPath | AnyStimuli | None,
    annotations: StrPath | None,
    bos: bool,
    album: Album,
    settings: ProbeSettings,
) -> AnyStimuli:
    if series.kind != "prose":
        raise MechgroundError(f"{series.label} is no vision-language model. Leave out --images.")
    if bos:
        raise MechgroundError("The chat template decides how a prompt starts. Leave out --bos.")
    if source is None and annotations is not None:
        return from_annotations(Path(annotations), album, settings.prompts, settings.seed)
    if isinstance(source, str | os.PathLike) and annotations is None:
        return from_csv(Path(source), album, settings.seed)
    raise MechgroundError(
        "--images needs either --annotations with a COCO instances file, or --stimuli with a CSV."
    )


def _stored(results: Results) -> dict[str, pd.DataFrame]:
    """The tables, each with what it was computed from."""
    tables = {name: table.copy(deep=False) for name, table in results.tables.items()}
    for table in tables.values():
        table.attrs = {
            "format": cache.FORMAT,
            "stimuli": results.stimuli.name,
            "settings": results.settings.model_dump(),
            "model": results.model,
        }
    return tables


def make_report(
    runs: "StrPath | Series | Subject | Iterable[StrPath | Series | Subject]" = (),
    *,
    out: StrPath | None = None,
    stimuli: StrPath | AnyStimuli | None = None,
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
) -> Report:
    """Probe the checkpoints of a run, a subject or a pretrained `model`, and write the report.

    Several runs or models are overlaid. `probes` names built-in probes (by default all), and `custom` adds
    your own. `overrides` changes probe settings; `full` lifts their budgets. Results already on
    disk are reused. `annotations` and `encoder` are as for `Run.stimuli`; `gallery=False` leaves
    pictures out of the page. `revisions` are branches of a `model` on the hub, `text` is a file of
    prose for the tuned lens, and `bos` starts prose or pairs with a BOS token. `images` is a folder
    of pictures for a vision-language `model`, which `annotations` or a CSV of `stimuli` describes;
    `split_images` lets its processor cut them into tiles. `norms` are children's ages to set the
    words against: `wordbank` or a CSV file, of whose languages `norms_language` picks one.
    `discard_weights` then deletes the weights of a run's probed checkpoints, all but the last.
    `allow_pickle` lets weights be read from `.bin` files.
    """
    check_device(device)
    if split_images and images is None:
        raise MechgroundError("--split-images needs --images.")
    if norms is None and norms_language is not None:
        raise MechgroundError("--norms-language picks a language of a file. Give it with --norms.")
    ages = None if norms is None else load_norms(norms, norms_language)
    prose = None if text is None else read_text(Path(text), MAX_TEXT_MB)
    opened = _open(runs, model, names_in(revisions or ()), allow_pickle)
    for series in opened if discard_weights else ():
        require_discardable(series)
    default = opened[0].report_folder() / ("comparison" if len(opened) > 1 else "")
    folder = default if out is None else Path(out)
    require_ours(
        folder,
        "report",
        [p for p in (stimuli, text, annotations, norms) if isinstance(p, str | os.PathLike)],
    )
    names = None if probes is None else names_in(probes)
    steps = steps if steps is None or isinstance(steps, str) else list(steps)
    as_usual = stimuli is None and steps is None and not overrides and not full
    custom, overrides, plans = list(custom), overrides or {}, []
    declared = [probe for probe in (*BUILT_IN.values(), *custom) if isinstance(probe, Probe)]
    for number, series in enumerate(opened, 1):
        series = series if prose is None else series.with_text(prose)
        checkpoints, usual = chosen_checkpoints(series, steps), series.settings
        if images is not None:
            usual = settings_for_size(series.checkpoint().parameters(), pictures=True)
        settings, more = probe_settings(usual.full() if full else usual, declared, overrides)
        if images is None:
            options = {"annotations": annotations, "encoder": encoder, "device": device}
            fitted = _stimuli(series, stimuli, bos, **options)
        else:
            kept = folder / layout.RESULTS / "cache"
            album = Album(Path(images), split_images, kept)
            fitted = _chat_stimuli(series, stimuli, annotations, bos, album, settings)
        chosen = select_probes(names, custom, offered_inputs(series, fitted))
        home = series.results_folder()
        # A side report must not replace the tables of the run's own report.
        in_place = (
            home is not None
            and series.is_whole
            and (as_usual or folder.resolve() == series.report_folder().resolve())
        )
        if home and in_place:
            tables = [table.name for probe in chosen for table in probe.tables]
            cache.require_our_tables(home, tables, bool(series.manifest))
        sweep = Sweep(
            series, fitted, settings, chosen, home or folder / layout.RESULTS, device, more
        )
        plans.append((sweep, checkpoints, in_place, f"{number}/" * (len(opened) > 1)))
    swept = []
    for sweep, checkpoints, in_place, prefix in plans:
        swept.append(results := replace(sweep.run(checkpoints), norms=ages))
        if not results.tables and sweep.series.kind == "prose":
            raise MechgroundError(f"No probe applies: {next(iter(results.skipped.values()))}.")
        if in_place:
            cache.write_tables(sweep.folder, _stored(results))
        else:
            results.enclosed = {prefix + name: table for name, table in _stored(results).items()}
    report = write_report(swept, folder, gallery)
    if discard_weights:
        for series, results in zip(opened, swept, strict=True):
            discard_probed_weights(series, results.steps)
    return report
