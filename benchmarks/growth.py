"""Time and memory of whole commands at ten times the prompts, checkpoints and corpus."""

import shutil
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import torch

import mechground
from benchmarks.commands import run_python
from benchmarks.setting import Setting
from mechground.corpus.playroom import write_playroom


def _command(*arguments: object) -> tuple[float, float]:
    return run_python("-m", "mechground", *arguments, threads=torch.get_num_threads())[:2]


def _line(work: str, laps: list[tuple[float, float]]) -> str:
    return f"{work}: " + ", then ".join(f"{seconds:.1f} s and {mb:,.0f} MB" for seconds, mb in laps)


def _stimuli(path: Path, copies: int) -> Path:
    """The frames, each time after other words, so that no two copies share their work."""
    frames, fillers = mechground.load_stimuli("frames"), ["you", "it", "that", "here", "yes"]
    rows = [
        (
            c.word,
            " ".join([fillers[n % 5], fillers[n // 5], *c.environment]),
            " ".join([*c.utterance, c.word]),
        )
        for n in range(copies)
        for c in frames.contexts
    ]
    pd.DataFrame(rows, columns=["word", "environment", "utterance"]).to_csv(path, index=False)
    return path


def run(setting: Setting) -> Iterator[str]:
    helps = statistics.median(_command("--help")[0] for _ in range(5))
    yield f"mechground --help: {helps:.2f} s"
    with tempfile.TemporaryDirectory() as name:
        scratch, device = Path(name), ("--device", setting.device)
        many = {"steps": 30, "checkpoints": list(range(1, 31)), "validation_windows": 8}
        short = mechground.train(
            setting.data, scratch / "run", overrides=many, device=setting.device
        )

        def report(*flags: object) -> tuple[float, float]:
            for made in ("results", "report"):
                shutil.rmtree(short.path / made, ignore_errors=True)
            return _command("report", "--ckpt-dir", short.path, "--probes", "gain", *flags, *device)

        laps = [
            report("--steps", "last", "--stimuli", _stimuli(scratch / "s.csv", n)) for n in (1, 10)
        ]
        yield _line("report, gain on 1,000 and 10,000 prompts", laps)
        yield _line(
            "report, gain on 3 and 30 checkpoints", [report("--steps", "10,20,30"), report()]
        )
        prepared, trained = [], []
        for transcripts in (200, 2000):
            corpus, data, out = (
                scratch / f"{part}{transcripts}" for part in ("chat", "data", "run")
            )
            write_playroom(corpus, transcripts=transcripts)
            prepared.append(_command("prepare", corpus, "--out", data))
            flags = "--set", "steps=10", "--set", "checkpoints=10", *device
            trained.append(_command("train", "--data", data, "--out", out, *flags))
        yield _line("prepare, 200 and 2,000 synthetic transcripts", prepared)
        yield _line("train, 10 steps on each", trained)
