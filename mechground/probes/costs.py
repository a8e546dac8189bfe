"""The one cost estimate: the arithmetic that probing a checkpoint takes, and so its time.

It needs only a model's config or recipe, so a download, a sweep and a study's dry run all announce
the same figure. Expect it to be wrong by up to a factor of two.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from statistics import median
from types import SimpleNamespace
from typing import Any, NamedTuple

from mechground.core.errors import MechgroundError
from mechground.models.architectures.registry import REGISTRY, VISION_LANGUAGE
from mechground.models.loading.files import CONFIG
from mechground.probes.probe import Table
from mechground.series.base import Series
from mechground.series.checkpoint import Checkpoint
from mechground.stimuli import Stimuli
from mechground.stimuli.reference_frames import TESTS

CORE_FLOPS = 6e10  # operations a second on one core, which fits the jobs in docs/performance.md
_PICTURE_PIXELS = 560  # along one side, where the encoder takes any size
_TILES = 10  # into which a processor typically splits a picture


class Dimensions(NamedTuple):
    """The sizes of a model that decide how much arithmetic it does."""

    architecture: str
    layers: int
    heads: int  # in each layer
    width: int
    vocabulary: int
    picture_tokens: int = 0
    encoder_flops: float = 0  # for one picture

    @property
    def block_weights(self) -> int:
        return 12 * self.layers * self.width**2

    @property
    def slowdown(self) -> float:
        return REGISTRY[self.architecture].slowdown if self.architecture in REGISTRY else 1


class Work(NamedTuple):
    """What a table's `passes` may read, beside its settings."""

    layers: int
    heads: int  # in the whole model
    contrasts: int
    distinct: int  # prompts, when each contrast meets every foil
    length: float  # of a prompt, in tokens
    conditions: int
    tests: int  # reference tests that the stimuli have
    boxed: int  # objects whose boxes are known
    text: bool  # whether there is held-out text
    edit: float  # the cost of an edited pass, where a plain pass costs 1
    decoding: float  # the cost of unembedding one position, in the same unit


def _from_config(checkpoint: Checkpoint) -> Dimensions:
    """The families name their sizes differently, and a size that cannot be found counts as 1."""
    from mechground.models.architectures.architecture import architecture_of
    from mechground.models.loading.load import causal_config

    # An adapter has no config of its own, so that of its base model is read.
    folder = checkpoint.path if (checkpoint.path / CONFIG).is_file() else checkpoint.files.folder
    config = causal_config(folder, checkpoint.label)
    text = config.get_text_config()
    layers, width = getattr(text, "num_hidden_layers", 1), getattr(text, "hidden_size", 1)
    heads = getattr(text, "num_attention_heads", 0) or getattr(text, "num_heads", 0)
    model = Dimensions(architecture_of(text)[0], layers, heads, width, text.vocab_size)
    if config.model_type not in VISION_LANGUAGE:
        return model
    vision = config.vision_config
    sizes = vars(config) | vars(vision)
    patches = (sizes.get("image_size", _PICTURE_PIXELS) // vision.patch_size) ** 2
    merged = patches // sizes.get("scale_factor", sizes.get("spatial_merge_size", 1)) ** 2
    depth = sizes.get("depth") or vision.num_hidden_layers
    return model._replace(
        picture_tokens=sizes.get("mm_tokens_per_image", merged),
        encoder_flops=24 * depth * sizes.get("embed_dim", vision.hidden_size) ** 2 * patches,
    )


def dimensions_of(series: Series) -> Dimensions:
    """Read the last config that is not damaged. A config is downloaded before its weights."""
    if series.is_loaded:
        subject = series.subject()
        return Dimensions(subject.architecture, *subject.size[:4])
    for checkpoint in series.checkpoints[:0:-1]:
        with suppress(MechgroundError):  # the sweep skips that checkpoint, and says why
            return _from_config(checkpoint)
    return _from_config(series.checkpoints[0])


def probing_flops(
    model: Dimensions,
    stimuli: Stimuli,
    tables: Iterable[Table],
    settings: Mapping[str, Any],
    has_text: bool,
) -> float:
    """Count the floating-point operations that `tables` take on one checkpoint."""
    rows, pictures = stimuli.indices(), stimuli.pictures
    tiles = 0 if pictures is None else _TILES if pictures.split else 1
    # There may be no tokenizer yet, so a word counts as a token. A pair shows both its prompts.
    words = median(len(" ".join(stimuli.shown(row).tokens).split()) for row in rows[:100])
    length = words / (1 if stimuli.contexts else 2) + tiles * model.picture_tokens
    unembedding = model.width * model.vocabulary
    weights_used = model.block_weights * length + unembedding  # by one prompt
    work = Work(
        layers=model.layers,
        heads=model.layers * model.heads,
        contrasts=len(rows),
        distinct=stimuli.distinct_prompts(),
        length=length,
        conditions=len(stimuli.conditions) or 1,
        tests=len(set(stimuli.reference_tests) & set(TESTS)),
        boxed=len(stimuli.boxed.contexts) if stimuli.boxed else 0,
        text=has_text,
        # On the fast path, an edited pass shares all that comes before its edit.
        edit=0.5 if model.architecture in REGISTRY else 1,
        decoding=unembedding / weights_used,
    )
    passes = 0.0
    for table in (table for table in tables if work.heads or not table.sites):
        budgets = {
            key: min(value, len(rows)) if key.endswith("prompts") else value
            for key, value in table.chosen(settings).items()
        }
        passes += table.passes(SimpleNamespace(**budgets | work._asdict()))
    encoded = len(pictures.names) + 2 * work.boxed if pictures else 0  # each box is blanked twice
    return 2 * weights_used * passes * model.slowdown + encoded * tiles * model.encoder_flops


def probing_seconds(
    series: Series, stimuli: Stimuli, tables: Iterable[Table], settings: Mapping[str, Any]
) -> float:
    """Estimate the time that one core needs for `tables` on one checkpoint of `series`."""
    has_text = series.text is not None or bool(series.manifest)
    return probing_flops(dimensions_of(series), stimuli, tables, settings, has_text) / CORE_FLOPS


def in_words(seconds: float) -> str:
    if seconds < 90:
        return "a minute or so"
    if seconds < 7200:
        return f"about {seconds / 60:.0f} minutes"
    return f"about {seconds / 3600:,.0f} hours"
