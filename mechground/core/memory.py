"""A process-wide setting, for the command line and for a study's own workers only."""

import ctypes
import os
import platform
import sys
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """glibc returns each large tensor to the kernel; faulting it in again slows every step."""
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 512 * 2**20)
        # Larger tensors are still returned, so torch is asked to fault them in as huge pages.
        if Path("/sys/kernel/mm/transparent_hugepage").is_dir():
            os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
