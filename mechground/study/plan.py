"""A study file, and the cells that it asks for. Nothing here needs the data."""

import itertools
import os
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from mechground.core.errors import MechgroundError, unknown
from mechground.core.hashing import digest
from mechground.core.text import read_toml
from mechground.core.validation import explained
from mechground.corpus.selection import Selection
from mechground.corpus.worlds import WORLDS
from mechground.game.sweep import Grid as GameGrid
from mechground.game.sweep import make_grid
from mechground.pipeline.request import Request
from mechground.stimuli.loading import BUILT_IN as BUILT_IN_STIMULI
from mechground.study.keys import (
    Grid,
    Numbers,
    Paths,
    StudyTable,
    Word,
    Words,
    beside,
    built_in_or_file,
)
from mechground.study.model_plan import ModelCell, ModelGrid, model_cells
from mechground.training.recipe import DEFAULT, Recipe, built_in_recipes, load_recipe

MAX_CELLS = 10_000

_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,39}")


class Corpus(StudyTable):
    """How a source is prepared. `images` and `annotations` name other sources."""

    kind: Literal["transcripts", "captions"] = "transcripts"  # only for --dry-run's estimates
    world: Word | None = None  # a synthetic corpus, in place of a source
    images: Word | None = None
    annotations: Word | None = None
    encoder: str | None = None
    grid: int = 4
    env: Words | None = None
    validation: float | None = None
    speakers: Words | None = None
    ages: Annotated[str, BeforeValidator(str)] | None = None

    @property
    def recipe_kind(self) -> str:
        if self.world:
            return WORLDS[self.world].kind
        return "image-captions" if self.images else self.kind


class _RunGrid(Grid):
    corpus: Words
    arch: Words | None = None  # by default, the recipe's
    recipe: Paths = Field([DEFAULT])
    control: Words = Field(["none"])
    seeds: Numbers = Field([0])
    norms: str | None = None
    norms_language: str | None = None


class GameTable(StudyTable):
    images: Word
    annotations: Word | None = None
    pairs: Word | None = None
    losses: Words | None = None
    seeds: Numbers | None = None
    encoders: Paths | None = None
    vocab_sizes: Numbers | None = None
    lengths: Numbers | None = None
    set: dict[str, Any] = Field({})

    def grid(self) -> GameGrid:
        return make_grid(
            False, self.losses, self.seeds, self.encoders, self.vocab_sizes, self.lengths, self.set
        )


@dataclass(frozen=True, eq=False)
class Cell:
    """One run. Cells that differ only in their seed form a group."""

    corpus: str
    arch: str
    recipe: str  # a built-in name or an absolute path
    variant: str  # the name of its grid
    seed: int
    overrides: dict[str, Any]  # of its recipe
    resolved: Recipe
    request: Request = field(default_factory=Request)  # of its report
    kind: str = "transcripts"  # of its corpus, as far as the study file tells

    @cached_property
    def labels(self) -> dict[str, str]:
        return {
            "corpus": self.corpus,
            "arch": self.arch,
            "recipe": re.sub(r"[^\w-]+", "_", Path(self.recipe).stem).lower(),
            "control": self.resolved.control,
            "variant": self.variant,
        }

    @property
    def group(self) -> str:
        return "_".join(
            v for key, v in self.labels.items() if v and (key, v) != ("control", "none")
        )

    @property
    def name(self) -> str:
        return f"{self.group}_seed{self.seed}"

    @cached_property
    def setting(self) -> str:
        """What a run shares with the controls that it is compared with."""
        recipe = self.resolved.model_dump(mode="json", exclude={"control", "withhold", "probes"})
        return digest(self.corpus, recipe)


@dataclass(frozen=True)
class Plan:
    cells: list[Cell]
    corpora: dict[str, Corpus]
    game: GameTable | None
    sources: dict[str, list[Path]]  # those that the file itself locates
    models: list[ModelCell] = field(default_factory=list)  # if any, it has nothing else

    @property
    def source_names(self) -> list[str]:
        real = {name: c for name, c in self.corpora.items() if not c.world}
        named = [n for name, c in real.items() for n in (name, c.images, c.annotations)]
        named += [self.game.images, self.game.annotations, self.game.pairs] if self.game else []
        return list(dict.fromkeys(filter(None, named)))


