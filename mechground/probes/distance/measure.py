"""Gain as neutral talk comes between the ground and the word."""

from itertools import cycle, islice

import numpy as np
import pandas as pd

from mechground.core.errors import NotApplicable, note
from mechground.corpus.tokens import word_token
from mechground.models.examples import Example
from mechground.models.subject import Subject
from mechground.probes.distance import Settings
from mechground.probes.scoring import DEFAULTS, Case, contrasts_of, mean_bits, tagged_stimuli, tidy
from mechground.stimuli import AnyStimuli
from mechground.stimuli.contrasts import Contrast, sample
from mechground.stimuli.renderers.tagged import token_ids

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
    subject: Subject, stimuli: AnyStimuli, settings: Settings = DEFAULTS
) -> pd.DataFrame:
    """Gain in bits with `distance` tokens of talk put between the ENV segment and the utterance."""
    speaker = tagged_stimuli(subject, stimuli).contexts[0].speech()[0]
    contrasts = sample(contrasts_of(subject, stimuli, settings), settings.prompts, settings.seed)
    room = (subject.max_tokens or np.inf) - max(len(c.match.prompt) for c in contrasts)
    distances = sorted({distance for distance in settings.distances if distance <= room})
    if not distances:
        raise NotApplicable(f"no distance fits in the model's {subject.max_tokens} tokens")
    if too_far := sorted(set(settings.distances) - set(distances)):
        note(f"Distances {too_far} do not fit in the model's {subject.max_tokens} tokens.")
    talk = neutral_talk(distances[-1], speaker)
    if unknown := sorted(set(talk) - set(subject.vocabulary)):
        note(f"The neutral talk has words that are read as <unk>: {', '.join(unknown)}.")
    filler = token_ids(subject, talk)

    def case(contrast: Contrast, distance: int) -> Case:
        cut = -len(contrast.frame.bare)
        match, *mismatches = (
            (Example(prompt[:cut] + filler[:distance] + prompt[cut:], target), None)
            for prompt, target, _ in (contrast.match, *contrast.mismatches)
        )
        return Case([()], [[match], mismatches])

    bits = mean_bits(subject, "resid", (case(c, d) for c in contrasts for d in distances))
    match, mismatch = np.reshape(bits, (len(contrasts), len(distances), 2)).transpose(2, 0, 1)
    return tidy(
        contrasts, {"distance": distances}, match=match, mismatch=mismatch, gain=mismatch - match
    )
