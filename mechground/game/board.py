"""Everything that the agents will see through one encoder, as arrays."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mechground.core.errors import MechgroundError
from mechground.core.hashing import digest
from mechground.core.progress import listing, log
from mechground.game.settings import GameSettings
from mechground.vision.encoder import Encoder
from mechground.vision.features import cache_features, cache_noise


class Group(NamedTuple):
    """Inputs whose distractors are the other inputs with the same label."""

    features: NDArray[np.float32]  # input, width
    labels: NDArray[np.intp]
    distractors: int

    @property
    def chance(self) -> float:
        return 1 / (1 + self.distractors)


@dataclass(frozen=True)
class Board:
    encoder: str
    groups: dict[str, Group]  # train, validation, noise, feature_noise, and pairs if given
    validation_files: list[Path]
    categories: list[str]  # what the labels of train and validation stand for
    notes: list[str] = field(default_factory=list)

    @cached_property
    def fingerprint(self) -> str:
        return digest(*(part for name, g in self.groups.items() for part in (name, *g)))


def _features(
    paths: list[Path], encoder: Encoder, cache: Path, notes: list[str]
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """A row for each path, and whether its image could be read."""
    file, faults = cache_features(paths, encoder, None, cache)
    if faults:
        named = [f"{paths[row].name}: {reason}" for row, reason in faults.items()]
        log.warning("cannot read %s", listing(named, 3))  # A note would put the names on the page.
        notes.append(f"Left out {len(faults)} images that cannot be read.")
    features = np.load(file)[:, 0].astype(np.float32)
    if not np.isfinite(features).all():
        raise MechgroundError(f"{encoder.name} gives features that are not finite. Choose another.")
    return features, ~np.isin(np.arange(len(paths)), list(faults))


def _split(
    members: dict[str, list[int]], settings: GameSettings, notes: list[str]
) -> dict[str, tuple[list[int], list[int]]]:
    """Each category's train and validation rows, which come in a random order already."""
    least, sides = settings.distractors + 1, {}
    for name, rows in members.items():
        held = round(settings.validation * len(rows))
        if min(held, len(rows) - held) >= least:
            sides[name] = rows[held:], rows[:held]
    need = f"{least} images on each side of the split"
    if (
        sum(len(held) for _, held in sides.values()) < 3
        or sum(len(t) for t, _ in sides.values()) < 3
    ):
        raise MechgroundError(
            f"Too few images: a category needs {need}, and the largest has "
            f"{max(map(len, members.values()))} in all. Add images, or change validation or "
            "distractors with --set."
        )
    if small := [name for name in members if name not in sides]:
        notes.append(f"Left out the categories without {need}: {listing(small)}.")
    if short := [
        f"{n} {len(members[n])}" for n in sides if len(members[n]) < settings.per_category
    ]:
        notes.append(
            f"{len(short)} of {len(sides)} categories have fewer than {settings.per_category} "
            f"images of their own: {listing(short)}."
        )
    return sides


def lay_board(
    sampled: dict[Path, str],
    pairs: list[tuple[Path, Path]],
    encoder: Encoder,
    settings: GameSettings,
    cache: Path,
) -> Board:
    notes, paths = list[str](), list(sampled)
    features, readable = _features(paths, encoder, cache, notes)
    members: dict[str, list[int]] = {name: [] for name in sorted(set(sampled.values()))}
    rng = np.random.default_rng(settings.data_seed)
    for row in rng.permutation(np.flatnonzero(readable)):
        members[sampled[paths[row]]].append(row)
    sides, groups = _split(members, settings, notes), {}
    for side, name in enumerate(("train", "validation")):
        parts = [rows[side] for rows in sides.values()]
        labels = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        groups[name] = Group(features[np.concatenate(parts)], labels, settings.distractors)
    count = max(settings.noise, settings.distractors + 1)
    noises = {
        "noise": np.load(cache_noise(count, encoder, cache)),
        "feature_noise": rng.standard_normal((count, features.shape[1]), np.float32),
    }
    groups |= {
        n: Group(f, np.zeros(count, np.intp), settings.distractors) for n, f in noises.items()
    }
    if pairs:
        features, readable = _features([p for pair in pairs for p in pair], encoder, cache, notes)
        whole = np.repeat(readable[::2] & readable[1::2], 2)
        if not whole.any():
            raise MechgroundError(f"No pair can be used. {notes[-1]}")
        groups["pairs"] = Group(features[whole], np.arange(whole.sum()) // 2, 1)
    held = [paths[row] for _, rows in sides.values() for row in rows]
    return Board(encoder.name, groups, held, list(sides), notes)