def _lowered(table: Any, where: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise MechgroundError(f"{where} must be a table of keys and values.")
    lowered = {key.strip().lower(): value for key, value in table.items()}
    if len(lowered) < len(table):
        raise MechgroundError(f"{where} has one key in two spellings. Keep one.")
    return lowered


def _checked(model: Any, table: Any, where: str) -> Any:
    table = _lowered(table, where)
    for key in table.keys() - model.model_fields.keys():
        raise MechgroundError(f"{where}: {unknown('key', key, model.model_fields)}")
    with explained(where):
        return model(**table)


def _grid(defaults: dict[str, Any], table: Any, where: str) -> Any:
    """Its keys replace the defaults', except that its `set` adds to theirs."""
    keys = _lowered(table, where)
    first, second = (_lowered(part.get("set", {}), f"{where}: set") for part in (defaults, keys))
    keys = defaults | keys | {"set": first | second}
    if "model" in keys and "corpus" in keys:
        raise MechgroundError(f"{where} has both `model` and `corpus`. Give one of them.")
    return _checked(ModelGrid if "model" in keys else _RunGrid, keys, where)


def _model_plan(path: Path, grids: list[Any], has_more: bool) -> Plan:
    if has_more or not all(isinstance(grid, ModelGrid) for grid in grids):
        raise MechgroundError(
            f"{path}: a study of pretrained models has no corpora, sources or game. Give those a "
            "study file of their own."
        )
    try:
        return Plan([], {}, None, {}, model_cells(grids, path.parent))
    except MechgroundError as error:
        raise MechgroundError(f"{path}: {str(error).replace('--set:', 'set:')}") from None


def _cells(grid: _RunGrid, corpora: dict[str, Corpus], folder: Path) -> list[Cell]:
    overrides = dict(grid.set)
    if misplaced := sorted(overrides.keys() & {"arch", "control"}):
        raise MechgroundError(f"Give {misplaced[0]} as a key of the grid, not under `set`.")
    if "stimuli" in overrides:
        overrides["stimuli"] = built_in_or_file(overrides["stimuli"], BUILT_IN_STIMULI, folder)
    request = grid.request(folder)
    archs: list[str | None] = list(dict.fromkeys(grid.arch or [None]))  # type: ignore[list-item]
    axes = [list(dict.fromkeys(axis)) for axis in (grid.corpus, grid.recipe, grid.control)]
    seeds, cells = list(dict.fromkeys(grid.seeds)), list[Cell]()
    for (corpus, recipe, control), arch in itertools.product(itertools.product(*axes), archs):
        source = built_in_or_file(recipe, built_in_recipes(), folder) or DEFAULT
        changes = overrides | ({"control": control} if "control" in grid.model_fields_set else {})
        kind = corpora[corpus].recipe_kind
        resolved = load_recipe(source, arch, changes, kind)
        cells += [
            Cell(corpus, resolved.arch, source, grid.name, seed, changes, resolved, request, kind)
            for seed in seeds
        ]
        if len(cells) > MAX_CELLS:
            break
    return cells


def read_plan(path: Path) -> Plan:
    """Keys at the top are the defaults of every [[grid]], or with none they are the one grid."""
    top, folder = _lowered(read_toml(path), str(path)), path.parent
    given, sources = (
        _lowered(top.pop(key, {}), f"{path}: [{key}]") for key in ("corpora", "sources")
    )
    game = _checked(GameTable, top.pop("game"), f"{path}: [game]") if "game" in top else None
    tables = top.pop("grid", [{}] if top else [])
    grids = [
        _grid(top, table, f"{path}: grid {n}")
        for n, table in enumerate(tables if isinstance(tables, list) else [tables], 1)
    ]
    if any(isinstance(grid, ModelGrid) for grid in grids):
        return _model_plan(path, grids, bool(given or sources or game))
    corpora = {}
    for name in dict.fromkeys(name for grid in grids for name in grid.corpus):
        corpus = _checked(Corpus, given.get(name, {}), f"{path}: [corpora.{name}]")
        try:
            Selection(corpus.speakers, corpus.ages)
            if corpus.world is not None and corpus.world not in WORLDS:
                raise unknown("world", corpus.world, WORLDS)
            if corpus.world and (corpus.images or corpus.annotations):
                raise MechgroundError("A world has no pictures. Leave out images and annotations.")
        except MechgroundError as error:
            raise MechgroundError(f"{path}: [corpora.{name}]: {str(error).lstrip('-')}") from None
        corpora[name] = corpus.model_copy(
            update={"encoder": corpus.encoder and beside(corpus.encoder, folder)}
        )
    for name in given.keys() - corpora.keys():
        raise MechgroundError(
            f"{path}: no grid uses [corpora.{name}]. Check its name, or remove it."
        )
    for name in [*corpora, *(grid.name for grid in grids if grid.name)]:
        if not _NAME.fullmatch(name):
            raise MechgroundError(
                f"{path}: {name!r} is no name for a folder. Use up to 40 letters, digits, - and _; "
                "give paths with --source NAME=PATH."
            )
    try:
        cells = [cell for grid in grids for cell in _cells(grid, corpora, folder)]
        if game:
            encoders = game.encoders and [beside(name, folder) for name in game.encoders]
            game = game.model_copy(update={"encoders": encoders})
            game.grid()
    except MechgroundError as error:
        raise MechgroundError(f"{path}: {str(error).replace('--set:', 'set:')}") from None
    if len(cells) > MAX_CELLS or not (cells or game):
        raise MechgroundError(f"{path} must ask for 1 to {MAX_CELLS:,} runs, or for a [game].")
    seen, groups = set(), dict[str, Cell]()
    for cell in cells:
        first = groups.setdefault(cell.group, cell)
        asked = [(each.resolved, each.request.given()) for each in (first, cell)]
        if cell.name in seen or asked[0] != asked[1]:
            raise MechgroundError(
                f"{path}: two grids both make {cell.group}. Give one of them a `name`."
            )
        seen.add(cell.name)
    located = {
        name: [
            folder / os.path.expanduser(str(p))  # noqa: PTH111  (Path's raises on `~$file`)
            for p in (value if isinstance(value, list) else [value])
        ]
        for name, value in sources.items()
    }
    return Plan(cells, corpora, game, located)
