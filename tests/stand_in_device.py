"""A device that computes on the CPU and, like a GPU, refuses tensors that are not on it.

torch cannot unregister it, so use it in a process of its own, before mechground's other parts.
"""

from functools import partial

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from mechground.core import validation

NAME = "standin"
aten = torch.ops.aten
has_float64 = True  # A script may turn this off, to stand in for MPS.
# As on CUDA, their indices may be on the CPU. The tensor that is indexed may not.
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class Held(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner):
        with torch.inference_mode(inner.is_inference()):
            held = torch.Tensor._make_wrapper_subclass(
                cls,
                inner.shape,
                inner.stride(),
                inner.storage_offset(),
                dtype=inner.dtype,
                device=f"{NAME}:0",
            )
        held.inner = inner
        return held

    def tolist(self):
        return self.inner.tolist()

    def untyped_storage(self):  # by which safetensors finds tied weights
        return self.inner.untyped_storage()

    def data_ptr(self):
        return self.inner.data_ptr()

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _run(op, *args, **kwargs or {})


def _on_cpu(value):
    if isinstance(value, torch.device) and value.type == NAME:
        return torch.device("cpu")
    return value.inner if isinstance(value, Held) else value


def _require_one_device(op, args, kwargs):
    checked = (args[0], *args[2:]) if op.overloadpacket in _INDEXING else (args, kwargs)
    strays = [t for t in tree_leaves(checked) if torch.is_tensor(t) and not isinstance(t, Held)]
    if any(t.dim() for t in strays) and op.overloadpacket is not aten.copy_:
        raise RuntimeError(f"{op} got tensors on two devices")


def _run(op, *args, **kwargs):
    if op is aten._copy_from.default:
        _on_cpu(args[1]).copy_(_on_cpu(args[0]))
        return args[1]
    _require_one_device(op, args, kwargs)
    found = op(*tree_map(_on_cpu, args), **tree_map(_on_cpu, kwargs))
    stays = kwargs.get("device") != torch.device("cpu")
    if stays and not has_float64 and getattr(found, "dtype", None) == torch.float64:
        raise TypeError(f"{op} made a float64 tensor, which Apple's MPS refuses")
    if op._schema.is_mutable and op._schema.returns:
        return kwargs.get("out", args[0])
    if not stays:
        return found
    return tree_map(lambda value: Held(value) if torch.is_tensor(value) else value, found)


def _lstm_cell(from_input, from_hidden, cell, input_bias, hidden_bias):
    """torch expects every accelerator to have this, and has none for the CPU."""
    enter, forget, new, leave = (from_input + from_hidden + input_bias + hidden_bias).chunk(4, 1)
    cell = forget.sigmoid() * cell + enter.sigmoid() * new.tanh()
    return leave.sigmoid() * cell.tanh(), cell, cell.new_empty(0)


def register():
    global _libraries  # their kernels last as long as they do
    _setup_privateuseone_for_python_backend(NAME)
    torch.__future__.set_swap_module_params_on_conversion(True)  # so tied weights stay tied
    backend = getattr(torch, NAME)
    backend.get_amp_supported_dtype = lambda: [torch.bfloat16]
    backend.get_rng_state = backend.set_rng_state = lambda *_: None  # It draws on the CPU.
    _libraries = every, named = [torch.library.Library(name, "IMPL") for name in ("_", "aten")]
    every.fallback(_run, "PrivateUse1")
    for op in (aten.empty_strided.default, aten._copy_from.default):  # torch.tensor skips that
        named.impl(op, partial(_run, op), "PrivateUse1")
    named.impl("_thnn_fused_lstm_cell", _lstm_cell, "AutogradPrivateUse1")
    validation.check_device = lambda _: None
