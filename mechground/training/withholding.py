"""Drop every training window in which a word's ENV and LAN tokens meet."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mechground.corpus.tokens import word_token
from mechground.errors import MechgroundError
from mechground.progress import listing, log
from mechground.training.anchored import Tokens

_IRREGULAR = {
    "child": "children",
    "foot": "feet",
    "goose": "geese",
    "mouse": "mice",
    "ox": "oxen",
    "person": "people",
    "tooth": "teeth",
}


def word_forms(word: str) -> set[str]:
    """English plurals, possessives, -ed and -ing, and diminutives such as `doggie`.

    It errs towards too many: a form that is no word never occurs, and one that is another word
    only drops a few more windows.
    """
    roots = {word, word.removesuffix("s"), *(k for k, v in _IRREGULAR.items() if v == word)}
    roots |= (
        {word.removesuffix("es")} if word.endswith(("ses", "xes", "ches", "shes", "oes")) else set()
    )
    forms = set(roots)
    for root in filter(None, roots):
        stems = {root, root + root[-1], root.removesuffix("e")}
        forms |= {stem + ending for stem in stems for ending in ("ed", "ing", "y", "ie", "ies")}
        forms |= {root + "s", root + "es", _IRREGULAR.get(root, root)}
        for old, new in (
            ("y", "ies"),
            ("y", "ied"),
            ("y", "ie"),
            ("ie", "y"),
            ("f", "ves"),
            ("fe", "ves"),
            ("man", "men"),
        ):
            if root.endswith(old):
                forms.add(root.removesuffix(old) + new)
    return {form + mark for form in forms for mark in ("", "'s", "'")}


def keeps_apart(
    words: Sequence[str], vocabulary: list[str], windows: Tokens, captions: list[list[int]] | None
) -> NDArray[np.bool_]:
    """Which windows may stay. With pictures, the words of their `captions` count as ENV tokens."""
    ids, kept = {token: i for i, token in enumerate(vocabulary)}, np.ones(len(windows), bool)
    found = []
    for word in words:
        forms = sorted(word_forms(word))
        env, lan = (
            [ids[t] for f in forms if (t := word_token(f, s)) in ids] for s in ("ENV", "LAN")
        )
        if not env and not lan:
            raise MechgroundError(f"withhold: the corpus has no word {word!r}. Check its spelling.")
        spoken = np.flatnonzero(np.isin(windows, lan).any(axis=1))
        scenes = [windows[row] if captions is None else captions[row] for row in spoken]
        kept[
            [
                row
                for row, scene in zip(spoken, scenes, strict=True)
                if not set(env).isdisjoint(scene)
            ]
        ] = False
        found += sorted({vocabulary[i].rpartition(":")[0] for i in env + lan})
    if not kept.any():
        raise MechgroundError("withhold leaves no training window. Withhold fewer words.")
    log.info(
        "withholding %s of %s windows, for %s",
        f"{(~kept).sum():,}",
        f"{len(kept):,}",
        listing(found, 200),
    )
    return kept
