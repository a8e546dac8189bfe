"""Mamba-2, with a mixer in plain torch that exposes each head's token-mixing matrix.

The mixer stands in for transformers' on the same weights. That one hides the matrix, and calls
mamba-ssm's CUDA kernels even on a CPU when they are installed. Per head (Dao & Gu, 2024):

    y[i] = Σ_{j ≤ i} M[i, j] x[j] + D x[i]
    M[i, j] = (C[i] · B[j]) Δ[j] exp(A Σ_{j < k ≤ i} Δ[k])
"""

import importlib.util
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn
from transformers import Mamba2Config, Mamba2ForCausalLM
from transformers.models.mamba2.modeling_mamba2 import Mamba2Mixer

from mechground.models.architectures.architecture import Architecture
from mechground.models.architectures.shape import Shape
from mechground.models.architectures.stages import bridged_stages, unhooked
from mechground.models.engine.parts import Features, Sublayer, by_head
from mechground.models.engine.tree import Block

_CHUNK = 64
_KERNEL_PACKAGES = ("mamba_ssm", "causal_conv1d")
_TAPS = ("hook_pattern", "hook_scan", "hook_z")

Tap = Callable[[Tensor], Tensor]

# exp() of anything lower is no longer a normal float32 once multiplied, which is slow on a CPU.
_LOG_DECAY_FLOOR = -40.0


def _decay(log_decay: Tensor) -> Tensor:
    return log_decay.clamp(_LOG_DECAY_FLOOR, 0).exp()


def mixing_matrix(
    B: Float[Tensor, "batch group 1 pos state"],
    C: Float[Tensor, "batch group 1 pos state"],
    log_decay: Float[Tensor, "batch group head pos"],
) -> Float[Tensor, "batch group head dest src"]:
    """Return M without its factor Δ[j]. `log_decay` is the running sum of A Δ."""
    return (C @ B.mT).tril() * _decay(log_decay[..., :, None] - log_decay[..., None, :])


def chunked_scan(
    x: Float[Tensor, "batch group head pos size"],
    B: Float[Tensor, "batch group 1 pos state"],
    C: Float[Tensor, "batch group 1 pos state"],
    A_dt: Float[Tensor, "batch group head pos"],
    chunk: int,
) -> Float[Tensor, "batch group head pos size"]:
    """Compute M x in linear time, for an `x` that is already multiplied by Δ."""
    outputs = []
    state = None
    chunks = list(zip(*(t.split(chunk, dim=3) for t in (x, B, C, A_dt)), strict=True))
    for number, (x_c, B_c, C_c, A_dt_c) in enumerate(chunks, 1):
        log_decay = A_dt_c.cumsum(-1)
        # 1. Within the chunk, the matrix itself.
        y = mixing_matrix(B_c, C_c, log_decay) @ x_c
        # 2. From earlier chunks, through the state.
        if state is not None:
            y = y + _decay(log_decay)[..., None] * (C_c @ state)
        outputs.append(y)
        # 3. The state at the chunk's end.
        if number < len(chunks):
            written = B_c.mT @ (_decay(log_decay[..., -1:] - log_decay)[..., None] * x_c)
            carried = 0 if state is None else _decay(log_decay[..., -1:, None]) * state
            state = written + carried
    return torch.cat(outputs, dim=3) if len(outputs) > 1 else outputs[0]


