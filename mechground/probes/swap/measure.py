"""Patch the leading heads from one scene into another, and see whose word is likelier."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mechground.core.errors import NotApplicable
from mechground.models.engine.examples import Example
from mechground.models.engine.scoring import Bits
from mechground.models.subject import Subject
from mechground.probes.probe import Controls
from mechground.probes.shared.experiment import experiment, set_table
from mechground.probes.shared.ranking import held_out_sets
from mechground.probes.shared.scoring import DEFAULTS, Side, contrasts_of
from mechground.stimuli import Stimuli
from mechground.stimuli.contrasts import Contrast, shuffled
from mechground.vision.boxes import grid_of


def _other_scene(contrast: Contrast, every: Sequence[Contrast], seed: int) -> Example | None:
    """Find another scene that lines up with the match, and give it with its own word.

    A mismatching picture calls for no known word, so another word's picture stands in for it.
    """
    if contrast.cells is None:
        has_one = contrast.rival and contrast.aligned and not contrast.sets
        return Example(contrast.aligned[0].prompt, contrast.rival) if has_one else None
    grid, match = grid_of(np.asarray(contrast.cells)), contrast.match
    for other in shuffled(every, seed, contrast.index):
        if (
            other.frame.number == contrast.frame.number
            and other.word != contrast.word
            and other.match.prompt != match.prompt
            and len(other.match.prompt) == len(match.prompt)
            and grid_of(np.asarray(other.cells)) == grid
        ):
            return other.match
    return None


def _first_wins(bits: Bits) -> Bits:
    return (np.sign(bits[:, 1] - bits[:, 0]) + 1) / 2


def swap_heads(subject: Subject, stimuli: Stimuli, settings: Controls = DEFAULTS) -> pd.DataFrame:
    """Measure whether `word` beats another scene's own word, after that scene. A tie counts half.

    For `swapped`, the leading heads are patched in from the word's match. They were `chosen` on
    other words and contexts. `control_swapped` patches other heads, and `unpatched` none.
    """
    every = contrasts_of(subject, stimuli, settings)
    tests = held_out_sets(subject, stimuli, settings)
    scenes = {
        test.contrast.index: _other_scene(test.contrast, every, settings.seed) for test in tests
    }
    if not (tests := [test for test in tests if scenes[test.contrast.index]]):
        raise NotApplicable("no prompt has another scene of its length whose word is known")

    def both_words(contrast: Contrast) -> list[Side]:
        scene, match = scenes[contrast.index], contrast.match
        assert scene is not None
        return [[(scene._replace(target=match.target), match)], [(scene, match)]]

    wins = experiment(subject, tests, both_words, _first_wins)
    return set_table(tests).assign(
        unpatched=wins.intact, swapped=wins.chosen, control_swapped=wins.control
    )
