"""What a probe contributes to the report on one run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class View:
    pass