class PortableMixer(Mamba2Mixer):
    """`taps` are given the mixing matrix, the scan's output and the heads' output, in that order.

    Without taps the scan runs in chunks and no whole matrix is built.
    """

    taps: tuple[Tap, Tap, Tap] | None = None

    def _convolved(self, xBC: Float[Tensor, "batch pos channel"], tapped: bool) -> Tensor:
        if tapped:  # through the module, so that its own hooks fire
            mixed = self.conv1d(rearrange(xBC, "b t c -> b c t"))[..., : xBC.shape[1]]
            return self.act(rearrange(mixed, "b c t -> b t c").contiguous())
        # As a 2-D convolution over channels-last data, it needs no transposed copy.
        padded = F.pad(xBC, (0, 0, self.conv_kernel_size - 1, 0))
        mixed = F.conv2d(
            rearrange(padded, "b t c -> b c t 1"),
            rearrange(self.conv1d.weight, "c 1 k -> c 1 k 1"),
            self.conv1d.bias,
            groups=self.conv_dim,
        )
        return self.act(rearrange(mixed, "b c t 1 -> b t c"))

    def _scan(self, xBC: Tensor, dt: Tensor, tapped: bool) -> Float[Tensor, "batch pos head size"]:
        groups, bc_width = self.n_groups, self.n_groups * self.ssm_state_size
        x, B, C = xBC.split([self.intermediate_size, bc_width, bc_width], dim=-1)
        x = rearrange(x, "b t (g h p) -> b g h t p", g=groups, p=self.head_dim)
        B, C = (rearrange(t, "b t (g n) -> b g 1 t n", g=groups) for t in (B, C))
        dt = F.softplus(dt + self.dt_bias).clamp(*self.time_step_limit)
        A_dt = rearrange(-self.A_log.exp() * dt, "b t (g h) -> b g h t", g=groups)
        dt = rearrange(dt, "b t (g h) -> b g h t", g=groups)
        if self.taps is None or not tapped:
            y = chunked_scan(x * dt[..., None], B, C, A_dt, self.chunk_size)
        else:
            # Differences of a long running sum lose digits in float32.
            exact = torch.float32 if x.device.type == "mps" else torch.float64
            M = mixing_matrix(B, C, A_dt.to(exact).cumsum(-1)).to(x.dtype) * dt[..., None, :]
            M = self.taps[0](rearrange(M, "b g h i j -> b (g h) i j"))
            y = rearrange(M, "b (g h) i j -> b g h i j", g=groups) @ x
        y = torch.addcmul(y, rearrange(self.D, "(g h) -> g h 1 1", g=groups), x)
        return rearrange(y, "b g h t p -> b t (g h) p")

    def mix_untapped(self, xBC_dt: Float[Tensor, "batch pos _"]) -> Float[Tensor, "batch pos _"]:
        """Run only the convolution and the scan, without the hook points."""
        xBC, dt = xBC_dt.split([self.conv_dim, self.num_heads], dim=-1)
        y = self._scan(self._convolved(xBC, tapped=False), dt, tapped=False)
        return rearrange(y, "b t h p -> b t (h p)")

    def forward(
        self,
        hidden_states: Float[Tensor, "batch pos width"],
        cache_params: Any = None,
        attention_mask: Tensor | None = None,
        **kwargs: Any,
    ) -> Float[Tensor, "batch pos width"]:
        if cache_params is not None:  # generation, one token at a time
            return super().forward(hidden_states, cache_params, attention_mask, **kwargs)
        if attention_mask is not None:
            hidden_states = hidden_states * attention_mask[..., None]
        sizes = [self.intermediate_size, self.conv_dim, self.num_heads]
        gate, xBC, dt = self.in_proj(hidden_states).split(sizes, dim=-1)
        xBC = self._convolved(xBC, self.taps is not None)
        if attention_mask is not None:
            xBC = xBC * attention_mask[..., None]
        with torch.autocast(xBC.device.type, enabled=False):
            y = self._scan(xBC.to(self.D.dtype), dt.to(self.D.dtype), tapped=True)
        if self.taps is None:
            return self.out_proj(self.norm(rearrange(y, "b t h p -> b t (h p)"), gate))
        normed = self.norm(rearrange(self.taps[1](y), "b t h p -> b t (h p)"), gate)
        z = self.taps[2](rearrange(normed, "b t (h p) -> b t h p", p=self.head_dim))
        return self.out_proj(rearrange(z, "b t h p -> b t (h p)"))


def use_portable_mixers(model: Mamba2ForCausalLM) -> None:
    """The class of each mixer changes in place, so the weights and their names stay as they are."""
    model.config.use_cache = False
    for layer in model.backbone.layers:
        layer.mixer.__class__ = PortableMixer


