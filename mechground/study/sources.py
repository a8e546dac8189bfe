"""Where a study's data is, and preparing each corpus once."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from filelock import FileLock

from mechground.core.errors import Conflict, MechgroundError, unknown
from mechground.core.files import PARTIAL_PREFIX, StrPath, atomic, write_json
from mechground.core.hashing import digest
from mechground.core.text import read_json
from mechground.corpus.dataset import MANIFEST
from mechground.corpus.preparing import prepare
from mechground.corpus.selection import Selection
from mechground.corpus.worlds import WORLDS
from mechground.series import layout
from mechground.series.manifest import read_run_manifest
from mechground.study.plan import Corpus, Plan
from mechground.training.saved import has_trained

Located = dict[str, list[Path]]


def locate(plan: Plan, given: Mapping[str, StrPath | Sequence[StrPath]]) -> Located:
    """Absolute paths, so that every worker finds them."""
    found = dict(plan.sources)
    for name, paths in given.items():
        several = [paths] if isinstance(paths, str | os.PathLike) else paths
        found[name.strip().lower()] = [Path(os.path.expanduser(path)) for path in several]  # noqa: PTH111
    for name in found.keys() - set(plan.source_names):
        raise unknown("source", name, plan.source_names)
    return {name: [path.resolve() for path in paths] for name, paths in found.items()}


def _is_dataset(paths: list[Path]) -> bool:
    return len(paths) == 1 and (paths[0] / MANIFEST).is_file()


def require_located(plan: Plan, located: Located, out: Path) -> None:
    """A corpus that is already prepared in `out` needs no source."""
    prepared = {name for name in plan.corpora if (out / "data" / name / MANIFEST).is_file()}
    prepared |= {name for name, corpus in plan.corpora.items() if corpus.world}
    prepared |= {name for name, paths in located.items() if _is_dataset(paths)}
    needed = [c.annotations for c in plan.corpora.values()]
    needed += [
        n for name, c in plan.corpora.items() if name not in prepared for n in (name, c.images)
    ]
    needed += [plan.game.images, plan.game.annotations, plan.game.pairs] if plan.game else []
    if absent := list(dict.fromkeys(name for name in needed if name and name not in located)):
        flags = " ".join(f"--source {name}=PATH" for name in absent)
        raise MechgroundError(f"The study does not know where its data is. Add {flags}.")
    for name, paths in located.items():
        if name not in plan.corpora and len(paths) != 1:
            raise MechgroundError(f"The source {name} is one file or folder. Give it once.")
        for path in paths:
            if not path.exists():
                raise MechgroundError(f"{path}: no such file or folder. Check the source {name}.")


def one_path(located: Located, name: str | None) -> Path | None:
    return located[name][0] if name and name in located else None


def _listing(root: Path) -> list[tuple[str, int, int]]:
    files = [root] if root.is_file() else sorted(p for p in root.rglob("*") if p.is_file())
    return [(str(f.relative_to(root)), f.stat().st_size, f.stat().st_mtime_ns) for f in files]


def _require_filtered(name: str, corpus: Corpus, dataset: Path) -> None:
    asked = Selection(corpus.speakers, corpus.ages).record()
    held = read_json(dataset / MANIFEST).get("filter", {})
    for key in ("speakers", "ages"):
        if key in asked and asked[key] != held.get(key):
            raise MechgroundError(
                f"[corpora.{name}] asks for other {key} than {dataset} was prepared with. Give "
                "the transcripts themselves as its source."
            )


def _dataset_in_use(dataset: Path, out: Path) -> str | None:
    """Its hash, if a run of the study was trained on it."""
    if not (dataset / MANIFEST).is_file():
        return None
    current = read_json(dataset / MANIFEST).get("hash")
    runs = (file.parent for file in out.glob(f"runs/*/{layout.MANIFEST}"))
    used = (read_run_manifest(run)["data"]["hash"] for run in runs if has_trained(run))
    return current if current in used else None


def _generated(world: str, out: Path) -> Path:
    folder = out / "worlds" / world
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f".{world}.lock")):
        if not folder.is_dir():
            with atomic(folder) as new:
                WORLDS[world].write(new)
    return folder


def dataset_for(name: str, corpus: Corpus, located: Located, out: Path, device: str) -> Path:
    """A source that is a dataset is used in place. Another is prepared again only if it changes."""
    sources = [_generated(corpus.world, out)] if corpus.world else located.get(name, [])
    folder = out / "data" / name
    if _is_dataset(sources):
        _require_filtered(name, corpus, sources[0])
        return sources[0]
    images, record = one_path(located, corpus.images), folder.with_suffix(".json")
    options = corpus.model_dump(include={"encoder", "grid", "env", "validation"})
    options |= corpus.model_dump(include={"speakers", "ages"}, exclude_none=True)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f".{name}.lock")):
        before = read_json(record) if record.is_file() and (folder / MANIFEST).is_file() else {}
        if not sources or (corpus.images and not images):
            if before.get("options") != options:
                raise MechgroundError(f"[corpora.{name}] has changed. Give its sources again.")
            return folder
        now = {
            "options": options,
            "files": digest([_listing(p) for p in [*sources, *filter(None, [images])]]),
        }
        if before != now:
            trained_on = _dataset_in_use(folder, out)
            with tempfile.TemporaryDirectory(dir=folder.parent, prefix=PARTIAL_PREFIX) as scratch:
                made = Path(scratch, name) if trained_on else folder
                prepare(sources, made, images=images, device=device, **options)
                if trained_on and read_json(made / MANIFEST)["hash"] != trained_on:
                    raise Conflict(
                        f"The corpus {name} now gives another dataset than the runs in {out} were "
                        "trained on. Give the earlier sources and options, or choose another --out."
                    )
            write_json(record, now)
    return folder
