"""python -m benchmarks.trial runs doctor, the benchmarks, a recipe and its report in a given time.

The same command goes on where the last one stopped. It needs no network.
"""

import argparse
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mechground import MechgroundError
from mechground.cli.flags import assignments
from mechground.core.files import write_bytes, write_json
from mechground.core.text import read_json
from mechground.corpus.dataset import open_dataset
from mechground.training.recipe import load_recipe

DONE, FAILED, OUT_OF_TIME = "done", "failed", "out of time"
_BENCHMARKS = ("gain", "training")  # the others need the hub or further libraries
# With the thread count that it expects, a benchmark starts no process of its own.
_ONE_THREAD = {"OMP_NUM_THREADS": "1"}
_AUTHORS_SEED = 42
_PAPER_BITS = {1000: 11.35, 5000: 9.21, 10000: 7.65, 20000: 6.88}  # match surprisal, by step
_KEPT_LINES = 40  # of each stage's output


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


@dataclass(frozen=True)
class Trial:
    data: Path
    out: Path
    recipe: str = "paper"
    changes: Sequence[str] = ()  # to the recipe, as KEY=VALUE
    device: str = "auto"
    benchmarks: Sequence[str] = _BENCHMARKS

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
        # Gain comes first and alone, so that an unfinished run or report still gives the headline.
        report = ["-m", "mechground", "report", "--ckpt-dir", run, *device]
        yield Stage("gain", [*report, "--probes", "gain", "--out", self.out / "gain"], repeats=True)
        yield Stage("report", [*report, "--out", self.out / "report"], needs="train")

    def _earlier(self) -> dict[str, Any]:
        """The record of this trial so far."""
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
        """Only what is small, and holds no weights and no text of the corpus."""
        results = self.out / "results"
        measured = (self.out / f"benchmarks/{name}.json" for name in self.benchmarks)
        record["benchmarks"] = {file.stem: read_json(file) for file in measured if file.is_file()}
        pages = [self.out / name for name in ("report", "gain")]
        if page := next((p for p in pages if (p / "summary.json").is_file()), None):
            for name in ("summary.json", "index.html"):
                write_bytes(results / name, (page / name).read_bytes())
            record["checkpoints"] = [
                {key: found[key] for key in ("step", "tokens_seen", "match", "gain", "gain_ci")}
                | {"match_in_the_paper": _PAPER_BITS.get(found["step"])}
                for found in read_json(page / "summary.json")["checkpoints"]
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
            if is_done(stage.name) and (not stage.repeats or is_done("report")):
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
        return record


def _outcome(trial: Trial, record: dict[str, Any]) -> bool:
    """Prints it, and says whether all is done."""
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