def _make_runnable(model: Mamba2ForCausalLM) -> None:
    """transformers' mixer pads a prompt to a whole chunk, and calls any installed CUDA kernels."""
    for layer in model.backbone.layers:
        layer.mixer.chunk_size = min(layer.mixer.chunk_size, _CHUNK)
    if any(map(importlib.util.find_spec, _KERNEL_PACKAGES)):
        use_portable_mixers(model)


def uses_cuda_kernels(shape: Shape, device: torch.device) -> bool:
    """The kernels read slices of the input projection, whose widths and strides 8 must divide."""
    inner = shape.expand * shape.width
    convolved = inner + 2 * shape.state_size
    widths = inner, convolved, inner + convolved + shape.count_heads()
    if device.type != "cuda" or any(width % 8 for width in widths):
        return False
    try:
        return all(map(importlib.import_module, _KERNEL_PACKAGES))
    except Exception:  # a build for another torch or CUDA fails in many ways
        return False


@torch.no_grad()
def initialise_as_published(model: Mamba2ForCausalLM) -> None:
    """Apply the Mamba-2 authors' initialisation, where transformers' differs from it."""
    model.backbone.embeddings.weight.normal_(std=0.02)
    for layer in model.backbone.layers:
        mixer = layer.mixer
        for module in (mixer.in_proj, mixer.conv1d, mixer.out_proj):
            module.reset_parameters()
        mixer.out_proj.weight /= math.sqrt(len(model.backbone.layers))
        mixer.A_log.uniform_(1, 16).log_()


def _build(shape: Shape, common: dict[str, Any], device: torch.device) -> Mamba2ForCausalLM:
    config = Mamba2Config(
        num_hidden_layers=shape.layers,
        hidden_size=shape.width,
        expand=shape.expand,
        head_dim=shape.head_size,
        num_heads=shape.count_heads(),
        state_size=shape.state_size,
        n_groups=1,
        chunk_size=_CHUNK,
        use_cache=False,
        **common,
    )
    model = Mamba2ForCausalLM(config)
    initialise_as_published(model)
    if not uses_cuda_kernels(shape, device):
        use_portable_mixers(model)
    return model


def _tap(block: Any, new_point: Callable[[], nn.Module]) -> None:
    """Add three hook points to the mixer. Its output flows through them, so edits take effect."""
    unhooked(block.mixer).taps = points = tuple(new_point() for _ in _TAPS)
    for name, point in zip(_TAPS, points, strict=True):
        setattr(block.mixer, name, point)


def _block(block: Any) -> Block:
    mixer = unhooked(block.mixer)

    def act(normed: Features) -> Features:
        both = unhooked(mixer.in_proj)(normed[:, :, 0])
        gate, shared = both.tensor_split([mixer.intermediate_size], dim=-1)
        z = unhooked(mixer.norm)(mixer.mix_untapped(shared), gate)
        return rearrange(z, "b t (h p) -> b t h p", p=mixer.head_dim)

    def parts() -> list[Sublayer]:
        writes = by_head(unhooked(mixer.out_proj), mixer.num_heads)
        return [Sublayer("mixer", unhooked(block.norm), act, writes=writes)]

    return Block(
        lambda stream: unhooked(mixer.in_proj)(unhooked(block.norm)(stream)),
        mixer.mix_untapped,
        gate_width=mixer.intermediate_size,
        heads=lambda scanned, gate: unhooked(mixer.norm)(scanned, gate),
        write=lambda stream, z: stream + unhooked(mixer.out_proj)(z),
        parts=parts,
    )


ARCHITECTURE = Architecture(
    build=_build,
    kernels=lambda shape, device: "mamba-ssm" if uses_cuda_kernels(shape, device) else "torch",
    make_runnable=_make_runnable,
    prepare=use_portable_mixers,
    tap=_tap,
    sites={"head": "mixer.hook_z", "mixing": "mixer.hook_pattern", "edge": "mixer.hook_pattern"},
    cut_value=0.0,
    convolution_reach=lambda config: config.conv_kernel - 1,
    stages=lambda bridge, _: bridged_stages(bridge, [_block(block) for block in bridge.blocks]),
)
