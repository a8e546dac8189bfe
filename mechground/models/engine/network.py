"""A model on token ids, seen through hook sites that every architecture names alike."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from threading import RLock
from typing import Any, Literal, NamedTuple, Self, TypeVar, get_args
from weakref import WeakKeyDictionary

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from mechground.core.arithmetic import fast_products, full_precision
from mechground.core.errors import MechgroundError, NotApplicable, unknown
from mechground.core.progress import progress
from mechground.models.architectures.vlm.vision_input import VisionInput
from mechground.models.engine.batching import in_batches, token_budget
from mechground.models.engine.examples import Prompt
from mechground.models.engine.tree import Stages
from mechground.models.patches import PictureInput

# site     one tensor a layer, of shape       what it is
# resid    batch pos width                    the stream into a block; one more follows the last
# head     batch pos head size                each head's output, before the output projection
# mlp      batch pos width                    the MLP's output
# mixing   batch head dest src                attention weights, or Mamba-2's mixing matrix
# edge     batch head dest src                where setting an entry to `cut_value` cuts that edge
# q, k, v  batch pos head size                before any rotation; k and v have one head a group
Site = Literal["resid", "head", "mlp", "mixing", "edge", "q", "k", "v"]
HEAD_INPUTS: tuple[Literal["q", "k", "v"], ...] = ("q", "k", "v")
Hooks = Mapping[tuple[Site, int], Callable[[Tensor], Tensor | None]]
# A batch has rows of one length that fit the memory, or all the rows of one length, or rows of any
# lengths for the tree.
Batching = Literal["equal", "whole", "tree"]
T = TypeVar("T")

_MOST_TREE_TOKENS, _MOST_TREE_FLOATS = 2**15, 2**24  # in a batch, and in its stream
_PARTS = {"resid": "residual stream", "mlp": "MLPs"}
_PARTS |= dict.fromkeys(HEAD_INPUTS, "attention heads with queries, keys and values")
_LOCKS = WeakKeyDictionary[Any, Any]()  # by model, which several networks may share


@contextmanager
def attached(
    points: Mapping[str, Any], hooks: Sequence[tuple[str, Callable]]
) -> Iterator[set[str]]:
    """Add hooks for a while, and yield the names of those that have not run yet."""
    idle = {name for name, _ in hooks}

    def adapted(name: str, function: Callable) -> Callable:
        def run(activation: Tensor, hook: Any) -> Tensor | None:
            idle.discard(name)
            return function(activation)

        return run

    handles = []
    try:
        for name, function in hooks:
            handles.append((points[name], points[name].add_hook(adapted(name, function))))
        yield idle
    finally:
        for point, handle in handles:
            handle.hook.remove()
            point.fwd_hooks[:] = [other for other in point.fwd_hooks if other is not handle]


class Size(NamedTuple):
    layers: int
    heads: int  # in a layer; 0 if it has none
    width: int  # of an embedding
    tokens: int  # that the model has an embedding for
    max_tokens: int | None = None  # in a prompt
    # This counts the plain model's. TransformerLens copies fused weights, so `model` has more.
    parameters: int = 0


class Sites(NamedTuple):
    names: Mapping[Site, Sequence[str]] = {}  # of each layer's hook
    refusals: Mapping[Site, str] = {}  # why a site's hook is unfit
    cut_value: float = -torch.inf
    convolution_reach: int = 0  # how many following positions also carry a token


@dataclass(frozen=True, eq=False, kw_only=True)
class Network:
    """`model` is the plain TransformerLens object, ready for `run_with_cache` and the rest."""

    model: Any = field(repr=False)
    architecture: str
    size: Size
    sites: Sites = field(default=Sites(), repr=False)
    # From the last residual stream to the model's own logits. None if that could not be rebuilt.
    readout: Callable[[Tensor], Tensor] | None = field(default=None, repr=False)
    # It gives the stages of the fast path, or None while only the hooked model would be right.
    stages: Callable[[], Stages | None] = field(default=lambda: None, repr=False)
    pictures: PictureInput | VisionInput | None = field(default=None, repr=False)
    batch_tokens: int | None = field(default=None, repr=False)
    dtype: str = field(default="float32", repr=False)  # of the products when prompts are scored
    # A cache through which probes share work. Set it only while weights and stimuli stay the same.
    memory: dict[Any, Any] | None = field(default=None, repr=False)

    @property
    def n_layers(self) -> int:
        return self.size.layers

    @property
    def n_heads(self) -> int:
        return self.size.heads

    @property
    def hook_names(self) -> Mapping[Site, Sequence[str]]:
        return self.sites.names

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    @contextmanager
    def computing(self, tokens: int = 0) -> Iterator[None]:
        """Use the model in true float32, while no other thread does.

        Hooks are added to the model itself, so they would act on another thread's pass too.
        `tokens` is the size of the job, where that is known.
        """
        with (
            _LOCKS.setdefault(self.model, RLock()),
            full_precision(),
            fast_products(self.device, self.size.width, tokens),
        ):
            yield

    def require(self, site: Site) -> None:
        if site in self.sites.refusals:
            raise NotApplicable(
                f"the site {site!r} is refused on this {self.architecture} model: "
                f"{self.sites.refusals[site]}"
            )
        if site not in get_args(Site):
            raise unknown("site", str(site), get_args(Site))
        if site not in self.hook_names:
            lacking = _PARTS.get(site, "heads")
            raise NotApplicable(f"this {self.architecture} model has no {lacking}")

    def require_heads(self, heads: Iterable[tuple[int, int]]) -> None:
        self.require("head")
        for layer, head in heads:
            if layer >= self.n_layers or head >= self.n_heads:
                raise MechgroundError(
                    f"There is no head {layer}.{head}. This model has layers 0 to "
                    f"{self.n_layers - 1}, each with heads 0 to {self.n_heads - 1}."
                )

    def heads_at(self, site: Site) -> int:
        """In grouped-query attention, several heads share one head of keys and of values."""
        groups = self.model.cfg.n_key_value_heads if site in ("k", "v") else None
        return groups or self.n_heads

    def _token_budget(self, length: int) -> int:
        """Tokens in a batch, from a rough count of its activations, attention and logits."""
        streams = self.size.width * (8 * self.n_layers + 24)
        floats = streams + 4 * self.n_heads * length + 3 * self.size.tokens / length
        return self.batch_tokens or token_budget(self.device, floats)

    def _tree_budget(self, _: int) -> int:
        """The tree holds one layer at a time, and the larger its batch, the more it can share."""
        most = min(_MOST_TREE_TOKENS, _MOST_TREE_FLOATS // self.size.width)
        return self.batch_tokens or token_budget(self.device, 32 * self.size.width, most)

    def in_batches(
        self, lengths: Sequence[int], work: Callable[[list[int]], T], batching: Batching = "equal"
    ) -> Iterator[tuple[list[int], T]]:
        """Yield each batch's row numbers with its `work`."""
        budgets = {"equal": self._token_budget, "tree": self._tree_budget}
        budget = budgets.get(batching, lambda _: sum(lengths))
        work = self.computing(sum(lengths))(work)
        return in_batches(lengths, work, budget, padded=batching == "tree")

    def cached(self, key: Any, compute: Callable[[], T]) -> T:
        if self.memory is None:
            return compute()
        if key not in self.memory:
            self.memory[key] = compute()
        return self.memory[key]

    def with_cache(self) -> Self:
        """Outside a sweep nothing is cached, so this gives a copy with a cache of its own."""
        return replace(self, memory={}) if self.memory is None else self

    def by_row(
        self,
        lengths: Sequence[int],
        work: Callable[[list[int]], Iterable[T]],
        label: str = "reading",
        batching: Batching = "equal",
    ) -> list[T]:
        """Each row's result, in order, from `work` that gives one for each row of a batch."""
        found: dict[int, T] = {}
        with progress(label, len(lengths), "prompt", transient=True) as bar:
            for rows, results in self.in_batches(lengths, work, batching):
                found.update(zip(rows, results, strict=True))
                bar.update(len(rows))
        return [found[row] for row in range(len(lengths))]

    @cached_property
    def hook_points(self) -> dict[str, Any]:
        return dict(self.model.hook_dict)

    def require_known(self, ids: NDArray[np.int64], *, patches: bool = False) -> None:
        if (strange := ids[(ids >= self.size.tokens) | ((ids < 0) & (not patches))]).size:
            raise MechgroundError(
                f"There is no token {strange[0]}. This model has 0 to {self.size.tokens - 1}."
            )

    def as_batch(self, prompts: Sequence[Prompt] | NDArray[np.int64]) -> NDArray[np.int64]:
        try:
            tokens = np.array(prompts, np.int64)
            _, length = tokens.shape
        except (ValueError, TypeError):
            raise MechgroundError(
                "Give a list of equally long prompts, each a sequence of token ids from `encode`."
            ) from None
        if not 0 < length <= (self.size.max_tokens or length):
            limit = f"1 to {self.size.max_tokens}" if self.size.max_tokens else "1 or more"
            raise MechgroundError(f"A prompt has {length} tokens; this model takes {limit}.")
        self.require_known(tokens, patches=self.pictures is not None)
        return tokens

    def hook_name(self, site: Site, layer: int) -> str:
        self.require(site)
        names = self.hook_names[site]
        if isinstance(layer, bool) or not -len(names) <= layer < len(names):
            raise MechgroundError(f"There is no layer {layer}. Choose from 0 to {len(names) - 1}.")
        return names[layer]

    def next_log_probs(
        self, prompts: Sequence[Prompt], hooks: Hooks | None = None
    ) -> Float[Tensor, "batch vocab"]:
        """Log-probabilities of the token after each of some equally long prompts.

        A hook is a function of the activation at (site, layer), and may return a replacement.
        """
        return self.last_log_probs(prompts, hooks, 1)[:, 0]

    def last_log_probs(
        self, prompts: Sequence[Prompt], hooks: Hooks | None, positions: int
    ) -> Float[Tensor, "batch pos vocab"]:
        """Log-probabilities of the token after each of the prompts' last few `positions`."""
        tokens = torch.from_numpy(self.as_batch(prompts)).to(self.device)
        named: list[tuple[str, Callable]] = []
        arranged: AbstractContextManager[None] = nullcontext()
        if (pictures := self.pictures) is not None:
            named.append(("embed.hook_out", partial(pictures.embed, tokens)))
            arranged = pictures.arranged(tokens)
            tokens = tokens.clamp(min=0)
        named += [(self.hook_name(*place), function) for place, function in (hooks or {}).items()]
        named.append(("unembed.hook_in", lambda resid: resid[:, -positions:]))
        with self.computing(), arranged, attached(self.hook_points, named) as idle:
            logits = self.model(tokens, use_cache=False)
        if idle:  # The result would be wrong without any sign of it.
            raise NotApplicable(f"this {self.architecture} model never runs the hook {min(idle)}")
        return logits.log_softmax(-1)

    def activations(
        self, prompts: Sequence[Prompt], site: Site, grad: bool = False
    ) -> list[Tensor]:
        """The activations at `site`, one tensor a layer, for equally long prompts."""
        self.require(site)
        found: list[Tensor] = []
        layers = range(len(self.hook_names[site]))
        hooks: Hooks = {(site, layer): lambda x: found.append(x.clone()) for layer in layers}
        with torch.set_grad_enabled(grad):
            self.next_log_probs(prompts, hooks)
        return found

    def embed(self, tokens: ArrayLike) -> Float[Tensor, "... width"]:
        """The tokens' own embeddings, without any position's."""
        with self.computing():
            return self.model.embed(torch.as_tensor(tokens, device=self.device))

    def logits(self, resid: Float[Tensor, "batch pos width"]) -> Float[Tensor, "batch pos vocab"]:
        """Pass a residual stream through all that follows the model's last block."""
        with self.computing(resid.shape[:-1].numel()):
            if stages := self.stages():
                return stages.logits(resid)
            if self.readout is None:
                raise NotApplicable(
                    f"the lens is refused on this {self.architecture} model: its output is not its "
                    "final norm and unembedding alone"
                )
            return self.readout(resid)

    def decode(self, resid: Float[Tensor, "batch pos width"]) -> Float[Tensor, "batch pos vocab"]:
        """Log-probabilities from a residual stream."""
        return self.logits(resid).log_softmax(-1)


def require_numbers(outputs: Tensor) -> Tensor:
    """Refuse NaN, which compares as neither higher nor lower and so could pass for a result."""
    if outputs.isnan().any():
        raise MechgroundError(
            "The model's output is not a number (NaN), so it cannot be scored. Its weights may be "
            "damaged or have diverged, or an edit or a hook may overflow."
        )
    return outputs


def as_bits(log_probs: Tensor) -> NDArray[np.float64]:
    """Surprisal in bits from natural log-probabilities."""
    return require_numbers(log_probs.detach().cpu()).double().numpy() / -np.log(2)
