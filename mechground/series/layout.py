"""Where things are in a run folder. docs/formats.md describes each file."""

from importlib import metadata
from pathlib import Path

from mechground.models.loading import files

FORMAT = 1

MANIFEST = "run.json"
CHECKPOINTS = "checkpoints"
TRAINING_RECORD = "training.json"  # inside each checkpoint
WEIGHTS = files.WEIGHTS  # likewise
PROJECTOR = files.PROJECTOR  # likewise, if pictures need one
DISCARDED = "discarded.json"  # likewise, in place of the weights
COUNTS = "counts.parquet"
COUNT_GAINS = "count_gains.parquet"
HELD_OUT = "held_out.npy"
STIMULI = "stimuli.json"
SEARCH = "search.json"
RESUME = "resume.safetensors"
LOCK = ".train.lock"
RESULTS = "results"
STORE = "cache"  # inside RESULTS
REPORT = "report"
TENSORBOARD = "tensorboard"

STUDY_MANIFEST = "study.json"  # a study keeps each run in runs/NAME

# A study's table always starts with these columns. Any that a newer probe needs come after them.
STUDY_COLUMNS = (
    *("corpus", "arch", "recipe", "control", "variant", "seed", "step", "probe", "measure"),
    *("layer", "head", "lens", "role", "selection", "mode", "site", "direction", "region"),
    *("distance", "word", "value"),
)
STUDY_INTEGERS = ("step", "layer", "head", "distance")


def checkpoint_folder(run: Path, step: int) -> Path:
    return run / CHECKPOINTS / f"step_{step:06}"


def study_page_from(report: Path) -> str:
    """The address of a study's page from the report of one of its runs; empty for any other."""
    folders = report.resolve().parents
    is_in_study = len(folders) > 2 and (folders[2] / STUDY_MANIFEST).is_file()
    return "../../../index.html" if is_in_study else ""


def library_versions() -> dict[str, str]:
    names = ("mechground", "torch", "transformers", "transformer-lens", "numpy")
    return {name: metadata.version(name) for name in names}
