"""Gain as neutral talk comes between the ground and the word."""

from itertools import cycle, islice

import numpy as np
import pandas as pd

from mechground.core.errors import NotApplicable
from mechground.corpus.tokens import word_token
from mechground.models.subject import Prompt, Subject
from mechground.probes.gain.measure import require_words
from mechground.probes.intervene import Edit, intervene
from mechground.probes.items import DEFAULTS, all_items, note, sample, tidy, token_ids
from mechground.series.settings import ProbeSettings
from mechground.stimuli import Pairs, Stimuli

# Model-written, from very common words and no noun. Each turn is five tokens with its speaker.
_NEUTRAL_TALK = {
    "<CHI>": (
        ("<MOT>", "what do you think"),
        ("<CHI>", "oh i don't know"),
        ("<MOT>", "well that's all right"),
        ("<CHI>", "yeah i think so"),
        ("<MOT>", "oh okay you know"),
        ("<CHI>", "no i don't know"),
        ("<MOT>", "well all right then"),
        ("<CHI>", "oh yeah that's right"),
    ),
    "<Q>": (
        ("<Q>", "is it in color"),
        ("<A>", "yes i think so"),
        ("<Q>", "can you see more"),
        ("<A>", "no i can't tell"),
    ),
    "<CAP>": (("<CAP>", "this is very nice"), ("<CAP>", "it is all there")),
}


def neutral_talk(length: int, speaker: str = "<CHI>") -> list[str]:
    """Talk that fits a corpus in which the utterance is `speaker`'s."""
    alone = tuple((speaker, words) for _, words in _NEUTRAL_TALK["<CHI>"])
    tokens = [
        token
        for name, words in _NEUTRAL_TALK.get(speaker, alone)
        for token in (name, *(word_token(word, "LAN") for word in words.split()))
    ]
    return list(islice(cycle(tokens), length))


def gain_by_distance(
    subject: Subject, stimuli: Stimuli | Pairs, settings: ProbeSettings = DEFAULTS
) -> pd.DataFrame:
    """Gain in bits with `distance` tokens of talk put between the ENV segment and the utterance."""
    stimuli = require_words(stimuli)
    items = sample(all_items(subject, stimuli, settings), settings.prompts, settings.seed)
    room = (subject.max_tokens or np.inf) - max(len(item.prompt) for item in items)
    distances = sorted({distance for distance in settings.distances if distance <= room})
    if not distances:
        raise NotApplicable(f"no distance fits in the model's {subject.max_tokens} tokens")
    if too_far := sorted(set(settings.distances) - set(distances)):
        note(f"Distances {too_far} do not fit in the model's {subject.max_tokens} tokens.")
    talk = neutral_talk(distances[-1], stimuli.contexts[0].speech()[0])
    if unknown := sorted(set(talk) - set(subject.vocabulary)):
        note(f"The neutral talk has words that are read as <unk>: {', '.join(unknown)}.")
    filler = token_ids(subject, talk)

    def stretched(prompt: Prompt, index: int, distance: int) -> Prompt:
        cut = -len(stimuli.contexts[index].speech())
        return prompt[:cut] + filler[:distance] + prompt[cut:]

    edits = [
        Edit(stretched(prompt, item.index, distance), (item.answer,))
        for item in items
        for distance in distances
        for prompt in item.conditions
    ]
    bits = intervene(subject, "resid", edits).reshape(len(items), len(distances), -1)
    match, mismatch = bits[..., 0], bits[..., 1:].mean(-1)
    return tidy(
        items, {"distance": distances}, match=match, mismatch=mismatch, gain=mismatch - match
    )
