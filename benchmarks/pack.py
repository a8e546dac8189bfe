"""python -m benchmarks.pack makes a folder to take to a Linux machine that has no network."""

import argparse
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from mechground import MechgroundError
from mechground.core.files import StrPath, atomic
from mechground.core.progress import spelled_bytes
from mechground.core.text import read_json
from mechground.corpus.dataset import open_dataset

_ROOT = Path(__file__).parent.parent
# TransformerLens asks for these, and never imports them in our work. The second has no wheel.
_UNUSED = {"wandb", "transformers-stream-generator"}
# Pages are drawn afterwards, from the results that come back. The first alone has 34 MB.
_FOR_DRAWING = {"vl-convert-python", "circuitsvis"}
_CACHES = shutil.ignore_patterns("__pycache__")
_NEWEST_GLIBC = 28  # that of torch's own wheels


def _pip(*arguments: object, folder: StrPath) -> None:
    command = [sys.executable, "-m", "pip", *map(str, arguments), "--no-deps", "--quiet"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise MechgroundError(f"pip {arguments[0]} {arguments[1]}: {done.stderr.strip()}")


def _wheel(*arguments: object, folder: Path) -> Path:
    """Run a pip command that makes one wheel, and move that into `folder`."""
    with tempfile.TemporaryDirectory() as scratch:
        _pip(*arguments, folder=scratch)
        [made] = Path(scratch).glob("*.whl")
        return Path(shutil.move(made, folder / made.name))


def _platform_flags(environment: Mapping[str, str]) -> list[str]:
    """With these flags, pip takes the wheels that suit the other machine and its Python."""
    systems = ["manylinux2014", *(f"manylinux_2_{n}" for n in range(5, _NEWEST_GLIBC + 1))]
    flags = [f"--platform={system}_{environment['platform_machine']}" for system in systems]
    return [*flags, f"--python-version={environment['python_version']}", "--only-binary=:all:"]


def _described(wheel: Path) -> PathDistribution:
    [info] = (part for part in zipfile.Path(wheel).iterdir() if part.name.endswith(".dist-info"))
    return PathDistribution(info)


def _needs(wheel: Path, environment: Mapping[str, str], extras: set[str]) -> Iterator[Requirement]:
    for needed in map(Requirement, _described(wheel).requires or ()):
        settings = ({**environment, "extra": extra} for extra in ("", *extras))
        if needed.marker is None or any(map(needed.marker.evaluate, settings)):
            yield needed


def fetch_missing(wheel: Path, machine: Mapping[str, Any]) -> None:
    """Put beside `wheel` all that it needs and `machine` lacks, as `pip inspect` describes it.

    pip's own resolver would download what the machine has too, and torch alone is gigabytes.
    """
    environment = machine["environment"]
    installed = (entry["metadata"] for entry in machine["installed"])
    versions = {canonicalize_name(facts["name"]): facts["version"] for facts in installed}
    target = [*_platform_flags(environment), f"--constraint={_ROOT / 'constraints.txt'}"]
    allowed, fetched = defaultdict[str, SpecifierSet](SpecifierSet), dict[str, Path]()
    waiting = list(_needs(wheel, environment, set()))
    while waiting:
        name = canonicalize_name((needed := waiting.pop(0)).name)
        allowed[name] &= needed.specifier
        is_there = name in versions and allowed[name].contains(versions[name], prereleases=True)
        if is_there or name in _UNUSED | _FOR_DRAWING:
            continue
        if name in fetched:
            fetched[name].unlink()
        fetched[name] = _wheel("download", f"{name}{allowed[name]}", *target, folder=wheel.parent)
        print(fetched[name].name, flush=True)
        versions[name] = _described(fetched[name]).version
        waiting += _needs(fetched[name], environment, needed.extras)


def _own_wheel(folder: Path) -> Path:
    """Build from a copy, since setuptools leaves a build/ whose files get into later wheels."""
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(_ROOT / "mechground", Path(scratch, "mechground"), ignore=_CACHES)
        for name in ("pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(_ROOT / name, scratch)
        return _wheel("wheel", scratch, folder=folder)


def pack(description: Path, data: Path, out: Path) -> None:
    machine = read_json(description)
    if not {"environment", "installed"} <= machine.keys():
        raise MechgroundError(f"{description} is not what `python3 -m pip inspect` prints.")
    if machine["environment"]["sys_platform"] != "linux":
        raise MechgroundError(f"{description} describes a machine that does not run Linux.")
    if out.exists():
        raise MechgroundError(f"{out} exists. Choose another --out.")
    open_dataset(data)
    with atomic(out) as new, tempfile.TemporaryDirectory() as scratch:
        fetch_missing(_own_wheel(wheels := Path(scratch)), machine)
        flags = "--no-index", "--no-compile", *_platform_flags(machine["environment"])
        _pip("install", "--target=site", *flags, *wheels.glob("*.whl"), folder=wheels)
        shutil.copytree(_ROOT / "benchmarks", wheels / "site/benchmarks", ignore=_CACHES)
        new.mkdir()
        shutil.copy(_ROOT / "benchmarks/run.sh", new)
        print("compressing the libraries and the dataset", flush=True)
        # A wheel compresses each file alone. Unpacked and compressed together, they take half.
        with tarfile.open(new / "kit.tar.xz", "w:xz", preset=3, dereference=True) as archive:
            archive.add(wheels / "site", "site")
            archive.add(data, "data")
    size = sum(file.stat().st_size for file in out.rglob("*") if file.is_file())
    print(f"{out}: {spelled_bytes(size)}. Copy it to the machine, and start its run.sh there.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pack", description=__doc__)
    parser.add_argument("machine", type=Path, help="what `python3 -m pip inspect` prints there")
    parser.add_argument("--data", type=Path, required=True, help="a folder that `prepare` wrote")
    parser.add_argument("--out", type=Path, required=True, help="the folder to write")
    options = parser.parse_args()
    try:
        pack(options.machine, options.data, options.out)
    except MechgroundError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
