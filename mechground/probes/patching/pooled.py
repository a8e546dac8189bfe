"""Patching in a study: its rows of the table."""

from mechground.report.pooled import Pooled, Size


def _passes(size: Size) -> float:
    return size.settings.patching_prompts * size.settings.foils * size.layers * (size.heads + 8) / 2


_CONDITIONS = ("layer", "head", "site", "direction", "region")
POOLED = Pooled(conditions=_CONDITIONS, counts=("heads",), passes=_passes)
