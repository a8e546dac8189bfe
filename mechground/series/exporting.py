"""Hand a checkpoint to tools that cannot open a Hugging Face folder."""

from pathlib import Path

from mechground.core.errors import unknown
from mechground.core.files import StrPath
from mechground.core.outputs import require_safe_output
from mechground.series.run import open_folder

FORMATS = ("hooked-transformer",)


def export(checkpoint: StrPath, out: StrPath, *, format: str = FORMATS[0]) -> Path:
    """Write a GPT-2 checkpoint, or a run's last, as `HookedTransformer` config and weights."""
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    chosen = open_folder(checkpoint).checkpoint()
    require_safe_output(out, "export", [checkpoint, chosen.path, chosen.files.tokenizer])
    from mechground.models.loading.export import write_hooked_transformer

    write_hooked_transformer(chosen.files, Path(out))
    return Path(out)
