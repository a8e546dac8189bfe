"""What a model is tested on: words in contexts, or clean and corrupt pairs."""

from typing import TypeAlias, cast

import pandas as pd

from mechground.core.files import StrPath
from mechground.stimuli.base import Stimuli
from mechground.stimuli.contexts import Context
from mechground.stimuli.forms.pairs import Pairs
from mechground.stimuli.forms.prose import ProseStimuli
from mechground.stimuli.forms.tagged import TaggedStimuli
from mechground.stimuli.forms.text import TextStimuli
from mechground.stimuli.pairs import Pair, is_pairs_file
from mechground.stimuli.reference_frames import reference_name

__all__ = ["Context", "Pair", "Pairs", "Stimuli", "load_any", "load_pairs", "load_stimuli"]

StimuliSource: TypeAlias = StrPath | pd.DataFrame | Stimuli


def load_stimuli(
    source: StrPath | pd.DataFrame = "frames", *, kind: str = "transcripts"
) -> TextStimuli:
    """A built-in set, or a file or DataFrame with the columns word, environment and utterance.

    The columns referent, mismatch and condition are optional. `kind` is the kind of corpus, which
    decides the speakers, and for `frames` the frames and nouns. `Run.stimuli` passes its own, and
    for images also chooses the pictures. With `prose`, which is for pretrained models, a word may
    be several words.
    """
    form = ProseStimuli if kind == "prose" else TaggedStimuli
    if test := reference_name(source):
        usual = form.load("described" if kind == "prose" else "frames", kind)
        return cast(TextStimuli, usual.named_test(test))
    return form.load(source, kind)


def load_pairs(path: StrPath, *, bos: bool = False, corrupt: str | None = None) -> Pairs:
    """Read a CSV with the columns clean, corrupt, answer and foil. `bos` prepends a BOS token.

    answer_id and foil_id take token ids instead of text, and answers and foils take sets with `|`
    between their members. The columns ground and condition are optional. `corrupt` names another
    column to take the corrupt prompts from.
    """
    return Pairs.load(path, bos, corrupt)


def as_pairs(source: StrPath | Pairs) -> Pairs:
    return source if isinstance(source, Pairs) else load_pairs(source)


def load_any(source: StimuliSource, kind: str) -> Stimuli:
    """Words or pairs, whichever `source` holds, for a model of this kind."""
    if isinstance(source, Stimuli):
        return source.for_model(tagged=kind != "prose")
    if not isinstance(source, pd.DataFrame) and is_pairs_file(source):
        return load_pairs(source)
    return load_stimuli(source, kind=kind)
