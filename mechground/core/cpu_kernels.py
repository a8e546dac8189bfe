"""Quicker ways to do what torch does slowly on a CPU. `arithmetic` decides where they are used.

torch gives float32 products to MKL, which runs at half the rate of an AMD core with AVX-512.
oneDNN, which torch also ships, runs at the full rate. No weight is packed ahead of time: that would
gain under a tenth, and a packed copy would double the memory and could outlive an edit. On other
processors MKL keeps the products, and only the widest matrices are handed to it in pieces.
"""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode

_ATEN = torch.ops.aten
_LEVELS = 2**16  # of a dropout draw
_LEAST_MULTIPLICATIONS = 2**21  # A smaller product does not earn back the cost of the call.
_TILE_ROWS = 512
_TILE_WEIGHTS = 2**20  # So many weights stay in the processor's cache once they are widened.
_LEAST_TILED_COLUMNS = 2**14  # MKL loses a third of its rate on a matrix as wide as a vocabulary.
_LEAST_KEYS = 512  # torch's fused attention is quicker for fewer.
_scratch = threading.local()

Left = Float[Tensor, "row inner"]
Right = Float[Tensor, "inner column"]
Product = Float[Tensor, "row column"]
_Kernels = dict[Any, Callable[..., Any]]  # by the operation that each replaces


@cache
def has_onednn() -> bool:
    """Whether this build of torch has the private call that `_onednn_product` makes."""
    try:
        _onednn_product(torch.ones(1, 1, device="cpu"), torch.ones(1, 1, device="cpu"), None)
    except (AttributeError, RuntimeError):
        return False
    return True


def _onednn_product(left: Left, right: Right, bias: Tensor | None = None) -> Product:
    """Return left @ right + bias. If `right` has gaps in memory, this is 700 times slower.

    oneDNN compiles a kernel of about a megabyte for each shape, and keeps it. So the rows are
    padded to one of a few counts.
    """
    rows = len(left)
    if padding := -rows % (8 if rows <= 32 else 16 if rows <= 128 else 32):
        left = torch.cat([left, left.new_zeros(padding, left.shape[1])])
    product = torch.ops.mkldnn._linear_pointwise(left, right.T, bias, "none", [], "")
    return product.resize_(rows, right.shape[1])


def _torch_product(left: Left, right: Right, bias: Tensor | None = None) -> Product:
    return left @ right if bias is None else torch.addmm(bias, left, right)


def _in_scratch(block: Right) -> Right:
    """Copy a block to float32, in memory that this thread's next block will overwrite.

    Allocating each block anew would fragment the heap by gigabytes during a backward pass.
    """
    if block.stride(0) < block.stride(1):
        return _in_scratch(block.T).T
    if len(getattr(_scratch, "floats", ())) < block.numel():
        with torch.inference_mode(False):
            _scratch.floats = block.new_empty(block.numel(), dtype=torch.float32)
    return _scratch.floats[: block.numel()].view(block.shape).copy_(block)


