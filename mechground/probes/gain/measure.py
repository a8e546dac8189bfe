"""Grounding information gain, equation 1 of Wu et al."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from mechground.core.errors import NotApplicable
from mechground.models.subject import Subject
from mechground.probes.items import DEFAULTS, Item, all_items, labels, swapped, token_ids, word_ids
from mechground.series.settings import ProbeSettings
from mechground.stimuli import Pairs, Stimuli
from mechground.stimuli.contexts import Pictures

_RESERVED = ("step", "seed")

Scored = tuple[Item, float, float, float]  # match, mismatch, and mismatch within the category


def require_words(stimuli: Stimuli | Pairs) -> Stimuli:
    if isinstance(stimuli, Pairs):
        raise NotApplicable("this probe needs words in ENV and LAN contexts, not pairs")
    return stimuli


def against_words(subject: Subject, stimuli: Stimuli, items: Sequence[Item]) -> Iterator[Scored]:
    """Items that share a context share its forward passes, one for each ground."""
    ids = word_ids(subject, stimuli)
    category_of = {c.word: c.extra["category"] for c in stimuli.contexts if c.extra.get("category")}
    words, categories = np.array(list(ids)), np.array([category_of.get(word, "") for word in ids])
    by_context = defaultdict(list)
    for item in items:
        by_context[item.context].append(item)
    for members in by_context.values():
        first = members[0]
        prompts = [
            swapped(first.prompt, first.prompt[first.ground], env) for _, env in ids.values()
        ]
        answers = np.tile([item.answer for item in members], (len(prompts), 1))
        for item, bits in zip(members, subject.surprisal_bits(prompts, answers).T, strict=True):
            foils = words != item.word
            near = foils & (categories == category_of.get(item.word))
            yield (
                item,
                bits[~foils].item(),
                bits[foils].mean(),
                bits[near].mean() if near.any() else np.nan,
            )


def _against_pictures(
    subject: Subject, stimuli: Stimuli, pictures: Pictures, items: Sequence[Item]
) -> Iterator[Scored]:
    """Items that share an utterance share its forward passes, one for each picture."""
    patches = [subject.encode_picture(features) for features in pictures.features]
    by_speech = defaultdict(list)
    for item in items:
        by_speech[item.prompt[item.span :]].append(item)
    for speech, members in by_speech.items():
        contexts = [stimuli.contexts[item.index] for item in members]
        shown = sorted({n for c in contexts for n in (c.image or 0, *c.foil_images)})
        answers = np.tile([item.answer for item in members], (len(shown), 1))
        bits = np.full((len(patches), len(members)), np.nan)
        bits[shown] = subject.surprisal_bits([patches[n] + speech for n in shown], answers)
        for item, context, own in zip(members, contexts, bits.T, strict=True):
            yield item, own[context.image or 0], own[list(context.foil_images)].mean(), np.nan


def _without_environment(
    subject: Subject, stimuli: Stimuli, items: Sequence[Item]
) -> dict[int, float]:
    by_speech = defaultdict(list)
    for item in items:
        by_speech[token_ids(subject, stimuli.contexts[item.index].speech())].append(item)
    widest = max(map(len, by_speech.values()))
    answers = [np.resize([item.answer for item in group], widest) for group in by_speech.values()]
    bits = subject.surprisal_bits(list(by_speech), answers)
    return {
        item.index: row[column]
        for group, row in zip(by_speech.values(), bits, strict=True)
        for column, item in enumerate(group)
    }


def grounding_gain(
    subject: Subject, stimuli: Stimuli | Pairs, settings: ProbeSettings = DEFAULTS
) -> pd.DataFrame:
    """For word v in context c, in bits, with every other word u as a foil:

        gain = mean over u of s(v:<LAN> | c, u:<ENV>)  −  s(v:<LAN> | c, v:<ENV>)

    `near_gain` uses only the foils of v's category, and `no_env` drops the ENV segment. With
    pictures, the ground is a picture and the foils are all of the context's other pictures.
    """
    stimuli = require_words(stimuli)
    items = all_items(subject, stimuli, ProbeSettings(foils=1, seed=settings.seed))
    no_env = _without_environment(subject, stimuli, items)
    pictures, rows = stimuli.pictures, []
    scored = (
        _against_pictures(subject, stimuli, pictures, items)
        if pictures
        else against_words(subject, stimuli, items)
    )
    for item, match, mismatch, near_mismatch in scored:
        row = labels(item) | {
            "match": match,
            "mismatch": mismatch,
            "no_env": no_env[item.index],
            "gain": mismatch - match,
            "near_gain": near_mismatch - match,
        }
        for name, cell in stimuli.contexts[item.index].extra.items():
            row[f"stimulus_{name}" if name in row or name in _RESERVED else name] = cell
        rows.append(row)
    return pd.DataFrame(rows).sort_values("item", ignore_index=True)
