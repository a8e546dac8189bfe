"""A trial run as each model is loaded, so that no family can give a wrong number in silence.

The hooked model must give plain transformers' logits. A site counts only if, in every layer, its
hook runs once, sees the expected shape, and the output depends on what the hook returns.
"""

from dataclasses import replace
from functools import partial

import torch
from jaxtyping import Float, Int
from torch import Tensor
from transformers import PreTrainedModel

from mechground.core.errors import MechgroundError
from mechground.models.engine.network import HEAD_INPUTS, Site, attached
from mechground.models.engine.tree import last_logits
from mechground.models.subject import Subject

_LENGTH = 5
_TOLERANCE = 1e-4  # of the largest logit; float32 sums taken in another order differ by less

Tokens = Int[Tensor, "2 pos"]
Logits = Float[Tensor, "2 pos vocab"]


def agree(logits: Tensor, expected: Tensor, limit: float = torch.inf) -> bool:
    allowed = min(_TOLERANCE * expected.abs().max().item(), limit)
    return logits.shape == expected.shape and bool((logits - expected).abs().max() <= allowed)


def trial_tokens(vocabulary_size: int, max_tokens: int | None) -> Tokens:
    """Return two short prompts that differ only in their last token."""
    length = min(_LENGTH, max_tokens or _LENGTH)
    tokens = torch.linspace(vocabulary_size // 4, vocabulary_size // 2, length).long().repeat(2, 1)
    tokens[1, -1] += 1
    return tokens


@torch.no_grad()
def plain_trial(model: PreTrainedModel, max_tokens: int | None) -> tuple[Tokens, Logits]:
    """Return the trial's prompts and their logits, before anything is hooked."""
    tokens = trial_tokens(len(model.get_input_embeddings().weight), max_tokens).to(model.device)
    logits = model(tokens, use_cache=False).logits
    if not logits.isfinite().all():
        raise MechgroundError("its output is not finite, so its training probably diverged")
    if tokens.shape[1] > 1 and not agree(logits[1, :-1], logits[0, :-1]):
        raise MechgroundError("not a causal language model, since a token sees those after it")
    return tokens, logits


def _fault(
    site: Site, calls: list[tuple[Tensor, Tensor]], reached: bool, heads: int, length: int
) -> str | None:
    if len(calls) != 1:
        return "runs more than once" if calls else "never runs"
    shape = tuple(calls[0][0].shape)
    expected = {
        **dict.fromkeys(("head", *HEAD_INPUTS), (2, length, heads, shape[-1])),
        "mixing": (2, heads, length, length),
        "edge": (2, heads, length, length),
    }.get(site, (2, length, shape[-1]))
    if shape != expected:
        return f"sees a tensor of shape {shape}, not {expected}"
    return None if reached else "has no effect on the output"


def checked(subject: Subject, tokens: Tokens, plain: Logits) -> Subject:
    """Return `subject` without the sites, the lens or the fast path that fail the trial."""
    calls: dict[str, list[tuple[Tensor, Tensor]]] = {
        name: [] for names in subject.hook_names.values() for name in names
    }

    def nudged(name: str, activation: Tensor) -> Tensor:
        calls[name].append((activation.detach(), activation.new_zeros((), requires_grad=True)))
        return activation + calls[name][-1][1]

    with torch.enable_grad():
        with attached(subject.model.hook_dict, [(name, partial(nudged, name)) for name in calls]):
            logits = subject.model(tokens, use_cache=False)
        if not agree(logits, plain):
            raise MechgroundError("TransformerLens gives other logits for it than transformers")
        # A gradient exists if a path does, whatever the weights along it.
        nudges = {name: seen[0][1] for name, seen in calls.items() if seen}
        gradients = torch.autograd.grad(logits.sum(), [*nudges.values()], allow_unused=True)
    reached = {name for name, grad in zip(nudges, gradients, strict=True) if grad is not None}
    refusals = dict(subject.sites.refusals)
    for site, names in subject.hook_names.items():
        heads = subject.heads_at(site)
        for name in names:
            if fault := _fault(site, calls[name], name in reached, heads, len(tokens[0])):
                refusals.setdefault(site, f"its hook {name} {fault}")
    if not refusals.keys() & {"mlp", "resid"}:  # some MLPs add the stream to their own output
        mlps, streams = subject.hook_names.get("mlp", []), subject.hook_names["resid"][1:]
        for mlp, stream in zip(mlps, streams, strict=False):
            update, after = calls[mlp][0][0], calls[stream][0][0]
            if update.any() and torch.equal(update, after):
                refusals.setdefault("mlp", f"its hook {mlp} sees the whole residual stream")

    stages, readout = subject.stages(), subject.readout
    with torch.no_grad():
        if "resid" in refusals or not readout:
            readout = None
        else:
            final = calls[subject.hook_names["resid"][-1]][0][0]
            try:
                readout = readout if agree(readout(final), plain) else None
            except RuntimeError:  # the widths differ
                readout = None
        if stages:
            fast, rows = last_logits(stages, tokens.cpu().numpy(), subject.device)
            stages = stages if agree(fast[rows], plain[:, -1]) else None
    usable = {site: names for site, names in subject.hook_names.items() if site not in refusals}
    return replace(
        subject,
        sites=subject.sites._replace(names=usable, refusals=refusals),
        readout=readout,
        stages=subject.stages if stages else lambda: None,
    )
