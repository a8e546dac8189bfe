"""When, where and through which heads a language model learns to ground its words.

The names below and those of `mechground.probes` are the public API; docs/api.md describes them.
"""

from typing import TYPE_CHECKING

from mechground.errors import MechgroundError, NotApplicable, ProbeWarning
from mechground.lazy import lazy_names

if TYPE_CHECKING:
    from mechground import probes
    from mechground.corpus.preparing import prepare
    from mechground.corpus.showing import show
    from mechground.models.load import load_subject
    from mechground.models.subject import Subject
    from mechground.notebook import head_view
    from mechground.pipeline.demo import demo
    from mechground.pipeline.game import play_game
    from mechground.pipeline.reporting import make_report
    from mechground.probes.pair_patching import patch
    from mechground.runs.exporting import export
    from mechground.runs.run import Run, open_run
    from mechground.runs.settings import ProbeSettings
    from mechground.stats.similarity import rsa, topsim
    from mechground.stimuli import Stimuli, load_pairs, load_stimuli
    from mechground.study.running import estimate_study, run_study
    from mechground.training.start import train

__version__ = "0.1.0"
__all__ = [
    "MechgroundError",
    "NotApplicable",
    "ProbeSettings",
    "ProbeWarning",
    "Run",
    "Stimuli",
    "Subject",
    "demo",
    "estimate_study",
    "export",
    "head_view",
    "load_pairs",
    "load_stimuli",
    "load_subject",
    "make_report",
    "open_run",
    "patch",
    "play_game",
    "prepare",
    "probes",
    "rsa",
    "run_study",
    "show",
    "topsim",
    "train",
]
__getattr__, __dir__ = lazy_names(
    __name__,
    {
        "ProbeSettings": "runs.settings",
        "Run": "runs.run",
        "Stimuli": "stimuli",
        "Subject": "models.subject",
        "demo": "pipeline.demo",
        "estimate_study": "study.running",
        "export": "runs.exporting",
        "head_view": "notebook",
        "load_pairs": "stimuli",
        "load_stimuli": "stimuli",
        "load_subject": "models.load",
        "make_report": "pipeline.reporting",
        "open_run": "runs.run",
        "patch": "probes.pair_patching",
        "play_game": "pipeline.game",
        "prepare": "corpus.preparing",
        "probes": "probes",
        "rsa": "stats.similarity",
        "run_study": "study.running",
        "show": "corpus.showing",
        "topsim": "stats.similarity",
        "train": "training.start",
    },
)