def tiled_product(
    left: Left, right: Right, bias: Tensor | None = None, multiply: Callable = _torch_product
) -> Product:
    """Return left @ right + bias in float32, where `right` may be stored in 16 bits.

    Such a matrix is widened a few columns at a time, so its float32 copy never exists whole.
    """
    (rows, inner), columns = left.shape, right.shape[1]
    width = max(64, _TILE_WEIGHTS // inner // 64 * 64)
    if right.dtype == torch.float32 and (right.is_contiguous() or columns <= 4 * width):
        width = columns
    height = _TILE_ROWS if multiply is _onednn_product else rows
    product = None if rows <= height and columns <= width else left.new_empty(rows, columns)
    for first in range(0, columns, width):
        block, added = right[:, first : first + width], bias
        if block.dtype != torch.float32 or not (block.is_contiguous() or block.T.is_contiguous()):
            block = _in_scratch(block)
        if bias is not None:
            added = bias[first : first + width].contiguous()
        if product is None:
            return multiply(left, block, added)
        for top in range(0, rows, height):
            tile = multiply(left[top : top + height], block, added)
            product[top : top + height, first : first + width] = tile
    assert product is not None
    return product


def _suits_onednn(left: Tensor, right: Tensor) -> bool:
    """Whether the product is large, and `right` has the shape of a weight.

    A side that 8 does not divide is a vocabulary if it is long. Otherwise it counts tokens, and
    each count would need a kernel of its own.
    """
    rows, inner, columns = *left.shape[-2:], right.shape[-1]
    return (
        rows * inner * columns >= _LEAST_MULTIPLICATIONS
        and rows >= 4
        and inner == right.shape[-2]
        and all(side >= 32 and (side % 8 == 0 or side > 4096) for side in (inner, columns))
    )


def _mm(left: Tensor, right: Any, bias: Tensor | None = None) -> Any:
    if not _suits_onednn(left, right):
        return None
    if left.ndim == 3:
        return torch.stack([_mm(*pair) for pair in zip(left, right, strict=True)])
    stored = right.stored() if hasattr(right, "stored") else right  # A narrow weight has 16 bits.
    return tiled_product(left, stored, bias, _onednn_product)


def _wide_mm(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor | None:
    """A narrow weight is left out, because it splits its own products."""
    is_wide = right.shape[1] >= _LEAST_TILED_COLUMNS and not hasattr(right, "stored")
    return tiled_product(left, right, bias) if is_wide and left.shape[1] == len(right) else None


def _addmm(
    added: Tensor, left: Tensor, right: Tensor, beta: float = 1, alpha: float = 1, mm: Any = _mm
) -> Tensor | None:
    if beta == alpha == 1 and added.shape == right.shape[1:] and added.ndim == 1:
        return mm(left, right, added)
    if not beta or (product := mm(left, right)) is None:
        return None
    return (product if alpha == 1 else product.mul_(alpha)).add_(added, alpha=beta)


def _addmm_in_place(total: Tensor, left: Tensor, right: Tensor, **factors: float) -> Tensor | None:
    product = None if factors else _mm(left, right)
    return None if product is None else total.add_(product)


def _encoder_attention(
    query: Tensor, key: Tensor, value: Tensor, *unusual: Any, **options: Any
) -> tuple[Tensor, Tensor] | None:
    """Attend among all of a picture's patches, a head at a time and with no gradient."""
    scale = options.pop("scale", None) or query.shape[-1] ** -0.5
    if (
        unusual  # dropout or causal attention
        or options  # a mask
        or not query.shape == key.shape == value.shape
        or key.shape[2] < _LEAST_KEYS
        or key.shape[2] % 8
        or any(x.requires_grad for x in (query, key, value))
    ):
        return None
    batch, heads, length, size = query.shape
    outputs = query.new_empty(batch, length, heads, size).transpose(1, 2)
    for head in ((row, head) for row in range(batch) for head in range(heads)):
        keys, values = key[head].contiguous().T, value[head].contiguous()
        for queries, output in zip(
            *(x[head].split(_TILE_ROWS) for x in (query, outputs)), strict=True
        ):
            weights = _onednn_product(queries * scale, keys).softmax(-1)
            output.copy_(_onednn_product(weights, values))
    return outputs, query.new_empty(0)  # Only a backward pass would read the second.


def _gelu(x: Tensor, approximate: str = "none") -> Tensor | None:
    """(1 + tanh u) / 2 is sigmoid(2u), which torch computes in about a third of the time."""
    if approximate != "tanh":
        return None
    slope = x.new_tensor(math.sqrt(8 / math.pi))
    return torch.addcmul(slope, x, x, value=0.044715 * slope.item()).mul_(x).sigmoid_().mul_(x)


# Each gives None for arguments with which torch's own kernel is as quick.
_ON_TORCH: _Kernels = {
    _ATEN.mm.default: _wide_mm,
    _ATEN.addmm.default: partial(_addmm, mm=_wide_mm),
    _ATEN.gelu.default: _gelu,
}
_ON_ONEDNN: _Kernels = _ON_TORCH | {
    _ATEN.mm.default: _mm,
    _ATEN.bmm.default: _mm,
    _ATEN.addmm.default: _addmm,
    _ATEN.baddbmm.default: _addmm,
    _ATEN.addmm_.default: _addmm_in_place,
    _ATEN._scaled_dot_product_flash_attention_for_cpu.default: _encoder_attention,
}
# A mode sees these whole only under `torch.inference_mode`, which must not change a result.
_MADE_OF_PRODUCTS = {
    op.default
    for op in (_ATEN.linear, _ATEN.matmul, _ATEN.einsum, _ATEN.scaled_dot_product_attention)
}


class _QuickerKernels(TorchDispatchMode):
    """This mode lies below autograd, so it sees the products of a backward pass too."""

    supports_higher_order_operators = True  # Otherwise torch would refuse `torch.cond` in a hook.

    def __init__(self, kernels: _Kernels) -> None:
        super().__init__()
        self.kernels = kernels

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # The wrapper that this asks for would slow every operation.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _MADE_OF_PRODUCTS:
            with _pushed(self):
                return func.decompose(*args, **kwargs or {})
        if (quicker := self.kernels.get(func)) and all(
            x.is_cpu and x.dtype == torch.float32 and x.layout == torch.strided and x.numel()
            for x in args
            if isinstance(x, Tensor)
        ):
            result = quicker(*args, **kwargs or {})
            if result is not None:
                return result
        return func(*args, **kwargs or {})


@contextmanager
def _pushed(mode: TorchDispatchMode) -> Iterator[None]:
    """Open a mode in this thread alone. `with mode` would also set flags that threads share."""
    _push_mode(mode)
    try:
        yield
    finally:
        _pop_mode()


def quicker_kernels(library: str) -> AbstractContextManager[None]:
    """Use in this thread the kernels that go with `library`, unless a mode is open already.

    That mode is either this one or the caller's, such as a counter that must see each product.
    """
    if torch._C._len_torch_dispatch_stack():
        return nullcontext()
    return _pushed(
        _QuickerKernels(_ON_ONEDNN if library == "onednn" and has_onednn() else _ON_TORCH)
    )


def _dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """torch draws a number for each element. Here one draw serves four, with 16 bits each."""
    if not training or not (dropped := min(round(p * _LEVELS), _LEVELS - 1)):
        return input
    draws = torch.empty(math.ceil(input.numel() / 4), dtype=torch.int64).random_(-(2**63), None)
    levels = draws.view(torch.int16)[: input.numel()].view(input.shape).float()
    kept = levels.ge_(dropped - _LEVELS // 2).mul_(_LEVELS / (_LEVELS - dropped))
    return input * kept.to(input.dtype)


def _causal_attention(
    query: Tensor, key: Tensor, value: Tensor, dropout: float, scale: float | None
) -> Tensor:
    """torch's fused kernel has no dropout, and its fallback makes several more passes."""
    future = query.new_full((query.shape[-2], key.shape[-2]), -torch.inf).triu_(1)
    scores = (query * (scale or query.shape[-1] ** -0.5)) @ key.mT
    return _dropout(scores.add_(future).softmax(-1), dropout) @ value


class CpuKernels(TorchFunctionMode):
    """Dropout and attention for training, where torch's bfloat16 attention is very slow.

    Attention is computed in `dtype`, whatever the precision of the other products.
    """

    def __init__(self, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.dtype = dtype

    def _attention(self, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
        dropout, groups = options.get("dropout_p", 0.0), query.shape[1] // key.shape[1]
        is_unfused = self.dtype == torch.bfloat16 or (dropout and groups == 1)
        with torch.autocast("cpu", enabled=False):
            if not (is_unfused and options.get("is_causal")):
                return F.scaled_dot_product_attention(
                    query.float(), key.float(), value.float(), **options
                )
            query, key, value = (x.to(self.dtype) for x in (query, key, value))
            if groups > 1:
                key, value = (x.repeat_interleave(groups, dim=1) for x in (key, value))
            return _causal_attention(query, key, value, dropout, options.get("scale"))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is F.scaled_dot_product_attention:
            func = self._attention
        return (_dropout if func is F.dropout else func)(*args, **kwargs or {})
