"""What a probe contributes to the report on groups of runs that differ only in their seed."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Pooled:
    pass
