"""Weights that are kept in 16 bits and act as float32, so the numbers need only half the memory.

Casting a module before each call would not do. A backward pass would keep every wide copy, and
TransformerLens casts activations to the type of the weights that it finds.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from mechground.core.cpu_kernels import tiled_product
from mechground.core.errors import MechgroundError

HALF_TYPES = (torch.float16, torch.bfloat16)
_OPS = torch.ops.aten
_LEAST_FLOATS = 2**23  # 32 MB, from which glibc gives a freed block back to the system


def _widened(values: Tensor) -> Tensor:
    """Return a float32 copy, in a block so large that freeing it gives the memory back. Smaller
    blocks would fragment the heap. The part of a block that is never written takes no memory.
    """
    if values.device.type != "cpu" or values.dtype == torch.float32:
        return values.float()
    strides = torch.empty_like(values, device="meta").stride()
    block = torch.empty(max(values.numel(), _LEAST_FLOATS), dtype=torch.float32)
    return block.as_strided(values.shape, strides).copy_(values)


@dataclass
class _Storage:
    """The values that a weight shares with its views."""

    values: Tensor

    def widen(self) -> None:
        """Store the values in float32 from now on, so that an edit is not rounded."""
        count = self.values.untyped_storage().nbytes() // self.values.itemsize
        self.values = self.values.as_strided((count,), (1,), 0).float()


class Narrow(Tensor):
    """A 16-bit weight that each operation copies to float32. Its views are narrow too."""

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

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, values: Tensor) -> None:
        """torch assigns `data` without a dispatch, so the stored values are replaced here."""
        if values.dtype != torch.float32:
            raise MechgroundError(f"This weight acts as float32, and cannot become {values.dtype}.")
        new = values if isinstance(values, Narrow) else Narrow(values.detach())
        Tensor.data.__set__(self, new)  # type: ignore[attr-defined]
        self.kept = new.kept

    def __repr__(self, **_: Any) -> str:  # type: ignore[override]
        return repr(self.stored().float())

    def numpy(self, *, force: bool = False) -> Any:
        copy = self.stored().float().numpy(force=force)
        copy.flags.writeable = False  # since an edit of the copy would not reach the weight
        return copy

    def tolist(self) -> Any:
        return self.stored().tolist()

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        first, kwargs = args[0], kwargs or {}
        if isinstance(first, Narrow):
            if torch.Tag.inplace_view in func.tags and func is not _OPS.detach_.default:
                raise MechgroundError(f"{func} cannot change this weight. Assign its `data`.")
            if func.is_view:
                views = func(first.stored(), *args[1:], **kwargs)
                return tree_map_only(Tensor, lambda view: Narrow(view, first.kept), views)
            if func is _OPS.embedding.default:
                return func(first.stored(), *args[1:], **kwargs).float()
            if func is _OPS._to_copy.default:
                return func(first.stored(), **{"dtype": torch.float32} | kwargs)
        if func in (_OPS.mm.default, _OPS.addmm.default) and not kwargs:
            *bias, rows, weight = args
            is_layer = isinstance(weight, Narrow) and all(b.shape == weight.shape[1:] for b in bias)
            if is_layer and rows.is_cpu and rows.numel():
                return tiled_product(rows, weight.stored(), *bias)
        names = [argument.name for argument in func._schema.arguments]
        given = dict(zip(names, args, strict=False)) | kwargs
        written = [given.get(a.name) for a in func._schema.arguments if a.is_write]
        tree_map_only(Narrow, lambda weight: weight.kept.widen(), written)
        args, kwargs = tree_map_only(Narrow, lambda x: _widened(x.stored()), (args, kwargs))
        result = func(*args, **kwargs)
        return written[0] if written and isinstance(result, Tensor) else result


def narrowed(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Wrap the matrices that are stored in 16 bits. The other tensors are too small to matter."""
    return {
        name: Narrow(t) if t.ndim == 2 and t.dtype in HALF_TYPES else t
        for name, t in tensors.items()
    }


def moved(model: Any, device: torch.device) -> Any:
    """Move the model to `device`. A plain `model.to(device)` would widen its weights."""
    done: dict[int, nn.Parameter] = {}  # so that tied weights stay tied
    for module in model.modules():
        for name, weight in list(module.named_parameters(recurse=False)):
            if isinstance(weight, Narrow) and weight.device.type != device.type:
                if id(weight.kept) not in done:
                    done[id(weight.kept)] = nn.Parameter(Narrow(weight.stored().to(device)))
                setattr(module, name, done[id(weight.kept)])
    return model.to(device)
