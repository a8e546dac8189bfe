"""The table of words, with each one's learning curve and prompts."""

from itertools import pairwise
from pathlib import Path
from typing import Any

from mechground.corpus.tokens import word_token
from mechground.probes.gain.estimates import by_word, has_counts
from mechground.report.analysis import Analysis
from mechground.report.view import Topic, View, Widget
from mechground.stimuli import Pairs

_PROMPTS_PER_WORD = 20


def _prompt(a: Analysis, item: int) -> dict[str, Any]:
    """The prompt in pieces, and which of them are the referent."""
    if isinstance(a.stimuli, Pairs):
        pair = a.stimuli.pairs[item]
        return {"tokens": [pair.clean, "/", pair.corrupt], "marked": []}
    context = a.contexts[item]
    if a.form == "prose" and (prose := context.prose):
        cuts = [0, *(end for place in prose.places for end in place), None]
        text = f"{prose.environment} {prose.utterance}"
        pieces = [text[start:end] for start, end in pairwise(cuts)]
        return {"tokens": pieces, "marked": list(range(1, len(pieces), 2))}
    if a.form == "chat" and (prose := context.prose) and (pictures := a.stimuli.pictures):
        picture = pictures.names[context.image or 0]
        return {"tokens": [picture, prose.environment, prose.utterance], "marked": [0]}
    tokens = context.prompt()
    places = [n for n, token in enumerate(tokens) if token == word_token(context.word, "ENV")]
    return {"tokens": tokens, "marked": [0] if a.form == "pictures" else places[-1:]}


def _data(a: Analysis, room_bytes: float) -> list[dict[str, Any]]:
    """Curves hold one value for each of the run's steps."""
    table = a.tables["gain"]
    gains = table.pivot(index="item", columns="step", values="gain").reindex(columns=a.steps)
    gains, items = gains.round(4), table.groupby("word")["item"].unique()
    words = []
    for word, rows in by_word(a).groupby("word", sort=False):
        curves = rows.set_index("step").reindex(a.steps)
        words.append(
            {"word": word, "promptCount": len(items[word])}
            | {name: rows.iloc[0].get(name) for name in ("category", "cooccurrence")}
            | {name: curves[name].round(5) for name in ("gain", "match", "mismatch")}
            | {
                "prompts": [
                    _prompt(a, item) | {"gain": gains.loc[item]}
                    for item in items[word][:_PROMPTS_PER_WORD]
                ]
            }
        )
    return words


def _guide(a: Analysis) -> str:
    if len(a.steps) == 1:
        return "Sort by any column; pick a word for its prompts. ★ marks the referent."
    shared = " “Shared windows” counts the pieces of training text that hold both it and the word."
    return (
        "Values are at the chosen checkpoint. Sort by any column; pick a word for its learning "
        "curve and its prompts. ★ marks the referent."
    ) + shared * has_counts(a)


VIEW = View(
    "gain",
    topic=Topic("words", "Which words?", 90),
    guide=_guide,
    widget=Widget(Path(__file__).with_suffix(""), _data),
)
