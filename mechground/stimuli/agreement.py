"""A foil must fit the grammar of the scene: `an apple` becomes `a book`, and `dogs` `mice`."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from mechground.corpus.inflection import ARTICLE, ARTICLES, WORD, article_for, english_forms
from mechground.corpus.tokens import normalised, words_of
from mechground.stimuli.contexts import Context
from mechground.stimuli.reference_rows import is_english


def _written_articles(context: Context) -> list[str]:
    """Return each `a` or `an` that stands directly before the referent in the row's scene."""
    starts = words_of(context.referent)[:1] or [context.word]
    pairs = pairwise(context.environment)
    return [a for a, word in pairs if a in ARTICLES and word.removesuffix("'s") == starts[0]]


def _inflections(context: Context, article: str | None) -> dict[str, str]:
    """Outside English, where `article` is None, only the column `forms` tells a word's forms."""
    if article is None:
        listed = [form for form in words_of(context.extra.get("forms", "")) if form != context.word]
        return {f"form {n} of {len(listed)}": form for n, form in enumerate(listed, 1)}
    is_word = normalised(context.referent) == context.word
    return {ARTICLE: article} | (english_forms(context.referent) if is_word else {})


def with_inflections(contexts: Sequence[Context]) -> tuple[Context, ...]:
    """Give the rows their `inflections`, unless plain substitution already fits every scene.

    A referent takes the article that the rows themselves give it, and otherwise the usual one.
    """
    crossed = [c for c in contexts if c.environment and not c.mismatch]
    written = [(c.referent, article) for c in crossed for article in _written_articles(c)]
    articles = {c.referent: article_for(c.referent) for c in crossed} | dict(reversed(written))
    if any(article_for(r) == "an" for r, _ in written) and all(a == "a" for _, a in written):
        articles = dict.fromkeys(articles, "a")  # a mismatch may not be better English than a match
    english = is_english(crossed)
    inflections = [_inflections(c, articles[c.referent] if english else None) for c in crossed]
    inflected = [replace(c, inflections=i) for c, i in zip(crossed, inflections, strict=True)]
    articles_vary = written and len({*articles.values(), *(a for _, a in written)}) > 1
    slots = {slot for c in inflected for slot in c.slots()}
    slots |= {slot.lower() for c in inflected if c.prose for *_, slot in c.prose_slots(c.prose)}
    forms_vary = slots - {None, WORD, ARTICLE}
    ends_vary = {c.utterance[-1] for c in crossed if c.utterance}.issuperset(ARTICLES)
    if not (forms_vary or (english and (articles_vary or ends_vary))):
        return tuple(contexts)
    waiting = iter(inflected)
    return tuple(next(waiting) if c.environment and not c.mismatch else c for c in contexts)
