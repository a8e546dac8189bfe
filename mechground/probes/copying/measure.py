"""Copying, as a contrast on random tokens. The second run through them stops short:

    match      a b c d e f g h i j k l  a b c d e f g h → i
    mismatch   a b c d e f g h X j k l  a b c d e f g h → i

Its gain is how far the model copies, and a head's effect on it is its `copying` score.
"""

import numpy as np
import pandas as pd

from mechground.core.errors import NotApplicable
from mechground.models.engine.examples import Example
from mechground.models.engine.induction import induction_scores
from mechground.models.subject import Subject
from mechground.models.tokenising import tokenise
from mechground.probes.copying.view import COPIERS_ON_WORDS, LEADERS_ON_RANDOM
from mechground.probes.probe import Controls, Sample
from mechground.probes.shared.controls import leading
from mechground.probes.shared.experiment import against_controls, zeroed, zeroed_and_patched
from mechground.probes.shared.ranking import effects_of, head_sample, require_room
from mechground.probes.shared.scoring import DEFAULTS, head_axes, tidy
from mechground.stimuli import Stimuli
from mechground.stimuli.contrasts import Contrast, Frame

_TOKENS, _REPEATED = 12, 8
_MOST_SEQUENCES = 1000  # for --full, which lifts the budget of prompts without limit


def random_contrasts(subject: Subject, stimuli: Stimuli, settings: Sample) -> list[Contrast]:
    """Draw the random sequences. Each counts as a word of its own in the estimates."""
    tokenizer = subject.tokenizer
    special = {*tokenizer.all_special_ids, *tokenizer.added_tokens_decoder}
    ordinary = np.setdiff1d(np.arange(min(len(tokenizer), subject.size.tokens)), list(special))
    opening = tokenise(tokenizer, "", bos=stimuli.bos).prompt
    if len(ordinary) <= _TOKENS or len(opening) + _TOKENS + _REPEATED > (
        subject.size.max_tokens or np.inf
    ):
        raise NotApplicable("the model has too few tokens, or takes too few, for a repeat")
    rng, ground, contrasts = np.random.default_rng(settings.seed), len(opening) + _REPEATED, []
    for index in range(min(settings.prompts, _MOST_SEQUENCES)):
        *tokens, foil = rng.choice(ordinary, _TOKENS + 1, replace=False).tolist()
        prompt = (*opening, *tokens, *tokens[:_REPEATED])
        other = (*prompt[:ground], foil, *prompt[ground + 1 :])
        match, mismatch = (Example(p, (prompt[ground],), (ground,)) for p in (prompt, other))
        frame, name = Frame(0, {foil: (other, (ground,))}.__getitem__), f"sequence {index}"
        contrasts.append(Contrast(index, name, name, 0, match, (mismatch,), None, frame, [foil]))
    return contrasts


def copy_scores(subject: Subject, stimuli: Stimuli, settings: Sample = DEFAULTS) -> pd.DataFrame:
    """Score each head on each random sequence. `induction` is a share of its attention, and
    `copying` and `patched` are as `effect` and `patched` in `head_effects`.
    """
    contrasts = random_contrasts(subject, stimuli, settings)
    bits, _, patched = effects_of(subject, contrasts, settings.seed)
    induction = induction_scores(subject, [contrast.match.prompt for contrast in contrasts])
    return tidy(contrasts, head_axes(subject), induction=induction, copying=bits, patched=patched)


def copying_against_gain(
    subject: Subject, stimuli: Stimuli, settings: Controls = DEFAULTS
) -> pd.DataFrame:
    """Test the leading heads on random tokens, and the best copying heads on the stimuli.

    So neither set is tested on prompts that chose it. The columns are those of `top_head_sets`.
    """
    words = head_sample(subject, stimuli, settings)
    require_room(subject)
    random = random_contrasts(subject, stimuli, settings)
    leaders, copiers = (
        leading(effects_of(subject, c, settings.seed).mean) for c in (words, random)
    )
    on_random = zeroed(subject, against_controls(subject, leaders, random, settings))
    on_words = zeroed_and_patched(subject, against_controls(subject, copiers, words, settings))
    parts = [on_words.assign(test=COPIERS_ON_WORDS), on_random.assign(test=LEADERS_ON_RANDOM)]
    return pd.concat(parts, ignore_index=True)
