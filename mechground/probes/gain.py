"""Grounding information gain, equation 1 of Wu et al."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mechground.errors import NotApplicable
from mechground.models.subject import Subject
from mechground.probes.items import DEFAULTS, Item, all_items, labels, swapped, token_ids, word_ids
from mechground.runs.settings import ProbeSettings
from mechground.stimuli import Pairs, Stimuli

_RESERVED = ("step", "seed")


def require_words(stimuli: Stimuli | Pairs) -> Stimuli:
    if isinstance(stimuli, Pairs):
        raise NotApplicable("this probe needs words in ENV and LAN contexts, not pairs")
    return stimuli


def _under_every_ground(
    subject: Subject, items: Sequence[Item], grounds: Sequence[int]
) -> Iterator[tuple[Item, NDArray[np.float64]]]:
    """Each item's surprisal under each ground. Items that share a context share its passes."""
    by_context = defaultdict(list)
    for item in items:
        by_context[item.context].append(item)
    for members in by_context.values():
        first = members[0]
        prompts = [swapped(first.prompt, first.prompt[first.ground], env) for env in grounds]
        answers = np.tile([item.answer for item in members], (len(prompts), 1))
        yield from zip(members, subject.surprisal_bits(prompts, answers).T, strict=True)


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

    `near_gain` uses only the foils of v's category, and `no_env` drops the ENV segment.
    """
    stimuli = require_words(stimuli)
    items = all_items(subject, stimuli, settings.model_copy(update={"foils": 1}))
    ids = word_ids(subject, stimuli)
    words = np.array(list(ids))
    category_of = {
        c.word: c.extra["category"].lower() for c in stimuli.contexts if c.extra.get("category")
    }
    categories = np.array([category_of.get(word, "") for word in ids])
    no_env = _without_environment(subject, stimuli, items)
    rows = []
    for item, bits in _under_every_ground(subject, items, [env for env, _ in ids.values()]):
        foils = words != item.word
        near = foils & (categories == category_of.get(item.word))
        match, mismatch = bits[~foils].item(), bits[foils].mean()
        row = labels(item) | {
            "match": match,
            "mismatch": mismatch,
            "no_env": no_env[item.index],
            "gain": mismatch - match,
            "near_gain": bits[near].mean() - match if near.any() else np.nan,
        }
        for name, cell in stimuli.contexts[item.index].extra.items():
            row[f"stimulus_{name}" if name in row or name in _RESERVED else name] = cell
        rows.append(row)
    return pd.DataFrame(rows).sort_values("item", ignore_index=True)
