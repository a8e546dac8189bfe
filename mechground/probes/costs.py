"""The one cost estimate: the arithmetic that probing a checkpoint takes, and so its time.

It needs only a model's config or recipe, so a download, a sweep and a study's dry run all announce
the same figure. How far an edit reaches depends on the layers of the heads that are found, so it
can be wrong by a factor of about 1.5.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from statistics import median
from types import SimpleNamespace
from typing import Any, NamedTuple

from mechground.core.arithmetic import cpu_kernels
from mechground.core.errors import MechgroundError
from mechground.models.architectures.registry import REGISTRY, VISION_LANGUAGE
from mechground.models.loading.files import CONFIG
from mechground.probes.probe import Table
from mechground.series.base import Series
from mechground.series.checkpoint import Checkpoint
from mechground.stimuli import Stimuli
from mechground.stimuli.reference_frames import TESTS

CORE_FLOPS = 8e10  # operations a second on one core with torch's kernels, over a whole report
_ONEDNN_SPEEDUP, _ONEDNN_WIDTH = 1.8, 256  # oneDNN is not used for a narrower model.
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
    mlp_weights: int = 0  # that a token meets in one layer; 0 stands for GPT-2's 8 · width²

    @property
    def block_weights(self) -> int:
        return self.layers * (4 * self.width**2 + (self.mlp_weights or 8 * self.width**2))

    @property
    def speedup(self) -> float:
        is_onednn = cpu_kernels() == "onednn" and self.width >= _ONEDNN_WIDTH
        return _ONEDNN_SPEEDUP if is_onednn else 1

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
    after_ground: float  # tokens
    conditions: int
    tests: int  # reference tests that the stimuli have
    boxed: int  # objects whose boxes are known
    text: bool  # whether there is held-out text
    edit: float  # the cost of an edited pass, where a plain pass costs 1
    last_edit: float  # the same, if only the last position is edited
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
    inner = getattr(text, "moe_intermediate_size", 0) or getattr(text, "intermediate_size", 0)
    matrices = 3 if hasattr(text, "rms_norm_eps") else 2  # Such families have a gated MLP.
    matrices *= getattr(text, "num_experts_per_tok", 1) or 1
    mlp = matrices * width * inner if isinstance(inner, int) else 0
    model = Dimensions(
        architecture_of(text)[0], layers, heads, width, text.vocab_size, mlp_weights=mlp
    )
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


def _words(stimuli: Stimuli, row: int) -> tuple[float, float]:
    """Count a prompt's words, and those after its ground. There may be no tokenizer yet."""
    pieces, marked, _ = stimuli.shown(row)
    counts = [len(piece.split()) / (1 if stimuli.contexts else 2) for piece in pieces]  # of a pair
    return sum(counts), sum(counts[marked[-1] + 1 :]) if marked else sum(counts) / 2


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
    words, after_ground = map(median, zip(*(_words(stimuli, n) for n in rows[:100]), strict=True))
    length = words + tiles * model.picture_tokens
    unembedding = model.width * model.vocabulary
    # On the fast path, only a prompt's last position needs most of the last layer.
    is_fast = model.architecture in REGISTRY
    weights_used = model.block_weights * length * (1 - 0.75 * is_fast / model.layers) + unembedding
    decoding = unembedding / weights_used
    work = Work(
        layers=model.layers,
        heads=model.layers * model.heads,
        contrasts=len(rows),
        distinct=stimuli.distinct_prompts(),
        length=length,
        after_ground=after_ground,
        conditions=len(stimuli.conditions) or 1,
        tests=len(set(stimuli.reference_tests) & set(TESTS)),
        boxed=len(stimuli.boxed.contexts) if stimuli.boxed else 0,
        text=has_text,
        # On the fast path, an edited pass shares all that comes before its edit.
        edit=0.4 if is_fast else 1,
        last_edit=0.4 / length + decoding if is_fast else 1,
        decoding=decoding,
    )
    # A budget, however far it is lifted, takes no more prompts, foils or controls than there are.
    others = len({context.word for context in stimuli.contexts}) - 1
    foils = [len(c.foil_images) or (1 if c.mismatch else others) for c in stimuli.contexts]
    most = {"prompts": len(rows), "foils": max([1, *foils]), "draws": (model.heads - 1) ** 2}
    # Gain is the first table to show every picture, and each box is blanked twice.
    encoding = {"gain": len(pictures.names), "blanking": 2 * work.boxed} if pictures else {}
    passes, encoded = 0.0, 0
    for table in (table for table in tables if work.heads or not table.sites):
        budgets = {
            key: min(value, most[unit]) if (unit := key.split("_")[-1]) in most else value
            for key, value in table.chosen(settings).items()
        }
        passes += table.passes(SimpleNamespace(**budgets | work._asdict()))
        encoded += encoding.get(table.name, 0)
    return 2 * weights_used * passes * model.slowdown + encoded * tiles * model.encoder_flops


def probing_seconds(
    series: Series, stimuli: Stimuli, tables: Iterable[Table], settings: Mapping[str, Any]
) -> float:
    """Estimate the time that one core needs for `tables` on one checkpoint of `series`."""
    model, has_text = dimensions_of(series), series.text is not None or bool(series.manifest)
    return probing_flops(model, stimuli, tables, settings, has_text) / CORE_FLOPS / model.speedup


def in_words(seconds: float) -> str:
    if seconds < 90:
        return "a minute or so"
    if seconds < 7200:
        return f"about {seconds / 60:.0f} minutes"
    return f"about {seconds / 3600:,.0f} hours"
