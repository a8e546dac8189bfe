"""Fit a tuned lens (Belrose et al., 2023), which reads log P = decode(h + W h + b) from a stream h.

With held-out text, W and b minimise KL(model ‖ lens) on it. Without any, they are a ridge
regression of the last stream on h, over text that the model samples. The stimuli play no part.
"""

import hashlib
import math
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from importlib.resources import files
from itertools import islice

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from torch import Tensor

from mechground.core.errors import NotApplicable
from mechground.core.muon import Muon
from mechground.core.progress import progress
from mechground.corpus.tokens import PAD
from mechground.models.engine.sampling import sample_text
from mechground.models.patches import PictureInput
from mechground.models.subject import Subject
from mechground.models.tokenising import tokenise
from mechground.probes.lens import (
    CHECKED_TOKENS,
    MOST_TEST_TOKENS,
    SAMPLED_TOKENS,
    STEP_TOKENS,
    Settings,
)
from mechground.probes.shared.scoring import DEFAULTS

# After a BOS token alone, many chat models write the same system prompt every time.
_FIRST_WORDS = ("The", "A", "I", "It", "She", "He", "We", "You", "This", "In", "When", "There")
_SAMPLE_LENGTH = 32
_CACHED_FLOATS = 2**27  # half a gigabyte
_LEARNING_RATE = 0.5  # for a stream at right angles to the last one
_MOMENTUM = 0.7

Stream = Float[Tensor, "*batch width"]
Streams = Float[Tensor, "layer token width"]
Windows = NDArray[np.int32]


@dataclass(frozen=True)
class Lens:
    """An affine map for the stream into each block. The last block's output needs none."""

    weight: Float[Tensor, "layer width width"] = field(repr=False)
    bias: Float[Tensor, "layer width"] = field(repr=False)
    # For the tuned and the logit lens, by layer, on text that the fit did not use.
    kl_bits: dict[str, list[float]] = field(default_factory=dict)
    model_hash: str = ""

    def translate(self, resid: Stream, layer: int) -> Stream:
        if layer == len(self.weight):
            return resid
        return resid + resid @ self.weight[layer].T + self.bias[layer]


def _logit_lens(layers: int, width: int, device: torch.device) -> Lens:
    bias = torch.zeros(layers, width, device=device)
    return Lens(bias.new_zeros(layers, width, width), bias)


def weights_hash(subject: Subject) -> str:
    total = hashlib.sha256()
    for weight in subject.model.parameters():
        total.update(weight.detach().cpu().contiguous().numpy().data)
    return total.hexdigest()


def least_squares(streams: Streams, device: torch.device) -> Lens:
    """Minimise Σ ‖h_last − (h + W h + b)‖² + width · ‖W diag(σ)‖², with σ the deviations of h.

    The penalty shrinks towards the logit lens. Its strength is the Bayesian choice if the map is
    expected to explain as much variance as it leaves, so nothing is tuned.
    """
    final, width = streams[-1].to(device), streams.shape[-1]
    lens = _logit_lens(len(streams) - 1, width, device)
    for layer, h in enumerate(stream.to(device) for stream in streams[:-1]):
        change, deviation = final - h, h.std(0, correction=0)
        # A coordinate that is all but constant here may vary in a prompt, so it is not magnified.
        deviation = deviation.clamp(min=0.01 * deviation.median().item() or 1.0)
        standard = (h - h.mean(0)) / deviation
        gram = standard.T @ standard + width * torch.eye(width, device=device)
        solution = torch.linalg.solve(gram, standard.T @ (change - change.mean(0)))
        lens.weight[layer] = solution.T / deviation
        lens.bias[layer] = change.mean(0) - lens.weight[layer] @ h.mean(0)
    return lens


def _at_words(subject: Subject, windows: Windows, first: int = 0) -> list[Streams]:
    """Return each window's streams from position `first` on, without padding or patches."""
    is_word = torch.from_numpy((windows >= 0) & (windows != subject.vocabulary.get(PAD, -1)))
    is_word[:, :first] = False
    streams = torch.stack(subject.activations(windows.tolist(), "resid"), dim=1)
    return [h[:, words.to(h.device)] for h, words in zip(streams, is_word, strict=True)]


