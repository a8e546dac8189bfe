"""Contrasts as the pairs of prompts, with right and wrong tokens, on which a graph is run."""

from collections.abc import Iterator, Sequence

from mechground.core.errors import MechgroundError
from mechground.models.engine.edges import Trial
from mechground.models.engine.examples import chain_rule
from mechground.stimuli.contrasts import Contrast


def _trials(item: int, contrast: Contrast, metric: str) -> Iterator[Trial]:
    clean, corrupt = contrast.match.prompt, contrast.aligned[0].prompt
    target, rival = contrast.match.target, contrast.rival
    if contrast.sets or metric == "kl" or max(len(target), len(rival)) == 1:
        yield Trial(item, clean, corrupt, *(contrast.sets or (target, rival)))
        return
    if metric == "prob_diff":
        raise MechgroundError(
            f"The metric prob_diff needs answers of one token, and {contrast.word!r} or its foil "
            "has several. Use logit_diff or kl."
        )
    for prefix, (sides, tokens) in chain_rule((target, rival)).items():
        right, wrong = ([t for s, t in zip(sides, tokens, strict=True) if s == n] for n in (0, 1))
        yield Trial(item, clean + prefix, corrupt + prefix, right, wrong)


def trials_of(contrasts: Sequence[Contrast], metric: str) -> list[Trial]:
    """Each match against its first mismatch of equal length, numbered by place in `contrasts`.

    With several tokens in an answer, the logit difference is between summed log-probabilities.
    """
    return [trial for n, contrast in enumerate(contrasts) for trial in _trials(n, contrast, metric)]
