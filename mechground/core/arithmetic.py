"""The one place that chooses precision and kernels, for scoring, gradients, encoders and training.

A result must not depend on what the calling program has set in torch, and the caller gets its
settings back afterwards. torch is imported late, because a cached report only needs
`describe_arithmetic` and never loads it.
"""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

# In a narrower model the products are too small to pay for passing each operation through Python.
_LEAST_WIDTH = 256
_LEAST_TOKENS = 256  # Without oneDNN less is gained, so the job must be this large as well.
_LEAST_BFLOAT16_WIDTH = 64


@cache
def cpu_kernels() -> str:
    """Name the library for large float32 products: oneDNN on AMD with AVX-512, and else torch's.

    The choice follows the processor, since a timing could differ between two runs on one machine.
    """
    try:
        with Path("/proc/cpuinfo").open(encoding="ascii", errors="replace") as file:
            facts = set(file.read(8192).split())
    except OSError:
        return "torch"
    return "onednn" if {"AuthenticAMD", "avx512f"} <= facts else "torch"


def describe_arithmetic(dtype: str = "float32") -> dict[str, str]:
    """The choice for a model that is scored in `dtype`, as the record of a report stores it."""
    return {"block_products": dtype, "everything_else": "float32", "cpu_kernels": cpu_kernels()}


@contextmanager
def _ieee_float32() -> Iterator[None]:
    """Stop torch from rounding float32 to TF32 or bfloat16, as cuDNN does even by default."""
    import torch

    backends: Any = torch.backends
    cudnn = [backends.cudnn.conv, backends.cudnn.rnn]
    operations = [backends.cuda.matmul, *cudnn]
    operations += [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
    before = [operation.fp32_precision for operation in operations]
    for operation in operations:
        operation.fp32_precision = "ieee"
    # torch keeps this older setting apart, and raises an error when the two disagree.
    matmul_precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(matmul_precision)
        for operation, precision in zip(operations, before, strict=True):
            operation.fp32_precision = "none"  # A value that was inherited stays inherited.
            is_cudnns_default = precision == "tf32" and operation in cudnn
            if operation.fp32_precision != precision or is_cudnns_default:
                operation.fp32_precision = precision


# torch's settings belong to the whole process. The first thread to need them changes them, and the
# last one to finish restores them.
_lock, _settings, _users = threading.Lock(), ExitStack(), 0


@contextmanager
def full_precision() -> Iterator[None]:
    """Compute in true float32, whatever TF32 or autocast settings the caller has."""
    import torch

    global _users
    with _lock:
        if not _users:
            _settings.enter_context(_ieee_float32())
        _users += 1
    try:
        with ExitStack() as stack:
            for device_type in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
                stack.enter_context(torch.autocast(device_type, enabled=False))
            yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _settings.close()


def fast_products(
    device: Any, width: int = _LEAST_WIDTH, tokens: int = _LEAST_TOKENS
) -> AbstractContextManager[None]:
    """Use the quickest kernels in this thread. Leave the sizes out if the products are large."""
    from mechground.core.cpu_kernels import quicker_kernels

    is_large = width >= _LEAST_WIDTH and (cpu_kernels() == "onednn" or tokens >= _LEAST_TOKENS)
    return quicker_kernels(cpu_kernels()) if device.type == "cpu" and is_large else nullcontext()


def scoring_products(dtype: str, vocabulary: int) -> AbstractContextManager[Any]:
    """Compute the products with the blocks' weights in `dtype`. All else stays in float32.

    The unembedding, which has `vocabulary` rows, is left out, because GPT-2's logits lie near
    −100, where bfloat16 moves in steps of a half.
    """
    if dtype == "float32":
        return nullcontext()
    import torch

    class InBfloat16(torch.overrides.TorchFunctionMode):
        def __torch_function__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            is_block = func is torch.nn.functional.linear and len(args[1]) != vocabulary
            if is_block or func is torch.addmm:  # GPT-2's Conv1D uses addmm.
                rounded = [x if x is None else x.bfloat16() for x in args]
                return func(*rounded, **kwargs or {}).float()
            return func(*args, **kwargs or {})

    return InBfloat16()


def has_native_bfloat16(device: Any) -> bool:
    """Whether the device has instructions for bfloat16. Emulating them is slower than float32."""
    import torch

    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    features = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def trains_faster_in_bfloat16(device: Any, is_transformer: bool, width: int) -> bool:
    """On a CPU that is so on AMD for all but tiny models, and for Transformers with Intel's AMX."""
    import torch

    if device.type != "cpu":
        return has_native_bfloat16(device)
    if cpu_kernels() == "onednn":
        return width >= _LEAST_BFLOAT16_WIDTH and has_native_bfloat16(device)
    return is_transformer and bool(torch.cpu.get_capabilities().get("amx_bf16"))


class TrainingArithmetic(NamedTuple):
    """A run records both fields and resumes with them, since each changes its weights' bits.

    With oneDNN's kernels, a bfloat16 run has its attention and Muon's products in bfloat16 too.
    """

    precision: str
    cpu_kernels: str

    @property
    def is_bfloat16_throughout(self) -> bool:
        return self == ("bfloat16", "onednn")

    def step(self, device: Any, width: int) -> AbstractContextManager[None]:
        """Choose the kernels of a whole step, whose many rows pay for them at half the width."""
        return fast_products(device, 2 * width) if self == ("float32", "onednn") else nullcontext()

    @contextmanager
    def forward(self, device: Any, has_dropout: bool) -> Iterator[None]:
        """Choose the precision and the kernels of a forward pass."""
        import torch

        from mechground.core.cpu_kernels import CpuKernels

        bfloat16 = self.precision == "bfloat16"
        attention = torch.bfloat16 if self.is_bfloat16_throughout else torch.float32
        is_needed = device.type == "cpu" and (bfloat16 or has_dropout)
        kernels = CpuKernels(attention) if is_needed else nullcontext()
        with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16), kernels:
            yield
