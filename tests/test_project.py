"""The project's promises: its layering, its public surface, its versions and its wheel."""

import ast
import graphlib
import re
import shutil
import tomllib
import zipfile

from helpers import ROOT, python
from packaging.requirements import Requirement
from packaging.version import Version

import mechground
from mechground.models.architectures.registry import REGISTRY
from mechground.probes.catalogue import BUILT_IN


def layers():
    """The first column of the table in docs/architecture.md."""
    table = (ROOT / "docs/architecture.md").read_text().split("##")[0]
    return re.findall(r"`(\w+)/?`", " ".join(re.findall(r"(?m)^\|(.*?)\|", table)))


def imported(file):
    """Dotted names, so that `from mechground import cli` counts too."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, file
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    order, checked = layers(), 0
    for file in (ROOT / "mechground").rglob("*.py"):
        own = file.relative_to(ROOT / "mechground").with_suffix("").parts[0]
        if own in ("__init__", "older") or file.name == "__main__.py":
            continue
        for name in imported(file):
            package, part, *_ = [*name.split("."), "cli"]  # the bare package can reach anything
            assert package != "transformer_lens" or own == "models", file
            if package == "mechground" and part not in ("__version__", "older"):
                assert order.index(part) <= order.index(own), (file, name)
                checked += 1
    assert checked > 100


def test_each_library_has_a_lower_bound_and_a_pin_within_its_range():
    """`make test` tries the pins, and `make test-oldest` the lower bounds."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = map(Requirement, (ROOT / "constraints.txt").read_text().splitlines()[1:])
    pinned = {pin.name.lower(): Version(next(iter(pin.specifier)).version) for pin in pins}
    for needed in map(
        Requirement, project["dependencies"] + project["optional-dependencies"]["dev"]
    ):
        assert {">=", "=="} & {bound.operator for bound in needed.specifier}, needed
        assert pinned[needed.name] in needed.specifier, needed


def test_a_wheel_holds_every_file_of_the_package_and_nothing_else(tmp_path):
    source = tmp_path / "source"
    skipped = shutil.ignore_patterns("__pycache__")
    for name in ("mechground", "benchmarks"):
        shutil.copytree(ROOT / name, source / name, ignore=skipped)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    files = {p.relative_to(source).as_posix() for p in source.glob("mechground/**/*.*")}
    python("-c", "from setuptools.build_meta import build_wheel; build_wheel('dist')", cwd=source)
    [wheel] = source.glob(f"dist/mechground-{mechground.__version__}-*.whl")
    assert {n for n in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in n} == files
    assert f"version: {mechground.__version__}\n" in (ROOT / "CITATION.cff").read_text()


def test_a_probe_is_imported_only_by_the_catalogue_and_names_no_architecture():
    architectures = re.compile("|".join(f"[\"']{re.escape(name)}[\"']" for name in REGISTRY))
    for file in (ROOT / "mechground").rglob("*.py"):
        place = file.relative_to(ROOT / "mechground").parts
        named = {n.split(".")[2] for n in imported(file) if n.startswith("mechground.probes.")}
        assert named & BUILT_IN.keys() <= {*place[1:2]} or file.name == "catalogue.py", file
        assert place[0] != "probes" or not architectures.search(file.read_text()), file


def test_only_the_stimuli_know_their_forms():
    branching = re.compile(r"isinstance\(.*(Pairs|Stimuli)\)|\.form (==|!=|in)")
    files = (f for f in (ROOT / "mechground").rglob("*.py") if "stimuli" not in f.parts)
    assert not [file for file in files if branching.search(file.read_text())]


def test_no_modules_import_each_other():
    """Late imports count, and so do those that are only for type checkers."""
    files = {
        ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
        for file in (ROOT / "mechground").rglob("*.py")
    }
    graph = {}
    for module, file in files.items():
        names = (name if name in files else name.rpartition(".")[0] for name in imported(file))
        graph[module] = {name for name in names if name in files} - {module}
    assert sum(map(len, graph.values())) > 1000
    graphlib.TopologicalSorter(graph).prepare()
