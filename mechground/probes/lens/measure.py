"""The tuned lens (Belrose et al., 2023) beside the logit lens.

    log P = decode(h + W h + b)

W and b start at zero, where this is the logit lens, and are fitted for each layer to minimise
KL(model ‖ lens) on held-out corpus text. The stimuli play no part in the fit.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from torch import Tensor

from mechground.core.errors import MechgroundError, NotApplicable, note
from mechground.core.muon import Muon
from mechground.core.progress import progress
from mechground.corpus.tokens import PAD
from mechground.models.engine.network import as_bits
from mechground.models.engine.scoring import Bits, Edit, Pass, score_with
from mechground.models.subject import Subject
from mechground.probes.lens import Settings
from mechground.probes.shared.scoring import DEFAULTS, contrasts_of, tidy
from mechground.stimuli import Stimuli
from mechground.stimuli.contrasts import sample

_TOKENS_PER_STEP = 512
_MAX_TEST_TOKENS = 8192
_KEPT_FLOATS = 2**27  # half a gigabyte
_LEARNING_RATE = 0.5  # for a layer at right angles to the last
_MOMENTUM = 0.7

Stream = Float[Tensor, "batch pos width"]
Streams = Float[Tensor, "layer pos width"]


@dataclass(frozen=True)
class Lens:
    """Translators for the embedding and for each block's output but the last, which needs none."""

    weight: Float[Tensor, "layer width width"] = field(repr=False)
    bias: Float[Tensor, "layer width"] = field(repr=False)
    kl_bits: dict[str, list[float]]  # per layer, on text that the fit did not use
    model_hash: str

    def translate(self, resid: Stream, layer: int) -> Stream:
        if layer == len(self.weight):
            return resid
        return resid + resid @ self.weight[layer].T + self.bias[layer]


def _hash(subject: Subject) -> str:
    total = hashlib.sha256()
    for weight in subject.model.parameters():
        total.update(weight.detach().cpu().contiguous().numpy().data)
    return total.hexdigest()


def _at_words(subject: Subject, windows: NDArray[np.int32]) -> list[Streams]:
    """Each window's residual streams, without padding and patches."""
    kept = torch.from_numpy((windows >= 0) & (windows != subject.vocabulary.get(PAD, -1)))
    streams = torch.stack(subject.activations(windows.tolist(), "resid"), dim=1)
    return [layers[:, words.to(layers.device)] for layers, words in zip(streams, kept, strict=True)]


class _Pool:
    """Windows whose streams are computed once and kept, as far as they fit a fixed budget."""

    def __init__(self, subject: Subject, windows: NDArray[np.int32]) -> None:
        self.subject, self.windows, self.kept = subject, windows, dict[int, Streams]()
        self.room = _KEPT_FLOATS

    def streams(self, rows: Sequence[int]) -> Streams:
        new = [row for row in rows if row not in self.kept]
        fresh = (
            dict(zip(new, _at_words(self.subject, self.windows[new]), strict=True)) if new else {}
        )
        for row, streams in fresh.items():
            if streams.numel() <= self.room:
                self.kept[row], self.room = streams, self.room - streams.numel()
        return torch.cat([fresh[row] if row in fresh else self.kept[row] for row in rows], dim=1)


