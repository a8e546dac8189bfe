"""The synthetic corpora that a study can ask for by name."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mechground.corpus.kinds import Kind
from mechground.corpus.owners import write_owners
from mechground.corpus.playroom import write_playroom


class World(NamedTuple):
    write: Callable[[Path], None]  # into a folder, which `prepare` can then read
    kind: Kind


WORLDS = {
    "playroom": World(write_playroom, "transcripts"),
    "selection-8": World(partial(write_owners, names=8), "captions"),
    "selection-64": World(partial(write_owners, names=64), "captions"),
}
