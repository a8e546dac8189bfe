"""python -m benchmarks.trial runs doctor, the benchmarks, a recipe and its probes in a given time.

The same command goes on where the last one stopped. It needs no network, and draws no page.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tarfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from mechground import MechgroundError, open_run
from mechground.cli.flags import assignments
from mechground.core.files import atomic, write_bytes, write_json
from mechground.core.text import read_json
from mechground.corpus.dataset import open_dataset
from mechground.series import layout
from mechground.training.recipe import load_recipe

DONE, FAILED, OUT_OF_TIME = "done", "failed", "out of time"
_BENCHMARKS = ("gain", "training")  # the others need the hub or further libraries
# With the thread count that it expects, a benchmark starts no process of its own.
_ONE_THREAD = {"OMP_NUM_THREADS": "1"}
_AUTHORS_SEED = 42
_PAPER_BITS = {1000: 11.35, 5000: 9.21, 10000: 7.65, 20000: 6.88}  # match surprisal, by step
_KEPT_LINES = 40  # of each stage's output
_ARCHIVE = "run.tar.gz"


class Stage(NamedTuple):
    name: str
    arguments: Sequence[object]  # of Python
    share: float = 1.0  # of the time that is left, at most, while later stages wait
    needs: str = ""  # a stage that must be done
    repeats: bool = False  # even once it is done
    environment: Mapping[str, str] = {}


def run_for(seconds: float, stage: Stage) -> tuple[str, list[str]]:
    """How it ended, and its last lines. Every command that we run survives being killed."""
    command, lines = [sys.executable, "-u", *map(str, stage.arguments)], []
    environment, late = {**os.environ, **stage.environment}, threading.Event()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment
    ) as process:

        def stop() -> None:
            late.set()
            process.kill()

        (timer := threading.Timer(seconds, stop)).start()
        try:
            for line in filter(str.strip, process.stdout or ()):
                print(line, end="", flush=True)
                lines.append(line.rstrip())
            failed = process.wait()
        finally:
            timer.cancel()
    return DONE if not failed else OUT_OF_TIME if late.is_set() else FAILED, lines[-_KEPT_LINES:]


def archive_without_weights(path: Path, archive: Path, identities: dict[int, Any]) -> None:
    """Pack a run as if all its weights had been discarded, so that `report` can still draw it.

    `identities` keeps each checkpoint's hashes from one call to the next, since they take long.
    """
    run, store = open_run(path), path / layout.RESULTS / layout.STORE
    files = [*path.glob("[!.]*"), *store.glob("*.parquet"), *run.checkpoint().path.iterdir()]
    files += [checkpoint.path / layout.TRAINING_RECORD for checkpoint in run.checkpoints[:-1]]
    with atomic(archive) as new, tarfile.open(new, "w:gz", compresslevel=1) as packed:
        for file in files:
            if file.is_file() and file.suffix != ".safetensors":
                packed.add(file, file.relative_to(path.parent))
        for checkpoint in run.checkpoints:
            if checkpoint.step not in identities:
                identities[checkpoint.step] = checkpoint.identity()._asdict()
            content = json.dumps({"format": layout.FORMAT, **identities[checkpoint.step]}).encode()
            entry = tarfile.TarInfo(
                str(checkpoint.path.relative_to(path.parent) / layout.DISCARDED)
            )
            entry.size, entry.mtime = len(content), time.time()
            packed.addfile(entry, io.BytesIO(content))


@dataclass(frozen=True)
class Trial:
    data: Path
    out: Path
    recipe: str = "paper"
    changes: Sequence[str] = ()  # to the recipe, as KEY=VALUE
    device: str = "auto"
    benchmarks: Sequence[str] = _BENCHMARKS
    _identities: dict[int, Any] = field(default_factory=dict, init=False)  # by step

    def stages(self) -> Iterator[Stage]:
        device, run = ["--device", self.device], self.out / "run"
        yield Stage("doctor", ["-m", "mechground", "doctor", *device], 0.5)
        for name in self.benchmarks:
            flags = ["--data", self.data, "--folder", self.out / "benchmarks", *device]
            command = ["-m", "benchmarks", name, *flags]
            yield Stage(f"benchmark {name}", command, 0.2, environment=_ONE_THREAD)
        flags = ["--data", self.data, "--out", run, "--recipe", self.recipe, *device]
        flags += ["--seed", _AUTHORS_SEED, *(f"--set={change}" for change in self.changes)]
        yield Stage("train", ["-m", "mechground", "train", *flags], 0.8)
        # Gain comes first and alone, so that an unfinished run still gives the headline.
        probing = ["-m", "benchmarks.probing", run, *device, "--summary"]
        yield Stage("gain", [*probing, self.out / "gain.json", "--probes", "gain"], repeats=True)
        yield Stage("probes", [*probing, self.out / "probes.json"], needs="train")

    def _earlier(self) -> dict[str, Any]:
        """Return the record of this trial so far."""
        recipe = load_recipe(self.recipe, overrides=assignments(list(self.changes)))
        asked = {
            "data": open_dataset(self.data).manifest["hash"],
            "recipe": recipe.model_dump(mode="json"),
        }
        if not (file := self.out / "results/trial.json").is_file():
            if self.out.exists() and (self.out.is_file() or any(self.out.iterdir())):
                raise MechgroundError(f"{self.out} holds other files. Choose another --out.")
            return {"format": 1, "asked": asked, "stages": {}}
        if (record := read_json(file)).get("asked") != asked:
            raise MechgroundError(
                f"{self.out} has another recipe or dataset. Choose another --out."
            )
        return record

    def _collect(self, record: dict[str, Any]) -> None:
        """Write the record and the fullest summary into results/."""
        results = self.out / "results"
        measured = (self.out / f"benchmarks/{name}.json" for name in self.benchmarks)
        record["benchmarks"] = {file.stem: read_json(file) for file in measured if file.is_file()}
        summaries = (self.out / name for name in ("probes.json", "gain.json"))
        if summary := next(filter(Path.is_file, summaries), None):
            write_bytes(results / "summary.json", summary.read_bytes())
            record["checkpoints"] = [
                {key: found[key] for key in ("step", "tokens_seen", "match", "gain", "gain_ci")}
                | {"match_in_the_paper": _PAPER_BITS.get(found["step"])}
                for found in read_json(summary)["checkpoints"]
            ]
        write_json(results / "trial.json", record)

    def run(self, minutes: float) -> dict[str, Any]:
        """A stage that fails stops only those that need it, as time on such a machine is dear."""
        deadline, record = time.monotonic() + 60 * minutes, self._earlier()
        self._collect(record)
        stages = record["stages"]

        def is_done(name: str) -> bool:
            return stages.get(name, {}).get("state") == DONE

        every = list(self.stages())
        for place, stage in enumerate(every, 1):
            if is_done(stage.name) and (not stage.repeats or is_done("probes")):
                continue
            began = time.monotonic()
            if began >= deadline or (stage.needs and not is_done(stage.needs)):
                continue
            print(f"## {stage.name}", flush=True)
            share = 1 if all(is_done(later.name) for later in every[place:]) else stage.share
            state, lines = run_for(share * (deadline - began), stage)
            seconds = stages.get(stage.name, {}).get("seconds", 0) + time.monotonic() - began
            stages[stage.name] = {"state": state, "seconds": round(seconds), "output": lines}
            self._collect(record)
            if any((self.out / "run" / layout.CHECKPOINTS).glob("step_*")):
                archive = self.out / "results" / _ARCHIVE
                archive_without_weights(self.out / "run", archive, self._identities)
        return record


def _outcome(trial: Trial, record: dict[str, Any]) -> bool:
    """Print how far the trial has come, and return whether all is done."""
    states = {
        stage.name: record["stages"].get(stage.name, {}).get("state", "not started")
        for stage in trial.stages()
    }
    print("## results", *(f"{name}: {state}" for name, state in states.items()), sep="\n")
    for last in record.get("checkpoints", [])[-1:]:
        print(
            f"At step {last['step']:,}, match surprisal is {last['match']:.2f} bits and gain "
            f"{last['gain']:.2f}. The paper ends at {_PAPER_BITS[20000]}, on its own stimuli."
        )
    if states["doctor"] != DONE:
        print("doctor has not passed, so do not trust these numbers yet.")
    is_whole = set(states.values()) == {DONE}
    print(
        f"They are in {trial.out / 'results'}.", *[] if is_whole else ["Run this again to go on."]
    )
    if "checkpoints" in record:
        print(f"To draw the page: tar xf {_ARCHIVE} && mechground report --ckpt-dir run")
    return is_whole


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.trial", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a dataset of transcripts")
    parser.add_argument("--out", type=Path, default=Path("runs/trial"))
    parser.add_argument("--minutes", type=float, required=True, help="it stops by then")
    parser.add_argument("--recipe", default="paper")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--benchmarks", nargs="*", default=_BENCHMARKS, choices=_BENCHMARKS)
    o = parser.parse_args()
    if not 0 < o.minutes < 1e6:
        parser.error("--minutes must be above 0 and below a million")
    trial = Trial(o.data, o.out, o.recipe, o.set, o.device, o.benchmarks)
    try:
        sys.exit(not _outcome(trial, trial.run(o.minutes)))
    except MechgroundError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
