"""The kinds of value that the keys of a study file take."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

_several = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
Word = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)]
Words = Annotated[list[Word], _several, Field(min_length=1)]
Paths = Annotated[list[str], _several, Field(min_length=1)]
Numbers = Annotated[
    list[Annotated[int, Field(ge=0, lt=2**32, strict=True)]], _several, Field(min_length=1)
]


class StudyTable(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


def beside(name: str, folder: Path) -> str:
    """A file or folder next to the study file, if there is one; else the name as it stands."""
    return str((folder / name).resolve()) if (folder / name).exists() else name
