"""The runs that a command asks for, and the folder that remembers those that are done."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from mechground.core.errors import MechgroundError, unknown
from mechground.core.files import StrPath, atomic, clear_partials, plain, write_json
from mechground.core.hashing import digest
from mechground.core.outputs import require_safe_output
from mechground.core.progress import log
from mechground.core.text import read_manifest
from mechground.core.validation import check_device
from mechground.corpus.shapes import write_shapes
from mechground.game.images import read_categories, read_pairs, sample_images
from mechground.game.settings import LOSSES, SEEDS, GameSettings, game_settings
from mechground.series.layout import library_versions
from mechground.vision import DEFAULT_ENCODER

if TYPE_CHECKING:
    from mechground.game.board import Board

FORMAT = 1
MANIFEST = "game.json"

_VERSION = 1  # raise it whenever a change alters a run's numbers
_MAX_RUNS = 100_000
_SYNTHETIC_SCENES, _SYNTHETIC_SEEDS = 400, 3


@dataclass(frozen=True)
class Cell:
    """One run of the game: a cell of the grid of encoders, channels, losses and seeds."""

    board: "Board"
    settings: GameSettings
    loss: str
    seed: int
    folder: Path

    def __str__(self) -> str:
        channel = f"V={self.settings.vocab_size} L={self.settings.length}"
        return f"{Path(self.board.encoder).name} {channel} {self.loss} seed {self.seed}"

    @property
    def path(self) -> Path:
        parts = self.board.fingerprint, self.settings.model_dump(), self.loss, self.seed, _VERSION
        return self.folder / "runs" / f"{digest(*parts)}.json"

    def stored(self) -> dict[str, Any] | None:
        """The run's record, or None if it is absent or damaged and must be played again."""
        try:
            return read_manifest(self.path, FORMAT, ("epochs", "final", "messages", "device"))
        except MechgroundError:
            return None

    def play(self, device: str) -> dict[str, Any]:
        if (record := self.stored()) is not None:
            return record
        from mechground.core.devices import choose_device, describe_device
        from mechground.game.play import play

        chosen = choose_device(device)
        record = {
            "format": FORMAT,
            "encoder": self.board.encoder,
            "settings": self.settings.model_dump(),
            "loss": self.loss,
            "seed": self.seed,
            "device": describe_device(chosen),
            "versions": library_versions(),
        } | plain(play(self.board, self.settings, self.loss, self.seed, chosen))
        write_json(self.path, record)
        return record


@dataclass(frozen=True)
class Grid:
    """What is to be played, checked before any image is read."""

    settings: list[GameSettings]  # one a channel; the report leads with the first
    losses: list[str]
    seeds: list[int]
    encoders: list[str]

    def __len__(self) -> int:
        return len(self.settings) * len(self.losses) * len(self.seeds) * len(self.encoders)


@dataclass(frozen=True)
class Game:
    folder: Path
    cells: list[Cell]
    synthetic: bool
    notes: list[str]


def _listed(values: Any, default: Sequence[Any]) -> list[Any]:
    """One value or several, each once."""
    if values is None:
        return list(default)
    several = isinstance(values, Iterable) and not isinstance(values, str)
    return list(dict.fromkeys(values if several else [values]))


def make_grid(
    synthetic: bool,
    losses: Iterable[str] | str | None,
    seeds: Iterable[int] | int | None,
    encoders: Iterable[StrPath] | StrPath | None,
    vocab_sizes: Iterable[int] | int | None,
    lengths: Iterable[int] | int | None,
    overrides: Mapping[str, Any] | None,
) -> Grid:
    base = game_settings(overrides or {})
    channels = [
        game_settings(base.model_dump() | {"vocab_size": size, "length": length})
        for size in _listed(vocab_sizes, [base.vocab_size])
        for length in _listed(lengths, [base.length])
    ]
    grid = Grid(
        sorted(channels, key=lambda settings: settings != base),
        list(dict.fromkeys(str(loss).strip().lower() for loss in _listed(losses, LOSSES))),
        _listed(seeds, SEEDS[:_SYNTHETIC_SEEDS] if synthetic else SEEDS),
        [str(name) for name in _listed(encoders, ["pixels" if synthetic else DEFAULT_ENCODER])],
    )
    for loss in grid.losses:
        if loss not in LOSSES:
            raise unknown("loss", loss, LOSSES)
    for seed in grid.seeds:
        if isinstance(seed, bool) or not hasattr(seed, "__index__") or not 0 <= seed < 2**32:
            raise MechgroundError(f"A seed is {seed!r}; give one from 0 to {2**32 - 1}.")
    if not 0 < len(grid) <= _MAX_RUNS:
        raise MechgroundError(f"That makes {len(grid):,} runs. Ask for 1 to {_MAX_RUNS:,}.")
    return replace(grid, seeds=[int(seed) for seed in grid.seeds])


def _synthetic_scenes(folder: Path) -> tuple[Path, Path]:
    log.info("no images were given, so the game is played on synthetic scenes")
    if not folder.is_dir():
        with atomic(folder) as new:
            write_shapes(new, _SYNTHETIC_SCENES)
    return folder / "images", folder / "instances.json"


def set_up(
    grid: Grid,
    images: Path | None,
    annotations: Path | None,
    pairs: Path | None,
    folder: Path,
    device: str,
) -> Game:
    """Sample the images and encode them, or find their features in `folder`."""
    if annotations and not images:
        raise MechgroundError("--annotations needs the folder of its images. Give --images too.")
    check_device(device)
    require_safe_output(folder, "game", [images, annotations, pairs])
    if (folder / MANIFEST).is_file():
        read_manifest(folder / MANIFEST, FORMAT, ())
    if images is None:
        write_json(folder / MANIFEST, {"format": FORMAT})
        images, annotations = _synthetic_scenes(folder / "synthetic")
    categories = read_categories(images, annotations)
    fixed, notes = read_pairs(pairs, images) if pairs else ([], [])
    base = grid.settings[0]
    sampled = sample_images(categories.members, base.per_category, base.data_seed)

    from mechground.game.board import lay_board
    from mechground.vision.encoder import load_encoder

    # All are loaded first, so that a wrong name does not wait for another's features.
    encoders = [load_encoder(name, device, patches=False) for name in grid.encoders]
    if len({encoder.fingerprint for encoder in encoders}) < len(encoders):
        raise MechgroundError("Two of the encoders have the same weights. Give each one once.")
    write_json(folder / MANIFEST, {"format": FORMAT})
    with FileLock(folder / ".features.lock"):
        for cache in (folder / "features", folder / "runs"):
            clear_partials(cache, others_write=True)
        boards = [lay_board(sampled, fixed, e, base, folder / "features") for e in encoders]
    notes = [*categories.notes, *notes, *boards[0].notes]
    for note in notes:
        log.warning("%s", note)
    cells = itertools.product(boards, grid.settings, grid.losses, grid.seeds)
    return Game(folder, [Cell(*cell, folder) for cell in cells], categories.synthetic, notes)
