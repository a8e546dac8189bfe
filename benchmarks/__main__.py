"""python -m benchmarks [NAME]... runs each benchmark in a process of its own."""

import argparse
import os
import subprocess
import sys
import warnings
from importlib import import_module
from pathlib import Path

from benchmarks.setting import Setting
from mechground import MechgroundError, ProbeWarning
from mechground.cli.process import prepare_process

BENCHMARKS = {
    "gain": "gain.run",
    "heads": "heads.run",
    "edges": "circuits.speed",
    "ioi": "circuits.known_answers",
    "lens": "lens.run",
    "training": "training.speed",
    "game": "game.run",
    "growth": "growth.run",
    "time-to-gain": "training.time_to_gain",
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Time us and our peers."
    )
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"{', '.join(BENCHMARKS)}; default: all"
    )
    parser.add_argument(
        "--data", type=Path, help="a dataset of transcripts; default: a synthetic one"
    )
    parser.add_argument("--run", type=Path, help="a laptop GPT-2 run; default: one of 300 steps")
    parser.add_argument(
        "--folder", type=Path, default=Path("runs/benchmarks"), help="keeps the models"
    )
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"no benchmark is named {min(unknown)}")
    if len(options.names) != 1 or os.environ.get("OMP_NUM_THREADS") != str(options.threads):
        # Peers change what they import, and thread pools are sized when a process starts.
        flags = [
            f"--{key}={value}" for key, value in vars(options).items() if value and key != "names"
        ]
        environment = os.environ | {"OMP_NUM_THREADS": str(options.threads)}
        commands = (
            [sys.executable, "-m", "benchmarks", name, *flags]
            for name in options.names or BENCHMARKS
        )
        sys.exit(any([subprocess.call(command, env=environment) for command in commands]))  # noqa: C419
    prepare_process()
    warnings.simplefilter("ignore", ProbeWarning)
    name, setting = (
        options.names[0],
        Setting(options.folder, options.data, options.run, options.device),
    )
    module, function = BENCHMARKS[name].split(".")
    print(f"## {name}: {options.threads} thread(s), {options.data or 'synthetic data'}", flush=True)
    try:
        for row in getattr(import_module(f"benchmarks.{module}"), function)(setting):
            print(row, flush=True)
    except MechgroundError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
