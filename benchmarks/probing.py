"""python -m benchmarks.probing fills a run's store and writes its summary, but draws no page."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from mechground import MechgroundError, open_run
from mechground.cli.process import prepare_process
from mechground.core.files import write_json
from mechground.pipeline.request import Request
from mechground.probes.watching import JobWatcher
from mechground.report.group import Group
from mechground.report.summary import summarise


def probe(path: Path, summary: Path, probes: Sequence[str] | None, device: str) -> None:
    """Compute the tables that `report` would, so that it later finds them all in the store."""
    run = open_run(path)
    sweep = Request(probes=probes).sweep(run, run.report_folder(), device)
    with JobWatcher([sweep], steps=None):
        results = sweep.run(run.checkpoints)
    write_json(summary, summarise(Group([results], sweep.probes.views, run.name)))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.probing", description=__doc__)
    parser.add_argument("run", type=Path, help="a folder that `train` wrote")
    parser.add_argument("--summary", type=Path, required=True, help="the JSON file to write")
    parser.add_argument("--probes", nargs="+", metavar="NAME", help="default: the usual ones")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args(arguments)
    try:
        probe(options.run, options.summary, options.probes, options.device)
    except MechgroundError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    prepare_process()
    main()
