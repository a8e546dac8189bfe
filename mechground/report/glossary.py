"""Each term is explained once, where a page first uses it."""

import re
from collections.abc import Iterable, Mapping

_SHARED = {
    "95% interval": "A 95% interval is the range that the mean may take with other words and "
    "contexts.",
    "shuffle-within": "In the control shuffle-within, the scenes of each training transcript "
    "change places. That keeps the topic, and breaks the link between a scene and its utterance.",
    "shuffle-env": "In the control shuffle-env, the scenes' tokens or the pictures are shuffled "
    "over the whole corpus, so that no link to the words is left.",
}


class Glossary:
    """The terms that are not yet explained. A page passes it each text in order, from the top."""

    def __init__(self, terms: Iterable[Mapping[str, str]], shared: bool = True) -> None:
        """A term is a regular expression for the start of a word."""
        self._unexplained = {term: text for each in terms for term, text in each.items()}
        self._unexplained |= _SHARED if shared else {}

    def new_in(self, *texts: str) -> list[str]:
        """The explanations that `texts` call for, and those that these call for in turn."""
        text = " ".join(texts)
        used = [term for term in self._unexplained if re.search(rf"\b{term}", text, re.IGNORECASE)]
        sentences = [self._unexplained.pop(term) for term in used]
        return [*sentences, *self.new_in(*sentences)] if sentences else []