@torch.no_grad()
def _held_out_kl(
    subject: Subject, lens: Lens, windows: NDArray[np.int32]
) -> dict[str, list[float]]:
    total, tokens = np.zeros((2, subject.n_layers + 1)), 0
    size = max(1, _TOKENS_PER_STEP // windows.shape[1])
    for batch in np.split(windows, range(size, len(windows), size)):
        streams = torch.cat(_at_words(subject, batch), dim=1)[:, None]
        tokens += streams.shape[2]
        final = subject.decode(streams[-1])
        odds = final.exp()
        for layer, h in enumerate(streams[:-1]):
            for row, read in enumerate([lens.translate(h, layer), h]):
                total[row, layer] += (odds * (final - subject.decode(read))).sum().item()
    tuned, logit = total / tokens / math.log(2)
    return {"tuned": tuned.tolist(), "logit": logit.tolist()}


def fit_lens(subject: Subject, settings: Settings = DEFAULTS) -> Lens:
    """Fit a tuned lens on `subject.held_out`, keeping a quarter of it back to measure the KL."""
    if subject.held_out is None or len(subject.held_out) < 2:
        raise NotApplicable("there is no held-out text to fit a tuned lens on")
    window = subject.held_out.shape[1]
    text = subject.held_out[: max(2, settings.lens_tokens // window)]
    test, fit = np.split(text, [max(1, min(len(text) // 4, _MAX_TEST_TOKENS // window))])
    rng = np.random.default_rng(settings.seed)
    size = min(len(fit), max(1, _TOKENS_PER_STEP // window))

    # Fitting on centred inputs, with the bias in units of each layer's own scale, reaches the same
    # affine maps in far fewer steps.
    pool = _Pool(subject, fit)
    sampled = pool.streams(range(size))
    first, final = sampled[:-1], sampled[-1]
    centre, scale, width = first.mean(1), first.square().mean((1, 2)).sqrt(), first.shape[-1]
    weights = [first.new_zeros(width, width).requires_grad_() for _ in centre]
    biases = [first.new_zeros(width).requires_grad_() for _ in centre]
    # A layer that already points the way of the last one needs only a small map, and small steps.
    apart = (1 - torch.cosine_similarity(first, final, dim=-1).mean(1)).clamp(min=0.05)
    rates = (_LEARNING_RATE * apart).tolist()
    # Muon moves every direction of the map alike, and needs under half of Adam's steps.
    optimizers = [Muon([W], rate, 0.0, _MOMENTUM) for W, rate in zip(weights, rates, strict=True)]
    groups = [
        {"params": [b], "lr": r / math.sqrt(width)} for b, r in zip(biases, rates, strict=True)
    ]
    every = [*optimizers, torch.optim.Adam(groups, betas=(_MOMENTUM, 0.99))]
    schedules = [torch.optim.lr_scheduler.LinearLR(o, 1.0, 0.0, settings.lens_steps) for o in every]
    bar = progress("fitting the lens", settings.lens_steps, "step", transient=True)
    for _ in range(settings.lens_steps):
        streams = pool.streams(rng.choice(len(fit), size, replace=False).tolist())[:, None]
        with torch.no_grad():
            target = subject.logits(streams[-1]).softmax(-1)
        for h, W, b, mean, unit in zip(streams, weights, biases, centre, scale, strict=False):
            with torch.enable_grad():
                logits = subject.logits(h + (h - mean) @ W.T + unit * b)
                # The gradient of the KL with respect to the lens's logits is Q − P.
                slope = logits.detach().softmax(-1).sub_(target).div_(h.shape[1])
                logits.backward(slope, inputs=[W, b])
        for optimizer, schedule in zip(every, schedules, strict=True):
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        bar.update()
    bar.close()

    weight = torch.stack(weights).detach()
    bias = scale[:, None] * torch.stack(biases).detach() - torch.einsum(
        "loi,li->lo", weight, centre
    )
    lens = Lens(weight, bias, {}, _hash(subject))
    lens.kl_bits.update(_held_out_kl(subject, lens, test))
    return lens


@torch.no_grad()
def tuned_lens(
    subject: Subject,
    stimuli: Stimuli,
    settings: Settings = DEFAULTS,
    lens: Lens | None = None,
) -> pd.DataFrame:
    """Match and mismatch surprisal read from the embedding (layer 0) and after each block.

    Without `lens` one is fitted; if there is no text for that, only the logit lens is given.
    """
    contrasts = contrasts_of(subject, stimuli, settings)
    contrasts = sample(contrasts, settings.lens_prompts, settings.seed)
    if lens is not None and lens.model_hash != _hash(subject):
        raise MechgroundError("This lens was fitted to another checkpoint. Fit one to this one.")
    try:
        lens = lens or fit_lens(subject, settings)
    except NotApplicable as reason:
        note(f"Only the logit lens is given: {reason}.")
    kinds, layers = ["logit", "tuned"] if lens else ["logit"], range(subject.n_layers + 1)

    def read_out(passes: list[Pass], tokens: NDArray[np.int64]) -> Bits:
        rows = {prompt: row for row, prompt in enumerate(dict.fromkeys(p.prompt for p in passes))}
        at, bits = (
            [rows[p.prompt] for p in passes],
            np.empty((*tokens.shape, len(kinds), len(layers))),
        )
        for layer, stream in enumerate(subject.activations(list(rows), "resid")):
            h = stream[:, -1:]
            for kind, read in enumerate([h, lens.translate(h, layer)] if lens else [h]):
                bits[:, 0, kind, layer] = as_bits(
                    subject.decode(read)[at, 0, tokens[:, 0].tolist()]
                )
        return bits

    edits = [Edit(e.prompt, (e.target,)) for c in contrasts for e in (c.match, *c.mismatches)]
    bits = score_with(subject, edits, read_out, (len(kinds), len(layers)))
    bits = bits.reshape(len(contrasts), -1, len(kinds), len(layers))
    kl_bits = [lens.kl_bits[kind] for kind in kinds] if lens else np.nan
    axes = {"lens": kinds, "layer": layers}
    return tidy(
        contrasts, axes, match=bits[:, 0], mismatch=bits[:, 1:].mean(1), held_out_kl=kl_bits
    )
