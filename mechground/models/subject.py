"""A loaded model under study, seen through hook sites that every architecture names alike."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal, TypeVar, get_args

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from mechground.core.devices import full_precision
from mechground.core.errors import MechgroundError, NotApplicable, ProbeWarning, unknown
from mechground.core.progress import listing
from mechground.corpus.tokens import stream_of
from mechground.models.batching import in_batches, token_budget
from mechground.models.exposure import Exposure
from mechground.models.patches import PictureInput
from mechground.models.targets import Target, as_ids, read_targets
from mechground.models.tokenising import plain_ids, tokenise, unknown_id
from mechground.models.tree import Replacement, Stages, last_logits
from mechground.models.vlm.sight import Sight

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
Prompt = tuple[int, ...]
T = TypeVar("T")

_PARTS = {"resid": "residual stream", "mlp": "MLPs", "q": "queries", "k": "keys", "v": "values"}
_TEXT_WINDOW = 64


@contextmanager
def attached(
    points: Mapping[str, Any], hooks: Sequence[tuple[str, Callable]]
) -> Iterator[set[str]]:
    """Gives the names of the hooks that have not run yet. Removes these hooks and no others."""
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


@dataclass(frozen=True, eq=False)
class Subject:
    """`model` is the plain TransformerLens object, ready for `run_with_cache` and the rest."""

    model: Any = field(repr=False)
    tokenizer: Any = field(repr=False)
    architecture: str
    n_layers: int
    n_heads: int  # a layer; 0 if it has none
    hook_names: Mapping[Site, Sequence[str]] = field(repr=False)
    n_tokens: int = field(repr=False)  # that the model has an embedding for
    refusals: Mapping[Site, str] = field(default_factory=dict, repr=False)  # why a hook is unfit
    # From the last residual stream to the model's own logits. None if that could not be rebuilt.
    readout: Callable[[Tensor], Tensor] | None = field(default=None, repr=False)
    max_tokens: int | None = field(default=None, repr=False)
    # How many following positions also carry a token, through a convolution.
    spread: int = field(default=0, repr=False)
    cut_value: float = field(default=-torch.inf, repr=False)
    held_out: NDArray[np.int32] | None = field(default=None, repr=False)  # windows of token ids
    pictures: PictureInput | Sight | None = field(default=None, repr=False)
    batch_tokens: int | None = field(default=None, repr=False)
    # Gives the stages for `tree`, or None whenever only the hooked model would be right.
    stages: Callable[[], Stages | None] = field(default=lambda: None, repr=False)
    # Set by a caller that keeps the weights and the stimuli as they are, so probes can share work.
    memory: dict[Any, Any] | None = field(default=None, repr=False)
    # Of the plain model. `model.parameters()` gives more, as TransformerLens copies fused weights.
    n_parameters: int = field(default=0, repr=False)
    width: int = field(default=0, repr=False)  # of an embedding
    exposure: Exposure = field(default=Exposure(), repr=False)

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    @cached_property
    def vocabulary(self) -> dict[str, int]:
        return self.tokenizer.get_vocab()

    @cached_property
    def tagged(self) -> bool:
        """Whether the tokenizer has words of both streams, such as ball:<ENV> and ball:<LAN>."""
        return {"ENV", "LAN"} <= set(map(stream_of, self.vocabulary))

    def require(self, site: Site) -> None:
        if site in self.refusals:
            raise NotApplicable(
                f"the site {site!r} is refused on this {self.architecture} model: "
                f"{self.refusals[site]}"
            )
        if site not in get_args(Site):
            raise unknown("site", str(site), get_args(Site))
        if site not in self.hook_names:
            lacking = _PARTS.get(site, "heads")
            raise NotApplicable(f"this {self.architecture} model has no {lacking} to hook")

    def heads_at(self, site: Site) -> int:
        """In grouped-query attention, several heads share one head of keys and of values."""
        groups = self.model.cfg.n_key_value_heads if site in ("k", "v") else None
        return groups or self.n_heads

    def token_ids(self, text: str) -> Prompt:
        """As `encode`, for a caller that deals with unknown words itself."""
        return plain_ids(self.tokenizer, text)

    def encode(self, text: str) -> Prompt:
        """Token ids with no BOS. Warns of words that the tokenizer does not know."""
        tokens = self.token_ids(text)
        if self.unknown_id in tokens and (words := self._unknown_words(text)):
            warnings.warn(
                f"Not in the vocabulary, and so read as {self.tokenizer.unk_token}: {words}.",
                ProbeWarning,
                stacklevel=2,
            )
        return tokens

    def _unknown_words(self, text: str) -> str:
        words = dict.fromkeys(text.replace(self.tokenizer.unk_token, " ").split())
        return listing([repr(word) for word in words if self.unknown_id in self.token_ids(word)])

    def _as_prompt(self, prompt: str | Sequence[int]) -> Prompt:
        """Text begins with the special tokens that the tokenizer puts first by itself."""
        if not isinstance(prompt, str):
            return as_ids(prompt, "A prompt")
        self.encode(prompt)  # for its warning
        return tokenise(self.tokenizer, prompt).prompt

    def _continued(self, prompt: str | Prompt, target: str) -> tuple[Prompt, Prompt]:
        """The tokens of a prompt and of its target. Ids stay as they are given."""
        if isinstance(prompt, str):
            ids, _, (tokens,) = tokenise(self.tokenizer, prompt, [target])
        else:
            text = self.tokenizer.decode([token for token in prompt if token >= 0])
            found = tokenise(self.tokenizer, text, [target])
            ends_alike = found.prompt[-1:] == prompt[-1:]
            ids, tokens = prompt, found.targets[0] if ends_alike else self.token_ids(target)
        if self.unknown_id in tokens:
            raise MechgroundError(f"{target!r} is not in the vocabulary. Choose another word.")
        if not tokens:
            raise MechgroundError(
                f"{target!r} has no tokens of its own after its prompt. Move the end of the prompt "
                "into it."
            )
        return ids, tokens

    def _examples(
        self, prompt: str | Sequence[int], targets: list[Target]
    ) -> list[tuple[Prompt, Prompt]]:
        ids = self._as_prompt(prompt)
        given = prompt if isinstance(prompt, str) else ids
        return [self._continued(given, t) if isinstance(t, str) else (ids, t) for t in targets]

    def with_text(self, text: str) -> "Subject":
        """The same model, with `text` as its held-out prose."""
        window = min(_TEXT_WINDOW, self.max_tokens or _TEXT_WINDOW)
        ids = np.array(self.token_ids(text), dtype=np.int32)
        return replace(self, held_out=ids[: len(ids) // window * window].reshape(-1, window))

    def encode_picture(self, features: Any) -> Prompt:
        """Ids that stand for a picture's patches in a prompt, from its (patch, width) features.

        A pretrained vision-language model takes the picture itself, as a PIL image.
        """
        if self.pictures is None:
            raise NotApplicable("this model was not trained on pictures")
        return self.pictures.ids(features)

    @property
    def unknown_id(self) -> int | None:
        return unknown_id(self.tokenizer)

    def single_token(self, text: str) -> int:
        tokens = self.token_ids(text)
        if tokens == (self.unknown_id,):
            raise MechgroundError(f"{text!r} is not in the vocabulary. Choose another word.")
        if len(tokens) != 1:
            raise MechgroundError(
                f"{text!r} is {len(tokens)} tokens, not one. Check its leading space, or choose "
                "another word."
            )
        return tokens[0]

    def remembered(self, key: Any, compute: Callable[[], T]) -> T:
        if self.memory is None:
            return compute()
        if key not in self.memory:
            self.memory[key] = compute()
        return self.memory[key]

    def _token_budget(self, length: int) -> int:
        """A rough count of what a probe holds: activations, attention, and each prompt's logits."""
        streams = self.width * (8 * self.n_layers + 24)
        floats = streams + 4 * self.n_heads * length + 3 * self.n_tokens / length
        return self.batch_tokens or token_budget(self.device, floats)

    def in_batches(
        self, lengths: Sequence[int], work: Callable[[list[int]], T]
    ) -> Iterator[tuple[list[int], T]]:
        return in_batches(lengths, full_precision()(work), self._token_budget)

    @cached_property
    def hook_points(self) -> dict[str, Any]:
        return dict(self.model.hook_dict)

    def _require_known(self, ids: NDArray[np.int64], *, patches: bool = False) -> None:
        if (strange := ids[(ids >= self.n_tokens) | ((ids < 0) & (not patches))]).size:
            raise MechgroundError(
                f"There is no token {strange[0]}. This model has 0 to {self.n_tokens - 1}."
            )

    def _as_batch(self, prompts: Sequence[Prompt]) -> NDArray[np.int64]:
        try:
            tokens = np.array(prompts, np.int64)
            _, length = tokens.shape
        except (ValueError, TypeError):
            raise MechgroundError(
                "Give a list of equally long prompts, each a sequence of token ids from `encode`."
            ) from None
        if not 0 < length <= (self.max_tokens or length):
            limit = f"1 to {self.max_tokens}" if self.max_tokens else "1 or more"
            raise MechgroundError(f"A prompt has {length} tokens; this model takes {limit}.")
        self._require_known(tokens, patches=self.pictures is not None)
        return tokens

    def _hook_name(self, site: Site, layer: int) -> str:
        self.require(site)
        names = self.hook_names[site]
        if not -len(names) <= layer < len(names):
            raise MechgroundError(f"There is no layer {layer}. Choose from 0 to {len(names) - 1}.")
        return names[layer]

    def run(
        self, prompts: Sequence[Prompt], hooks: Hooks | None = None
    ) -> Float[Tensor, "batch vocab"]:
        """Log-probabilities of the token after each of some equally long prompts.

        A hook is a function of the activation at (site, layer), and may return a replacement.
        """
        return self.last_log_probs(prompts, hooks, 1)[:, 0]

    @full_precision()
    def last_log_probs(
        self, prompts: Sequence[Prompt], hooks: Hooks | None, positions: int
    ) -> Float[Tensor, "batch pos vocab"]:
        """As `run`, after each of the prompts' last few `positions`."""
        tokens = torch.from_numpy(self._as_batch(prompts)).to(self.device)
        named: list[tuple[str, Callable]] = []
        arranged: AbstractContextManager[None] = nullcontext()
        if (pictures := self.pictures) is not None:
            named.append(("embed.hook_out", partial(pictures.embed, tokens)))
            arranged = pictures.arranged(tokens)
            tokens = tokens.clamp(min=0)
        named += [(self._hook_name(*place), function) for place, function in (hooks or {}).items()]
        named.append(("unembed.hook_in", lambda resid: resid[:, -positions:]))
        with arranged, attached(self.hook_points, named) as idle:
            logits = self.model(tokens, use_cache=False)
        if idle:  # it would be a wrong answer, in silence
            raise NotApplicable(f"this {self.architecture} model never runs the hook {min(idle)}")
        return logits.log_softmax(-1)

    @torch.no_grad()
    def read(self, prompts: Sequence[Prompt], site: Site) -> list[Tensor]:
        """The activations at `site`, one tensor a layer, for equally long prompts."""
        self.require(site)
        found: list[Tensor] = []
        layers = range(len(self.hook_names[site]))
        self.run(prompts, {(site, layer): lambda x: found.append(x.clone()) for layer in layers})
        return found

    def embed(self, tokens: ArrayLike) -> Float[Tensor, "... width"]:
        """The tokens' own embeddings, without any position's."""
        return self.model.embed(torch.as_tensor(tokens, device=self.device))

    def logits(self, resid: Float[Tensor, "batch pos width"]) -> Float[Tensor, "batch pos vocab"]:
        """From a residual stream, through all that follows the model's last block."""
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

    def _as_hooks(self, change: Replacement) -> Hooks:
        layouts = {"head": "l b head -> l b 1 head 1", "edge": "l b head -> l b head 1 1"}
        site = "head" if change.site in HEAD_INPUTS else change.site
        layout = layouts.get(site, "l b pos -> l b pos 1")
        mask = rearrange(torch.from_numpy(change.mask), layout).to(self.device)

        def replaced(layer: int, activation: Tensor) -> Tensor:
            if change.edges is not None:
                edges = torch.from_numpy(change.edges[:, None]).to(self.device)
                return activation.masked_fill(mask[layer] & edges, self.cut_value)
            if change.sources is not None:
                return torch.where(mask[layer], activation[change.sources], activation)
            return torch.where(mask[layer], change.fill[layer] if change.fill else 0.0, activation)

        layers = np.flatnonzero(change.mask.any((1, 2))).tolist()
        return {(change.site, layer): partial(replaced, layer) for layer in layers}

    @torch.no_grad()
    def batch_bits(
        self, prompts: Sequence[Prompt], targets: ArrayLike, change: Replacement | None = None
    ) -> NDArray[np.float64]:
        """Surprisal as (prompt, target), for one batch of equally long prompts."""
        wanted = torch.as_tensor(np.asarray(targets), device=self.device)
        if (stages := self.stages()) is None or not stages.can_make(change):
            return as_bits(self.run(prompts, change and self._as_hooks(change)).gather(1, wanted))
        if (pictures := self.pictures) is not None:
            words = stages.embed
            stages = stages._replace(embed=lambda ids: pictures.embed(ids, words(ids.clamp(min=0))))
        logits, rows = last_logits(stages, self._as_batch(prompts), self.device, change)
        return as_bits(logits.log_softmax(-1)[torch.from_numpy(rows)[:, None], wanted])

    @torch.no_grad()
    def top_k(self, prompt: str | Sequence[int], k: int = 10) -> list[tuple[str, float]]:
        """The `k` likeliest next tokens, each as its text and its probability."""
        if not isinstance(k, int) or k < 1:
            raise MechgroundError(f"k is how many tokens to give, so 1 or more, not {k!r}.")
        # A model may have spare embeddings, which no text stands for.
        odds = self.run([self._as_prompt(prompt)])[0, : len(self.tokenizer)].exp()
        odds, tokens = odds.topk(min(k, len(odds)))
        return list(zip(self.tokenizer.batch_decode(tokens[:, None]), odds.tolist(), strict=True))

    def surprisal_bits(
        self, prompts: Sequence[str | Sequence[int]], targets: Any
    ) -> NDArray[np.float64]:
        """-log2 P(target | prompt) for prompts of any lengths, in the shape of `targets`.

        Each prompt has one target, or a list of equally many. A target is a token id or text. In
        a list it may also be a sequence of ids. Its surprisal is summed over its tokens.
        """
        from mechground.models.engine import score_examples  # which imports this module

        if isinstance(prompts, str):
            raise MechgroundError("Give a list of prompts, even if there is only one.")
        wanted, shape = read_targets(targets, len(prompts := list(prompts)))
        examples = [e for pair in zip(prompts, wanted, strict=True) for e in self._examples(*pair)]
        self._require_known(np.array([token for _, ids in examples for token in ids], np.int64))
        return score_examples(self, examples).reshape(shape)


def as_bits(log_probs: Tensor) -> NDArray[np.float64]:
    """Surprisal in bits from natural log-probabilities."""
    return log_probs.detach().cpu().double().numpy() / -np.log(2)
