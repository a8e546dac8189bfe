"""Which device to run on, and in which precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psutil
import torch

from mechground.core.errors import MechgroundError
from mechground.core.validation import check_device


def choose_device(name: str = "auto") -> torch.device:
    """`auto` is CUDA or else the CPU, never Apple's MPS, which has given wrong logits silently."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    check_device(name)
    device = torch.device(name)
    missing_cuda = device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()
    if missing_cuda or (device.type == "mps" and not torch.backends.mps.is_available()):
        raise MechgroundError(f"This machine has no device {name!r}. Use --device cpu.")
    return device


def has_native_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    features = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(features.get("avx512_bf16") or features.get("amx_bf16"))


@contextmanager
def full_precision() -> Iterator[None]:
    """By default cuDNN rounds float32 to TF32's ten bits in convolutions and recurrences. Scores of
    Mamba-2, the LSTM and every image encoder would then depend on the device.
    """
    cudnn: Any = torch.backends.cudnn
    before = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"
    try:
        yield
    finally:
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = before


def free_bytes(device: torch.device) -> int:
    """On CUDA, with what torch has reserved and does not use."""
    if device.type != "cuda":
        return psutil.virtual_memory().available
    idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + idle


def describe_device(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type
