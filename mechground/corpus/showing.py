"""The token stream as text, to check what a model would be trained on."""

from collections.abc import Collection, Iterator

from mechground.core.progress import log
from mechground.corpus.env_sources import EnvTally, chosen_sources
from mechground.corpus.episodes import Skipped
from mechground.corpus.selection import Selection
from mechground.corpus.sources import Sources, nothing_usable, read_sources, source_paths


def show(
    sources: Sources,
    *,
    limit: int | None = None,
    env: Collection[str] | None = None,
    speakers: Collection[str] | None = None,
    ages: str | None = None,
) -> Iterator[str]:
    """Yield the token stream of `sources`, one segment a line, up to `limit` lines.

    `env`, `speakers` and `ages` are as for `prepare`.
    """
    shown, tally = 0, EnvTally()
    skipped: list[Skipped] = []
    selection = Selection(speakers, ages)
    for _, item in selection.apply(read_sources(source_paths(sources), chosen_sources(env))):
        if isinstance(item, Skipped):
            skipped.append(item)
        elif item.segments:
            for skip in skipped:
                log.warning("skipped %s", skip)
            skipped.clear()
            segments = item.segments[: None if limit is None else limit - shown]
            tally.add(item._replace(segments=segments))
            yield from (" ".join(segment.tokens()) for segment in segments)
            if (shown := shown + len(segments)) == limit:
                break
    else:
        if not shown:
            raise nothing_usable(skipped)
    for skip in skipped:
        log.warning("skipped %s", skip)
    for note in (*selection.notes, *tally.notes()):
        log.warning("%s", note)
