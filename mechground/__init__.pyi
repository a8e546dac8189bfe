from . import probes as probes
from .core.errors import MechgroundError as MechgroundError
from .core.errors import NotApplicable as NotApplicable
from .core.errors import ProbeWarning as ProbeWarning
from .corpus.preparing import prepare as prepare
from .corpus.showing import show as show
from .models.load import load_subject as load_subject
from .models.subject import Subject as Subject
from .pipeline.demo import demo as demo
from .pipeline.game import play_game as play_game
from .pipeline.notebook import head_view as head_view
from .pipeline.reporting import make_report as make_report
from .probes.patching.pairs import patch as patch
from .series.exporting import export as export
from .series.run import Run as Run
from .series.run import open_run as open_run
from .series.settings import ProbeSettings as ProbeSettings
from .stats.estimation import estimate as estimate
from .stats.similarity import rsa as rsa
from .stats.similarity import topsim as topsim
from .stimuli import Stimuli as Stimuli
from .stimuli import load_pairs as load_pairs
from .stimuli import load_stimuli as load_stimuli
from .study.running import estimate_study as estimate_study
from .study.running import run_study as run_study
from .training.start import train as train

__version__: str
