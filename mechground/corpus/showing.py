"""The token stream as text, to check what a model would be trained on."""

from collections.abc import Collection, Iterator

from mechground.core.progress import log
from mechground.corpus.episodes import Skipped
from mechground.corpus.sources import Sources, nothing_usable, read_sources


def show(
    sources: Sources, *, limit: int | None = None, env: Collection[str] | None = None
) -> Iterator[str]:
    """Yield the token stream of `sources`, one segment a line, up to `limit` lines.

    `env` names the CHAT sources of ENV text, as for `prepare`.
    """
    shown = 0
    skipped: list[Skipped] = []
    for _, item in read_sources(sources, env):
        if isinstance(item, Skipped):
            skipped.append(item)
        elif item.segments:
            for skip in skipped:
                log.warning("skipped %s", skip)
            skipped.clear()
            for segment in item.segments:
                if shown == limit:
                    return
                shown += 1
                yield " ".join(segment.tokens())
    if not shown:
        raise nothing_usable(skipped)
    for skip in skipped:
        log.warning("skipped %s", skip)
