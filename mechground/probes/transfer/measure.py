"""Copy the leading heads' output at the last position between a picture and a description.

The receiving prompt is a mismatch. It gets the heads' output once from the other medium's match and
once from that medium's mismatch, and `moved` is the difference in the word's surprisal. So what
any such patch does, whatever it shows, cancels.
"""

import numpy as np
import pandas as pd

from mechground.core.errors import NotApplicable
from mechground.models.engine.changes import Change, Changed, Unit, changed_surprisal
from mechground.models.engine.examples import Prompt
from mechground.models.engine.scoring import Units, score_examples
from mechground.models.subject import Subject
from mechground.probes.probe import Controls
from mechground.probes.shared.ranking import leading_set
from mechground.probes.shared.scoring import DEFAULTS
from mechground.probes.transfer.view import DIRECTIONS
from mechground.stimuli import Stimuli


def _patched(prompt: Prompt, heads: Units, source: Prompt) -> Changed:
    units = tuple(Unit("head", *head) for head in heads)
    return Changed(prompt, (Change(units, (-1,), source=source),))


def transfer_heads(
    subject: Subject, stimuli: Stimuli, settings: Controls = DEFAULTS
) -> pd.DataFrame:
    """In bits: `moved` by the leading heads, `control` by others of their layers, and the `gain`
    that the giving medium has on its own. The heads were `chosen` on other words' pictures.
    """
    tests = leading_set(subject, stimuli, settings)
    described = stimuli.described(subject, [contrast for contrast, _ in tests], settings.seed)
    if not (tests := [(c, choice) for c, choice in tests if c.index in described]):
        raise NotApplicable("fewer than two of the words have a description")
    rows, changed, targets, plain = [], [], [], []
    for contrast, choice in tests:
        pictures = contrast.match.prompt, contrast.mismatches[0].prompt
        media, target = (pictures, described[contrast.index]), contrast.match.target
        for direction, (giving, receiving) in zip(DIRECTIONS, (media, media[::-1]), strict=True):
            facts = {"direction": direction, "chosen": choice.describe()["chosen"]}
            rows.append(contrast.table_labels() | facts)
            plain += [(prompt, target) for prompt in giving]
            for heads in choice.sets[1:]:
                changed += [_patched(receiving[1], heads, source) for source in giving]
                targets += [(target,)] * 2
    moved = np.diff(changed_surprisal(subject, changed, targets).reshape(len(rows), -1, 2))[..., 0]
    gain = np.diff(score_examples(subject, plain).reshape(-1, 2))[:, 0]
    return pd.DataFrame(rows).assign(gain=gain, moved=moved[:, 0], control=moved[:, 1:].mean(1))
