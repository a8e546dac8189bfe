"""The one ranking of heads, by their signed effect, and the sets that are chosen from it."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from mechground.core.errors import NotApplicable
from mechground.core.head_names import Head
from mechground.models.engine.examples import Example
from mechground.models.engine.scoring import Bits
from mechground.models.engine.signed import signed_effects
from mechground.models.subject import Subject
from mechground.probes.probe import Controls, EachHead, Sample
from mechground.probes.shared.controls import Choice, in_first_half, with_controls
from mechground.probes.shared.leaders import LEADING, SIZES
from mechground.probes.shared.scoring import contrasts_of
from mechground.stimuli import Stimuli
from mechground.stimuli.contrasts import Contrast, sample

Test = tuple[Contrast, Choice]


def head_sample(subject: Subject, stimuli: Stimuli, settings: Sample) -> list[Contrast]:
    subject.require("head")
    return sample(contrasts_of(subject, stimuli, settings), settings.prompts, settings.seed)


def effects_of(subject: Subject, contrasts: Sequence[Contrast]) -> Bits:
    """As (contrast, layer, head). In a sweep, all probes share one backward pass for each pair."""
    known: dict[tuple[Example, Example], Bits] = subject.remembered("signed effects", dict)
    pairs = [[(c.match, mismatch) for mismatch in c.aligned or c.mismatches] for c in contrasts]
    new = list(dict.fromkeys(pair for of_one in pairs for pair in of_one if pair not in known))
    known.update(zip(new, signed_effects(subject, new), strict=True))
    return np.stack([np.mean([known[pair] for pair in of_one], axis=0) for of_one in pairs])


def over_words(values: Bits, contrasts: Sequence[Contrast]) -> Bits:
    """The mean in which each word counts once, as it does in every estimate."""
    flat = pd.DataFrame(values.reshape(len(values), -1))
    by_word = flat.groupby(np.array([contrast.word for contrast in contrasts])).mean()
    return by_word.mean().to_numpy().reshape(values.shape[1:])


def in_order(scores: Bits) -> list[Head]:
    """Every head of (layer, head) `scores`, the highest first."""
    order = (-scores).argsort(axis=None, kind="stable")
    return [divmod(int(place), scores.shape[1]) for place in order]


def mean_effects(subject: Subject, stimuli: Stimuli, settings: Sample) -> Bits:
    """By layer and head, over all sampled words."""
    contrasts = head_sample(subject, stimuli, settings)
    return over_words(effects_of(subject, contrasts), contrasts)


def leading_heads(subject: Subject, stimuli: Stimuli, settings: Sample) -> list[Head]:
    """The first few of the ranking."""
    return in_order(mean_effects(subject, stimuli, settings))[:LEADING]


def tried_heads(subject: Subject, stimuli: Stimuli, settings: EachHead) -> list[Head]:
    """Those to try one at a time: all, or the ones with the largest effect of either sign."""
    if settings.tried_heads >= subject.n_layers * subject.n_heads:
        return [
            (layer, head) for layer in range(subject.n_layers) for head in range(subject.n_heads)
        ]
    return sorted(
        in_order(np.abs(mean_effects(subject, stimuli, settings)))[: settings.tried_heads]
    )


def top_set(scores: Bits, k: int) -> list[Head]:
    """The k highest. It takes at most half of any layer, which leaves room for a control."""
    rank_in_layer = (-scores).argsort(axis=1, kind="stable").argsort(axis=1)
    return [head for head in in_order(scores) if rank_in_layer[head] < scores.shape[1] // 2][:k]


def set_sizes(subject: Subject) -> list[int]:
    """A set of more than the leading heads may hold a quarter of the model's at most."""
    room, every = subject.n_layers * (subject.n_heads // 2), subject.n_layers * subject.n_heads
    if not (sizes := [k for k in SIZES if k <= (room if k <= LEADING else min(room, every // 4))]):
        raise NotApplicable("head sets need two heads in a layer")
    return sizes


def leading_size(subject: Subject) -> int:
    return max(k for k in set_sizes(subject) if k <= LEADING)


def against_controls(
    subject: Subject, heads: Sequence[Head], contrasts: Sequence[Contrast], settings: Controls
) -> list[Test]:
    mask = np.zeros((subject.n_layers, subject.n_heads), bool)
    for head in heads:
        mask[head] = True
    return [(contrast, with_controls(mask, contrast, settings)) for contrast in contrasts]


def chosen_on_other_words(
    subject: Subject,
    contrasts: Sequence[Contrast],
    settings: Controls,
    choose: Callable[[Bits], Sequence[Head]],
) -> list[Test]:
    """Each contrast gets the heads that `choose` takes from the other half's mean effects."""
    first = in_first_half(contrasts, settings.seed)
    if not first.any():
        raise NotApplicable("heads are chosen on other words, and there is only one")
    effects, tests = effects_of(subject, contrasts), []
    for choosing in (first, ~first):
        others, tested = (
            [contrasts[n] for n in np.flatnonzero(h).tolist()] for h in (choosing, ~choosing)
        )
        heads = choose(over_words(effects[choosing], others))
        tests += against_controls(subject, heads, tested, settings)
    return sorted(tests, key=lambda test: test[0].index)


def leading_set(subject: Subject, stimuli: Stimuli, settings: Controls) -> list[Test]:
    """The set whose content is asked about, on each sampled contrast."""
    contrasts, k = head_sample(subject, stimuli, settings), leading_size(subject)
    return chosen_on_other_words(subject, contrasts, settings, lambda effects: top_set(effects, k))
