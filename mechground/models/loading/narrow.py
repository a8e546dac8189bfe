"""Weights that are kept in 16 bits and act as float32, so the numbers need only half the memory.

Casting a module before each call would not do. A backward pass would keep every wide copy, and
TransformerLens casts activations to the type of the weights that it finds.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

_OPS = torch.ops.aten
_LEAST_FLOATS = 2**23  # 32 MB, from which glibc gives a freed block back to the system


def _widened(values: Tensor) -> Tensor:
    """A smaller block would stay in the heap between the activations that are kept, one for each
    weight. The part of a block that is never written takes no memory.
    """
    if values.device.type != "cpu" or values.dtype == torch.float32:
        return values.float()
    strides = torch.empty_like(values, device="meta").stride()
    block = torch.empty(max(values.numel(), _LEAST_FLOATS), dtype=torch.float32)
    return block.as_strided(values.shape, strides).copy_(values)


@dataclass
class _Storage:
    """What a weight shares with its views."""

    values: Tensor


class Narrow(Tensor):
    """Each operation widens it for its own time. A view of it is narrow too."""

    kept: _Storage
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, values: Tensor, kept: _Storage | None = None) -> "Narrow":
        layout = values.shape, values.stride(), values.storage_offset()
        new: Any = Tensor._make_wrapper_subclass(
            cls, *layout, dtype=torch.float32, device=values.device
        )
        new.kept = kept or _Storage(values)
        return new

    def stored(self) -> Tensor:
        return self.kept.values.as_strided(self.shape, self.stride(), self.storage_offset())

    def __repr__(self, **_: Any) -> str:  # type: ignore[override]
        return repr(self.stored().float())

    def numpy(self, *, force: bool = False) -> Any:
        return self.stored().float().numpy(force=force)

    def tolist(self) -> Any:
        return self.stored().tolist()

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        first, kwargs = args[0], kwargs or {}
        if isinstance(first, Narrow):
            if func.is_view:
                views = func(first.stored(), *args[1:], **kwargs)
                return tree_map_only(Tensor, lambda view: Narrow(view, first.kept), views)
            if func is _OPS.embedding.default:
                return func(first.stored(), *args[1:], **kwargs).float()
            if func is _OPS._to_copy.default:
                return func(first.stored(), **{"dtype": torch.float32} | kwargs)
            if func._schema.is_mutable:  # an edit would be rounded, so the weight widens for good
                whole = first.kept.values
                flat = whole.as_strided(
                    (whole.untyped_storage().nbytes() // whole.itemsize,), (1,), 0
                )
                first.kept.values = flat.float()
        args, kwargs = tree_map_only(Narrow, lambda x: _widened(x.stored()), (args, kwargs))
        result = func(*args, **kwargs)
        return first if func._schema.is_mutable and isinstance(first, Narrow) else result


def narrowed(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Only matrices that are stored in 16 bits. The rest is too small to matter."""
    return {
        name: Narrow(t) if t.ndim == 2 and t.dtype in (torch.float16, torch.bfloat16) else t
        for name, t in tensors.items()
    }


def moved(model: Any, device: torch.device) -> Any:
    """As `model.to(device)`, which would widen the weights."""
    done: dict[int, nn.Parameter] = {}  # so that tied weights stay tied
    for module in model.modules():
        for name, weight in list(module.named_parameters(recurse=False)):
            if isinstance(weight, Narrow) and weight.device.type != device.type:
                if id(weight.kept) not in done:
                    done[id(weight.kept)] = nn.Parameter(Narrow(weight.stored().to(device)))
                setattr(module, name, done[id(weight.kept)])
    return model.to(device)
