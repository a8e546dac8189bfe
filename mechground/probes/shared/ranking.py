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
from mechground.probes.shared.controls import SetTest, in_first_half, in_order, leading
from mechground.probes.shared.experiment import against_controls
from mechground.probes.shared.passes import expect
from mechground.probes.shared.scoring import contrasts_of
from mechground.stimuli import Stimuli
from mechground.stimuli.contrasts import Contrast, sample

_EXPECTED_WORDS = 256  # so that cached passes stay small


def head_sample(subject: Subject, stimuli: Stimuli, settings: Sample) -> list[Contrast]:
    """Sample the contrasts on which heads are ranked and tested."""
    subject.require("head")
    every = contrasts_of(subject, stimuli, settings)
    contrasts = sample(every, settings.prompts, settings.seed)
    words = list(dict.fromkeys(contrast.match.target[0] for contrast in every))[:_EXPECTED_WORDS]
    for contrast in contrasts:
        for example in (contrast.match, *contrast.mismatches):
            expect(subject, example.prompt, example.target[:1])
        for mismatch in contrast.aligned[
            :1
        ]:  # `swap` reads the rival here, and `content` each word
            expect(subject, mismatch.prompt, [*contrast.rival[:1], *words])
    return contrasts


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


def mean_effects(subject: Subject, stimuli: Stimuli, settings: Sample) -> Bits:
    """By layer and head, over all sampled words."""
    contrasts = head_sample(subject, stimuli, settings)
    return over_words(effects_of(subject, contrasts), contrasts)


def leading_heads(subject: Subject, stimuli: Stimuli, settings: Sample) -> list[Head]:
    """Give the heads that lead over all the sampled prompts, with the highest first."""
    return leading(mean_effects(subject, stimuli, settings))


def tried_heads(subject: Subject, stimuli: Stimuli, settings: EachHead) -> list[Head]:
    """Those to try one at a time: all, or the ones with the largest effect of either sign."""
    if settings.tried_heads >= subject.n_layers * subject.n_heads:
        return [
            (layer, head) for layer in range(subject.n_layers) for head in range(subject.n_heads)
        ]
    return sorted(
        in_order(np.abs(mean_effects(subject, stimuli, settings)))[: settings.tried_heads]
    )


def require_room(subject: Subject) -> None:
    if subject.n_heads < 2:
        raise NotApplicable("head sets need two heads in a layer")


def chosen_on_other_words(
    subject: Subject,
    contrasts: Sequence[Contrast],
    settings: Controls,
    choose: Callable[[Bits], Sequence[Head]],
) -> list[SetTest]:
    """Each contrast gets the heads that `choose` takes from the other half's mean effects."""
    require_room(subject)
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


def leading_set(subject: Subject, stimuli: Stimuli, settings: Controls) -> list[SetTest]:
    """The set whose content is asked about, on each sampled contrast."""
    return chosen_on_other_words(
        subject, head_sample(subject, stimuli, settings), settings, leading
    )
