"""Process-wide settings. Only the command line may change these; the library never does."""

import gc
import io
import logging
import os
import sys
import warnings

from mechground.core.errors import ProbeWarning
from mechground.core.memory import keep_freed_memory


class _AboveProgressBars(logging.Handler):
    """A warning is printed once, though both a file's reader and its report may give it."""

    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        message = record.getMessage()
        if record.levelno < logging.WARNING:
            tqdm.write(message, file=sys.stderr)
        elif message not in self._warned:
            self._warned.add(message)
            tqdm.write(f"warning: {message}", file=sys.stderr)


def prepare_process() -> None:
    log = logging.getLogger("mechground")
    log.handlers = [_AboveProgressBars()]
    follows = os.environ.get("RANK", "0") != "0" and "LOCAL_RANK" in os.environ  # under a launcher
    log.setLevel(logging.ERROR if follows else logging.INFO)
    if follows:
        sys.stdout = io.StringIO()  # the leader prints the result
    log.propagate = False
    show_as_usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *where: object) -> None:
        if category is ProbeWarning:
            log.warning("%s", message)
        else:
            show_as_usual(message, category, *where)  # type: ignore[arg-type]

    warnings.showwarning = show  # type: ignore[assignment]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console that is not UTF-8
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # Threads that spin while they wait take the core from their partner on a busy machine.
    # Both libraries read these as they load.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    gc.set_threshold(100_000, 20, 100)  # the usual 700 makes importing torch a sixth slower
    keep_freed_memory()
