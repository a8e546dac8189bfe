"""The one ranking of heads, and the sets that are chosen from it.

A head's effect is the bits that it restores when it alone is patched from the match into the
mismatch. In a large model only a shortlist is patched, and the other heads keep an estimate.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mechground.core.errors import NotApplicable
from mechground.core.head_names import Head
from mechground.models.engine.scoring import Bits
from mechground.models.engine.signed import Pair, estimated_effects
from mechground.models.subject import Subject
from mechground.probes.probe import Controls, EachHead, Sample
from mechground.probes.shared.controls import (
    GRADIENT_PROMPTS,
    LEADING,
    MOST_OPPOSING,
    MOST_PATCHED,
    SHORTLIST,
    SetTest,
    in_order,
    leading,
    top_set,
)
from mechground.probes.shared.experiment import against_controls, held_out
from mechground.probes.shared.passes import expect
from mechground.probes.shared.scoring import Case, Ending, contrasts_of, mean_bits
from mechground.stimuli import Stimuli
from mechground.stimuli.contrasts import Contrast, sample

_EXPECTED_WORDS = 256  # so that cached passes stay small


class Effects(NamedTuple):
    bits: Bits  # contrast, layer, head; NaN where a head was neither patched nor estimated
    mean: Bits  # layer, head
    patched: NDArray[np.bool_]  # layer, head


def head_sample(subject: Subject, stimuli: Stimuli, settings: Sample) -> list[Contrast]:
    """Sample the contrasts on which heads are ranked and tested."""
    subject.require("head")
    every = contrasts_of(subject, stimuli, settings)
    contrasts = sample(every, settings.prompts, settings.seed)
    words = list(dict.fromkeys(contrast.match.target[:1] for contrast in every))[:_EXPECTED_WORDS]
    for contrast in contrasts:
        for example in (contrast.match, *contrast.mismatches):
            expect(subject, example.prompt, [example.target])
        if contrast.aligned:  # On this mismatch, `swap` reads the rival and `content` every word.
            expect(subject, contrast.aligned[0].prompt, [contrast.rival, *words])
    return contrasts


def over_words(values: Bits, contrasts: Sequence[Contrast]) -> Bits:
    """Average over contrasts so that each word counts once, as it does in every estimate."""
    counts = Counter(contrast.word for contrast in contrasts)
    return np.average(values, axis=0, weights=[1 / counts[c.word] for c in contrasts])


def _pairs(contrast: Contrast) -> tuple[Pair, ...]:
    """Pair the match with the mismatches that line up, or if none does, with each one's ending."""
    if contrast.aligned:
        return tuple(Pair(contrast.match, mismatch) for mismatch in contrast.aligned)
    pairs = []
    for mismatch in contrast.mismatches:
        backwards = zip(contrast.match.prompt[::-1], mismatch.prompt[::-1], strict=False)
        shared = list(takewhile(lambda tokens: tokens[0] == tokens[1], backwards))
        pairs.append(Pair(contrast.match, mismatch, max(1, len(shared))))
    return tuple(pairs)


def _estimated(subject: Subject, contrasts: Sequence[Contrast]) -> Bits:
    cache: dict[Pair, Bits] = subject.cached("estimated effects", dict)
    pairs = list(map(_pairs, contrasts))
    new = list(dict.fromkeys(pair for group in pairs for pair in group if pair not in cache))
    cache.update(zip(new, estimated_effects(subject, new), strict=True))
    return np.stack([np.mean([cache[pair] for pair in group], axis=0) for group in pairs])


