"""Copy the leading heads' output at the last position between a picture and a description.

The receiving prompt is a mismatch. It gets the heads' output once from the other medium's match and
once from that medium's mismatch, and `moved` is the difference in the word's surprisal. So what
any such patch does, whatever it shows, cancels.
"""

import numpy as np
import pandas as pd

from mechground.core.errors import NotApplicable
from mechground.models.engine.examples import Example
from mechground.models.engine.scoring import Bits
from mechground.models.subject import Subject
from mechground.probes.probe import Controls
from mechground.probes.shared.experiment import experiment, set_table
from mechground.probes.shared.ranking import held_out_sets
from mechground.probes.shared.scoring import DEFAULTS, Case, Ending, Side, mean_bits
from mechground.probes.transfer.view import DIRECTIONS
from mechground.stimuli import Stimuli
from mechground.stimuli.contrasts import Contrast


def transfer_heads(
    subject: Subject, stimuli: Stimuli, settings: Controls = DEFAULTS
) -> pd.DataFrame:
    """Measure the bits `moved` by the leading heads, and by `control` heads of their layers.

    `gain` is the giving medium's own. The heads were `chosen` on other words' pictures.
    """
    tests = held_out_sets(subject, stimuli, settings)
    described = stimuli.described(subject, [test.contrast for test in tests], settings.seed)
    if not (tests := [test for test in tests if test.contrast.index in described]):
        raise NotApplicable("fewer than two of the words have a description")

    def givers(contrast: Contrast) -> list[Example]:
        """Give the matching and the mismatching picture, and then the two descriptions."""
        prompts = contrast.match.prompt, contrast.mismatches[0].prompt, *described[contrast.index]
        return [Example(prompt, contrast.match.target) for prompt in prompts]

    def across_media(contrast: Contrast) -> list[Side]:
        _, picture, _, text = sources = givers(contrast)
        receivers = zip((text, text, picture, picture), sources, strict=True)
        return [[(receiver, Ending(source.prompt, 1))] for receiver, source in receivers]

    def by_direction(bits: Bits) -> Bits:
        return bits[:, 1::2] - bits[:, ::2]

    moved = experiment(subject, tests, across_media, by_direction)
    alone = (Case([()], [[(giver, None)] for giver in givers(test.contrast)]) for test in tests)
    gain = by_direction(np.concatenate(mean_bits(subject, "head", alone)))
    table = set_table(tests).drop(columns="k")
    return table.merge(pd.DataFrame({"direction": DIRECTIONS}), how="cross").assign(
        gain=gain.ravel(), moved=moved.chosen.ravel(), control=moved.control.ravel()
    )
