"""Process-wide settings. Only the command line may change these; the library never does."""

import ctypes
import io
import logging
import os
import platform
import sys
import warnings

from mechground.errors import ProbeWarning

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


def _keep_freed_memory() -> None:
    """glibc returns each large tensor to the kernel; faulting it in again slows every step."""
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 512 * 2**20)


def prepare_process() -> None:
    log = logging.getLogger("mechground")
    log.handlers = [_AboveProgressBars()]
    log.setLevel(logging.INFO)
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
    _keep_freed_memory()
