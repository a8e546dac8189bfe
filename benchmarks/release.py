"""Whole jobs against release 60228b8, in CPU time on one thread, start-up included."""

import compileall
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub.constants import HF_HOME

from benchmarks.commands import Watched, watch_python
from benchmarks.race import Lap, Row, agreement, processor
from benchmarks.setting import Setting
from mechground.core.text import read_json

RELEASE = "60228b8"
GPT2, SMOLVLM, SMOLLM2 = (
    "openai-community/gpt2",
    "HuggingFaceTB/SmolVLM-256M-Instruct",
    "HuggingFaceTB/SmolLM2-1.7B",
)
_ROOT = Path(__file__).parents[1]
_RELEASES_PROBES = (
    "default,ablation,head_sets,patching,content,copying,transfer,attribution,word_circuits"
)
_FEW_PROBES = "gain,saliency"  # the release needs about two hours for all of SmolLM2's
_TRAINING_STEPS = (40, 140)  # the difference between two runs leaves start-up and saving out
# The release runs this, and prints how many times the work of some probes its default report is.
_WHOLE_OVER_FEW = """
import sys
from mechground.pipeline.sizing import Request, core_seconds, needs_of_series
from mechground.series.opening import open_model
needs = needs_of_series(open_model(sys.argv[1], [], False))
print(core_seconds(needs, Request()) / core_seconds(needs, Request(probes=sys.argv[2].split(","))))
"""


class _TimedReport(NamedTuple):
    watched: Watched
    summary: dict[str, Any]

    @property
    def lap(self) -> Lap:
        gain = self.summary["checkpoints"][-1]["gain"]
        return Lap(self.watched.cpu_seconds, self.watched.megabytes, gain)


@contextmanager
def _released_code() -> Iterator[Path]:
    """Yield a folder in which `python -m mechground` is the release, as git has it."""
    with tempfile.TemporaryDirectory() as scratch:
        archive = subprocess.check_output(["git", "archive", RELEASE, "mechground"], cwd=_ROOT)
        subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
        compileall.compile_dir(scratch, quiet=1)
        yield Path(scratch)


def _report(code: Path, setting: Setting, model: str, *flags: object) -> _TimedReport:
    """Each report starts with no store and no encoded pictures. Only the download is shared."""
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryDirectory() as cache:
        caches = {"XDG_CACHE_HOME": cache, "HF_HOME": HF_HOME}
        command = "report", "--model", model, "--out", out, "--device", setting.device, *flags
        watched = watch_python("-m", "mechground", *command, threads=1, folder=code, **caches)
        return _TimedReport(watched, read_json(Path(out, "summary.json")))


def _target(on_amd: float) -> float:
    """Only AMD's processors gain from the faster products. On others we must not be slower."""
    return on_amd if "AMD" in processor() else 1


def _at_most(what: str, value: float, limit: float, form: str) -> str:
    verdict = "met" if value <= limit else "MISSED"
    return f"{what}: {form.format(value)}, target at most {form.format(limit)} {verdict}"


def _rows(
    work: str, ours: _TimedReport, released: _TimedReport, target: float, scale: float = 1
) -> Iterator[Row]:
    """The gains are compared after the row is printed, so that a long timing is never lost."""
    prompts, before = ours.summary["prompts"], released.summary["prompts"]
    fewer = [f"{t} ({n} of {before[t]})" for t, n in prompts.items() if n < before.get(t, 0)]
    check = (
        f"CPU time; gains {ours.lap.result:.3f} and {released.lap.result:.3f} bits; tables that "
        f"only the release made: {', '.join(t for t in before if t not in prompts) or 'none'}; "
        f"with fewer prompts than the release's: {', '.join(fewer) or 'none'}"
    )
    yield Row(work, RELEASE, ours.lap, released.lap, _target(target), check, scale)
    agreement(ours.lap.result, released.lap.result, 1e-3, "bits")


def gpt2(setting: Setting, model: str = GPT2, flags: Sequence[object] = ()) -> Iterator[Row | str]:
    ours = _report(_ROOT, setting, model, *flags)
    for word, share in (("Gain", 1 / 5), ("Verdict", 1 / 2)):
        seconds = ours.watched.cpu_seconds_until(f": {word}")
        what = f"{word} reaches the terminal after {seconds:.1f} CPU seconds. Of the whole time"
        yield _at_most(what, seconds / ours.lap.seconds, share, "{:.0%}")
    with _released_code() as code:
        released = _report(code, setting, model, *flags)
    yield from _rows(f"{model}, default report", ours, released, 4)
    yield _at_most("Its peak memory", ours.lap.megabytes, released.lap.megabytes, "{:,.0f} MB")
    whole = _report(_ROOT, setting, model, *flags, "--probes", _RELEASES_PROBES)
    yield from _rows(f"{model}, the release's default probes", whole, released, 2.5)


def smolvlm(setting: Setting) -> Iterator[Row | str]:
    if not (setting.images and setting.annotations):
        yield f"{SMOLVLM} is left out. It needs COCO's --images and --annotations."
        return
    flags = "--images", setting.images.resolve(), "--annotations", setting.annotations.resolve()
    ours = _report(_ROOT, setting, SMOLVLM, *flags)
    with _released_code() as code:
        released = _report(code, setting, SMOLVLM, *flags)
    yield from _rows(f"{SMOLVLM}, default report", ours, released, 4)


def smollm2(
    setting: Setting, model: str = SMOLLM2, flags: Sequence[object] = ()
) -> Iterator[Row | str]:
    """The release runs a few probes, and the time after loading is scaled by its own cost model."""
    ours = _report(_ROOT, setting, model, *flags)
    yield _at_most(f"{model}, peak memory", ours.lap.megabytes, 10_000, "{:,.0f} MB")
    with _released_code() as code:
        command = sys.executable, "-c", _WHOLE_OVER_FEW, model, _FEW_PROBES
        factor = float(subprocess.check_output(command, cwd=code))
        released = _report(code, setting, model, *flags, "--probes", _FEW_PROBES)
    timed, loading = released.lap.seconds, released.watched.cpu_seconds_until("Probing ")
    yield (
        f"The release took {timed:.0f} s for {_FEW_PROBES}, of which {loading:.0f} s went on "
        f"loading. Its time below is an estimate, with the rest multiplied by {factor:.1f}."
    )
    scale = (loading + factor * (timed - loading)) / timed
    yield from _rows(f"{model}, default report", ours, released, 5, scale)


def training_step(setting: Setting) -> Iterator[Row]:
    def train(code: Path, steps: int) -> Watched:
        with tempfile.TemporaryDirectory() as scratch:
            flags = ["--data", setting.data.resolve(), "--out", Path(scratch, "run")]
            flags += [f"--set=steps={steps}", f"--set=checkpoints={steps}"]
            flags += ["--device", setting.device]
            return watch_python("-m", "mechground", "train", *flags, threads=1, folder=code)

    def one_step(code: Path) -> Lap:
        short, long = (train(code, steps) for steps in _TRAINING_STEPS)
        seconds = (long.cpu_seconds - short.cpu_seconds) / (_TRAINING_STEPS[1] - _TRAINING_STEPS[0])
        return Lap(seconds, long.megabytes, None)

    with _released_code() as code:
        ours, released = one_step(_ROOT), one_step(code)
    check = "CPU time, from the difference between runs of {} and {} steps".format(*_TRAINING_STEPS)
    yield Row("A laptop step with default settings", RELEASE, ours, released, _target(2), check)


def run(setting: Setting) -> Iterator[Row | str]:
    for rows in (training_step, gpt2, smolvlm, smollm2):
        yield from rows(setting)
