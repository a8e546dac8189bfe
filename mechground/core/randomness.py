"""Keeping our use of the global random generators from changing the caller's results."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch


@contextmanager
def keeping_random_state(device: torch.device) -> Iterator[None]:
    """Restore the generators of Python, NumPy and torch (on the CPU and `device`) afterwards."""
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type), ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        yield
