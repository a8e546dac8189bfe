"""The one ranking of heads, by their signed effect, and the sets that are chosen from it."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from mechground.core.errors import NotApplicable
from mechground.core.head_names import Head
from mechground.models.engine.examples import Example
from mechground.models.engine.scoring import Bits
from mechground.models.engine.signed import signed_effects
from mechground.models.subject import Subject
from mechground.probes.probe import Controls, EachHead, Sample
from mechground.probes.shared.controls import SetTest, in_order, leading
from mechground.probes.shared.experiment import against_controls, held_out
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
    """Average over contrasts so that each word counts once, as it does in every estimate."""
    counts = Counter(contrast.word for contrast in contrasts)
    return np.average(values, axis=0, weights=[1 / counts[c.word] for c in contrasts])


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


def held_out_sets(
    subject: Subject,
    contrasts: Sequence[Contrast],
    settings: Controls,
    choose: Callable[[Bits], Sequence[Head]],
) -> list[SetTest]:
    """Give each contrast the heads that `choose` picks by the effects in the opposite fold."""
    require_room(subject)
    effects = dict(zip(contrasts, effects_of(subject, contrasts), strict=True))

    def for_fold(choosing: list[Contrast], tested: list[Contrast]) -> list[SetTest]:
        heads = choose(over_words(np.stack([effects[c] for c in choosing]), choosing))
        return against_controls(subject, heads, tested, settings)

    if not (tests := held_out(contrasts, settings.seed, for_fold)):
        raise NotApplicable("heads are chosen on other words and contexts, and there are too few")
    return tests


def leading_set(subject: Subject, stimuli: Stimuli, settings: Controls) -> list[SetTest]:
    """The set whose content is asked about, on each sampled contrast."""
    return held_out_sets(subject, head_sample(subject, stimuli, settings), settings, leading)