def _in_batches(subject: Subject, windows: Windows, first: int = 0) -> Iterator[Streams]:
    size = max(1, STEP_TOKENS // windows.shape[1])
    for batch in np.split(windows, range(size, len(windows), size)):
        yield torch.cat(_at_words(subject, batch, first), dim=1)


def _descend(subject: Subject, start: Lens, windows: Windows, settings: Settings) -> Lens:
    """Lower KL(model ‖ lens) by gradient steps on a correction that is added to `start`."""
    rng, steps = np.random.default_rng(settings.seed), settings.lens_steps
    size, width = min(len(windows), max(1, STEP_TOKENS // windows.shape[1])), start.bias.shape[1]
    cache = dict[int, Streams]()
    room = _CACHED_FLOATS // ((subject.n_layers + 1) * windows.shape[1] * width)  # in windows

    def streams_of(rows: list[int]) -> Streams:
        new = [row for row in rows if row not in cache]
        fresh = dict(zip(new, _at_words(subject, windows[new]) if new else [], strict=True))
        cache.update(islice(fresh.items(), room - len(cache)))
        return torch.cat([fresh[row] if row in fresh else cache[row] for row in rows], dim=1)

    # Centred inputs, and a bias in units of each layer's own scale, need far fewer steps.
    first = streams_of(list(range(size)))
    centres, scales = first[:-1].mean(1), first[:-1].square().mean((1, 2)).sqrt()
    weights = [torch.zeros_like(W, requires_grad=True) for W in start.weight]
    biases = [torch.zeros_like(b, requires_grad=True) for b in start.bias]
    # A stream that already points the way of the last one needs only small steps.
    translated = torch.stack([start.translate(h, layer) for layer, h in enumerate(first[:-1])])
    distances = 1 - torch.cosine_similarity(translated, first[-1], dim=-1).mean(1)
    rates = (_LEARNING_RATE * distances.clamp(min=0.05)).tolist()
    # Muon moves every direction of a map alike, and needs under half of Adam's steps.
    optimizers: list[torch.optim.Optimizer] = []
    for W, b, rate in zip(weights, biases, rates, strict=True):
        adam = torch.optim.Adam([b], rate / math.sqrt(width), (_MOMENTUM, 0.99))
        optimizers += [Muon([W], rate, 0.0, _MOMENTUM), adam]
    schedules = [torch.optim.lr_scheduler.LinearLR(o, 1.0, 0.0, steps) for o in optimizers]
    with progress("fitting the lens", steps, "step", transient=True) as bar:
        for _ in range(steps):
            streams = streams_of(rng.choice(len(windows), size, replace=False).tolist())[:, None]
            target = subject.logits(streams[-1]).softmax(-1)
            for layer, (h, W, b) in enumerate(zip(streams, weights, biases, strict=False)):
                with torch.enable_grad():
                    correction = (h - centres[layer]) @ W.T + scales[layer] * b
                    logits = subject.logits(start.translate(h, layer) + correction)
                    # The gradient of the KL with respect to the lens's logits is Q − P.
                    gradient = logits.detach().softmax(-1).sub_(target).div_(h.shape[1])
                    logits.backward(gradient, inputs=[W, b])
            for optimizer, schedule in zip(optimizers, schedules, strict=True):
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()
            bar.update()
    weight = torch.stack(weights)
    bias = scales[:, None] * torch.stack(biases) - torch.einsum("loi,li->lo", weight, centres)
    return Lens(start.weight + weight, start.bias + bias)


def kl_bits(subject: Subject, lens: Lens, batches: Iterable[Streams]) -> dict[str, list[float]]:
    """Measure the mean KL(model ‖ lens) of the tuned and the logit lens at each layer."""
    total, tokens = np.zeros((2, subject.n_layers + 1)), 0
    for streams in batches:
        tokens += streams.shape[1]
        final = subject.decode(streams[-1:])
        probabilities = final.exp()
        for layer, h in enumerate(streams[:-1]):
            both = subject.decode(torch.stack([lens.translate(h, layer), h]))
            total[:, layer] -= both.sub_(final).mul_(probabilities).sum((1, 2)).cpu().numpy()
    tuned, logit = total / tokens / math.log(2)
    return {"tuned": tuned.tolist(), "logit": logit.tolist()}


def _special_prefix(subject: Subject) -> tuple[int, ...]:
    """Return the tokens, such as BOS, that the tokenizer puts before every text."""
    return tokenise(subject.tokenizer, "").prompt


def _fit_on_samples(subject: Subject, seed: int) -> Lens:
    """Fit on samples, leaving out each one's first word, which many models give a huge stream."""
    prose = files(__package__).joinpath("passages.toml").read_text(encoding="utf-8")
    passages = [subject.token_ids(passage) for passage in tomllib.loads(prose)["passages"]]
    tokens, prefix = [token for passage in passages for token in passage], _special_prefix(subject)
    if 2 * sum(token == subject.unknown_id for token in tokens) >= len(tokens):
        raise NotApplicable("its tokenizer lacks most words of the prose that would check one")
    room = (subject.size.max_tokens or SAMPLED_TOKENS) - len(prefix) - 1
    count = min(_SAMPLE_LENGTH, room)
    starts = [prefix + subject.token_ids(word)[:1] for word in _FIRST_WORDS]
    prefixes = [starts[row % len(starts)] for row in range(SAMPLED_TOKENS // count)]
    _, streams = sample_text(subject, prefixes, count, seed, len(subject.tokenizer))
    lens = least_squares(streams.flatten(1, 2), subject.device)

    length = 1 + min(count, *(len(passage) - 1 for passage in passages))
    windows = np.array([prefix + passage[:length] for passage in passages], np.int32)
    other = torch.cat([*_in_batches(subject, windows, len(prefix) + 1)], dim=1)
    # Unembedding every layer is most of the work, so it is done at evenly spaced tokens.
    checked = other[:, :: math.ceil(other.shape[1] / CHECKED_TOKENS)]
    return replace(lens, kl_bits=kl_bits(subject, lens, [checked]))


def _fit_on_text(subject: Subject, text: Windows, settings: Settings) -> Lens:
    """Fit on three quarters of `text`, and measure the KL on the rest."""
    if len(text) < 2:
        raise NotApplicable("there is too little held-out text to fit a tuned lens on")
    window, prefix = text.shape[1], _special_prefix(subject)
    text = text[: max(2, settings.lens_tokens // window)]
    text = np.insert(text, [0] * len(prefix), prefix, axis=1)[:, :window]
    test, fit = np.split(text, [max(1, min(len(text) // 4, MOST_TEST_TOKENS // window))])
    if subject.tagged or isinstance(subject.pictures, PictureInput):
        # A model that was trained here starts from the logit lens, as in Belrose et al.
        start = _logit_lens(subject.n_layers, subject.size.width, subject.device)
    else:
        batches = _in_batches(subject, fit[: SAMPLED_TOKENS // window], len(prefix) + 1)
        start = least_squares(torch.cat([batch.cpu() for batch in batches], dim=1), subject.device)
    lens = _descend(subject, start, fit, settings)
    return replace(lens, kl_bits=kl_bits(subject, lens, _in_batches(subject, test)))


@torch.no_grad()
def fit_lens(subject: Subject, settings: Settings = DEFAULTS) -> Lens:
    """Fit a tuned lens on `subject.held_out`, or else on text that the model itself samples."""
    subject.require("resid")
    with subject.computing():
        if subject.held_out is not None:
            lens = _fit_on_text(subject, subject.held_out, settings)
        else:
            try:
                lens = _fit_on_samples(subject, settings.seed)
            except NotApplicable as reason:
                lack = "there is no held-out text to fit a tuned lens on"
                raise NotApplicable(f"{lack}, and {reason}") from None
    return replace(lens, model_hash=weights_hash(subject))
