"""What a model is tested on: words in contexts, or clean and corrupt pairs."""

from dataclasses import replace
from pathlib import Path
from typing import TypeAlias, cast

import pandas as pd

from mechground.core.errors import MechgroundError
from mechground.core.files import StrPath
from mechground.stimuli.base import Stimuli
from mechground.stimuli.contexts import Context
from mechground.stimuli.forms import text_chat  # noqa: F401 (`as_form` must know every form)
from mechground.stimuli.forms.pairs import Pairs
from mechground.stimuli.forms.prose import ProseStimuli
from mechground.stimuli.forms.tagged import TaggedStimuli
from mechground.stimuli.forms.text import TextStimuli
from mechground.stimuli.pairs import Pair, is_pairs_file, read_pairs
from mechground.stimuli.reference_frames import TAGGED_TESTS, reference_name

__all__ = ["Context", "Pair", "Pairs", "Stimuli", "load_any", "load_pairs", "load_stimuli"]

StimuliSource: TypeAlias = StrPath | pd.DataFrame | Stimuli


def _named_test(test: str, kind: str) -> TextStimuli:
    usual = load_stimuli("described" if kind == "prose" else "frames", kind=kind)
    return cast(TextStimuli, usual.named_test(test))


def load_stimuli(
    source: StrPath | pd.DataFrame = "frames", *, kind: str | None = None
) -> TextStimuli:
    """A built-in set, or a file or DataFrame with the columns word, environment and utterance.

    The columns referent, mismatch and condition are optional. `kind` is the kind of corpus, which
    decides the speakers, and for `frames` the frames and nouns. `Run.stimuli` passes its own, and
    for images also chooses the pictures. With `prose`, which is for pretrained models, a word may
    be several words. With no `kind`, each model gets the prompts that the command line gives it.
    """
    if not (test := reference_name(source)):
        return (ProseStimuli if kind == "prose" else TaggedStimuli).load(
            source, kind or "transcripts"
        )
    if kind or test not in TAGGED_TESTS:
        return _named_test(test, kind or "prose")
    tagged, prose = _named_test(test, "transcripts"), _named_test(test, "prose")
    rows = zip(tagged.contexts, prose.contexts, strict=True)
    return replace(tagged, contexts=tuple(replace(row, in_prose=twin) for row, twin in rows))


def load_pairs(path: StrPath, *, bos: bool = False, corrupt: str | None = None) -> Pairs:
    """Read a CSV with the columns clean, corrupt, answer and foil. `bos` prepends a BOS token.

    answer_id and foil_id take token ids instead of text, and answers and foils take sets with `|`
    between their members. The columns ground and condition are optional. `corrupt` names another
    column to take the corrupt prompts from.
    """
    pairs, notes = read_pairs(path := Path(path), corrupt)
    return Pairs(path.name, pairs=pairs, path=path, corrupt_column=corrupt, bos=bos, notes=notes)


def as_pairs(
    source: StrPath | Pairs,
    bos: bool = False,
    corrupt: str | None = None,
    condition: str | None = None,
) -> Pairs:
    """Take a file, or pairs that are already read, as the commands for pairs do."""
    if not isinstance(source, Pairs):
        source = load_pairs(source, bos=bos, corrupt=corrupt)
    elif bos or corrupt is not None:
        raise MechgroundError("These pairs are read already. Give bos and corrupt to load_pairs.")
    return source if condition is None else source.in_condition(condition)


def load_any(source: StimuliSource, kind: str) -> Stimuli:
    """Load words or pairs, whichever `source` holds, for a model of this kind."""
    if isinstance(source, Stimuli):
        return source.for_model(tagged=kind != "prose")
    if not isinstance(source, pd.DataFrame) and is_pairs_file(source):
        return load_pairs(source)
    return load_stimuli(source, kind=kind)
