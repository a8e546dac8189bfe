"""Distance in a study: its rows of the table."""

from mechground.report.pooled import Pooled, Size


def _passes(size: Size) -> float:
    prompts = size.settings.prompts * (1 + size.settings.foils)
    return prompts * sum(size.settings.distances) / size.prompt_tokens


POOLED = Pooled(conditions=("distance",), passes=_passes)
