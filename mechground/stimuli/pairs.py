"""Clean and corrupt prompts in any model's own text, for probes that need no ENV tokens."""

from dataclasses import dataclass
from pathlib import Path

from mechground.core.files import StrPath
from mechground.core.progress import log
from mechground.core.spreadsheets import read_rows

COLUMNS = ("clean", "corrupt", "answer", "foil")


@dataclass(frozen=True)
class Pair:
    clean: str
    corrupt: str
    answer: str
    foil: str
    line: int = 0


@dataclass(frozen=True)
class Pairs:
    """Pairs read verbatim. The first token at which the two prompts differ acts as the ground."""

    name: str
    pairs: tuple[Pair, ...]
    bos: bool = False


def load_pairs(path: StrPath, *, bos: bool = False) -> Pairs:
    """Read a CSV with the columns clean, corrupt, answer and foil. `bos` prepends a BOS token."""
    rows = read_rows(Path(path), COLUMNS)
    for line, row in rows:
        if any("\u00a0" in row[column] for column in COLUMNS):
            log.warning(
                "%s, line %d: a no-break space, which is not tokenised as a space", path, line
            )
    pairs = [Pair(r["clean"], r["corrupt"], r["answer"], r["foil"], line) for line, r in rows]
    return Pairs(str(path), tuple(pairs), bos)
