"""What a model is tested on: words in contexts, or clean and corrupt pairs."""

from mechground.stimuli.contexts import Context, Stimuli
from mechground.stimuli.loading import load_stimuli
from mechground.stimuli.pairs import Pair, Pairs, is_pairs_file, load_pairs

AnyStimuli = Stimuli | Pairs

__all__ = [
    "AnyStimuli",
    "Context",
    "Pair",
    "Pairs",
    "Stimuli",
    "is_pairs_file",
    "load_pairs",
    "load_stimuli",
]
