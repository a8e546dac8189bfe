"""The whole pipeline on a synthetic corpus."""

import tempfile
from pathlib import Path

from mechground.core.files import StrPath
from mechground.core.outputs import require_safe_output
from mechground.core.progress import log
from mechground.core.validation import check_device
from mechground.corpus.playroom import write_playroom
from mechground.corpus.preparing import prepare
from mechground.corpus.shapes import write_shapes
from mechground.pipeline.reporting import make_report
from mechground.report.rendering import Report
from mechground.series import layout
from mechground.training.start import train


def demo(out: StrPath | None = None, *, images: bool = False, device: str = "auto") -> Report:
    """Generate a synthetic corpus, train a small GPT-2 on it, and report on it.

    The corpus is playroom transcripts or, with `images`, drawn scenes with known boxes.
    """
    folder = Path(out or ("runs/demo-images" if images else "runs/demo"))
    check_device(device)
    require_safe_output(folder, "run")
    require_safe_output(folder / layout.REPORT, "report")
    with tempfile.TemporaryDirectory(prefix="mechground-", ignore_cleanup_errors=True) as scratch:
        corpus, data = Path(scratch, "corpus"), Path(scratch, "data")
        log.info("generating a synthetic corpus")
        if images:
            write_shapes(corpus)
            prepare(corpus / "captions.json", data, images=corpus / "images", encoder="pixels")
        else:
            write_playroom(corpus)
            prepare(corpus, data)
        run = train(data, folder, recipe="demo", device=device)
        return make_report(
            run, annotations=corpus / "instances.json" if images else None, device=device
        )
