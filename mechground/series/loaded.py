"""A subject in memory, as a series of one checkpoint."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mechground.models.loading.files import Folder
from mechground.series.base import Series
from mechground.series.checkpoint import Checkpoint, Identity

if TYPE_CHECKING:
    from mechground.models.subject import Subject


@dataclass(frozen=True, kw_only=True)
class _InMemory(Checkpoint):
    """Its results are never cached: a hook or an edit changes them and leaves no trace."""

    subject: "Subject" = field(repr=False)

    @property
    def tagged(self) -> bool:
        return self.subject.tagged

    def record(self) -> dict[str, Any]:
        return {}

    def parameters(self) -> int:
        return self.subject.size.parameters

    def identity(self) -> Identity:
        return Identity("", None)

    def origin(self) -> dict[str, str | None]:
        return {"commit": None, "adapter": None}

    def stamp(self) -> list[tuple[int, ...]]:
        return []


class _Loaded(Series):
    @property
    def is_loaded(self) -> bool:
        return True

    def _load(self, checkpoint: Checkpoint, device: str) -> "Subject":
        assert isinstance(checkpoint, _InMemory)
        return checkpoint.subject


def loaded_series(subject: "Subject") -> Series:
    name = subject.name or subject.architecture
    return _Loaded(label=name, checkpoints=(_InMemory(0, name, Folder(Path()), subject=subject),))