def _patched(subject: Subject, contrasts: Sequence[Contrast], heads: Sequence[Head]) -> Bits:
    """Give the real effects by contrast and head. They are cached even if their passes are not."""
    cache: dict[tuple[Pair, ...], dict[Head, float]] = subject.cached("patched effects", dict)
    keys, cases = list(map(_pairs, contrasts)), {}
    for pairs in keys:
        if new := [(head,) for head in heads if head not in cache.setdefault(pairs, {})]:
            side = [(mismatch, Ending(m.prompt, n) if n else m) for m, mismatch, n in pairs]
            cases[pairs] = Case([(), *new], [side])
    for pairs, bits in zip(cases, mean_bits(subject, "head", cases.values()), strict=True):
        for (head,), patched in zip(cases[pairs].sets[1:], bits[1:, 0], strict=True):
            cache[pairs][head] = bits[0, 0] - patched
    return np.array([[cache[pairs][head] for head in heads] for pairs in keys])


def effects_of(
    subject: Subject, contrasts: Sequence[Contrast], seed: int, estimated: int = GRADIENT_PROMPTS
) -> Effects:
    """Rank the heads on these contrasts alone. A shortlist is `estimated` on so many of them."""
    shape = subject.n_layers, subject.n_heads
    bits, mean = np.full((len(contrasts), *shape), np.nan), np.zeros(shape)
    patched, wanted = np.zeros(shape, bool), in_order(mean)
    if mean.size > MOST_PATCHED:
        # A contrast draws the same lot in every fold, so the folds share their gradients.
        lots = [np.random.default_rng([seed, contrast.index, 3]).random() for contrast in contrasts]
        rows = np.argsort(lots)[:estimated].tolist()
        bits[rows] = _estimated(subject, few := [contrasts[row] for row in rows])
        mean = over_words(bits[rows], few)
        wanted = in_order(np.abs(mean))[:SHORTLIST]
    while heads := [head for head in dict.fromkeys(wanted) if not patched[head]]:
        layers, numbers = np.transpose(heads)
        bits[:, layers, numbers] = found = _patched(subject, contrasts, heads)
        mean[layers, numbers], patched[layers, numbers] = over_words(found, contrasts), True
        # No head may lead or oppose by its estimate alone, so any that now would is patched too.
        wanted = [*in_order(mean)[:LEADING], *leading(mean), *top_set(-mean, MOST_OPPOSING)]
    return Effects(bits, mean, patched)


def mean_effects(subject: Subject, stimuli: Stimuli, settings: Sample) -> Bits:
    """Give the mean effects over all the sampled prompts, by layer and head."""
    return effects_of(subject, head_sample(subject, stimuli, settings), settings.seed).mean


def leading_heads(subject: Subject, stimuli: Stimuli, settings: Sample) -> list[Head]:
    """Give the heads that lead over all the sampled prompts, with the highest first."""
    return leading(mean_effects(subject, stimuli, settings))


def tried_heads(subject: Subject, stimuli: Stimuli, settings: EachHead) -> list[Head]:
    """Give the heads to try one at a time: all, or those with the largest effect of either sign."""
    sizes = np.zeros((subject.n_layers, subject.n_heads))
    if settings.tried_heads < sizes.size:
        sizes = np.abs(mean_effects(subject, stimuli, settings))
    return sorted(in_order(sizes)[: settings.tried_heads])


def require_room(subject: Subject) -> None:
    if subject.n_heads < 2:
        raise NotApplicable("head sets need two heads in a layer")


def held_out_sets(
    subject: Subject,
    stimuli: Stimuli,
    settings: Controls,
    choose: Callable[[Bits], Sequence[Head]] = leading,
) -> list[SetTest]:
    """Give each sampled contrast the heads that `choose` picks by the opposite fold's effects."""
    contrasts, subject = head_sample(subject, stimuli, settings), subject.with_cache()
    require_room(subject)

    def for_fold(choosing: list[Contrast], tested: list[Contrast]) -> list[SetTest]:
        effects = effects_of(subject, choosing, settings.seed, GRADIENT_PROMPTS // 4)
        return against_controls(subject, choose(effects.mean), tested, settings)

    if not (tests := held_out(contrasts, settings.seed, for_fold)):
        raise NotApplicable("heads are chosen on other words and contexts, and there are too few")
    return tests
