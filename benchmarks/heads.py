"""Patching and ablating every head, against `transformer_lens.patching` and nnsight."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from nnsight import TransformersModel
from numpy.typing import NDArray
from transformer_lens import ActivationCache, patching

from benchmarks.race import OURS, Row, agreement, race
from benchmarks.setting import SIZES, Setting
from mechground import Subject
from mechground.models.engine import Edit, surprisal
from mechground.models.subject import as_bits
from mechground.probes.scoring import DEFAULTS, contrasts_of
from mechground.stimuli.contrasts import Contrast, sample

_PROMPTS = {"laptop": 50, "large": 12}
_ROUNDS = {"laptop": 5, "large": 2}

Heads = Sequence[tuple[int, int]]


class Job:
    """Mean surprisal with each head patched from match into mismatch, or zeroed in the match."""

    def __init__(self, subject: Subject, items: Sequence[Contrast], patched: bool) -> None:
        self.subject, self.items, self.patched = subject, items, patched
        self.prompts = [
            item.mismatches[0].prompt if patched else item.match.prompt for item in items
        ]
        self.tokens = torch.tensor(self.prompts, device=subject.device)
        self.clean = torch.tensor([item.match.prompt for item in items], device=subject.device)

    def _mean_log_prob(self, logits: torch.Tensor) -> torch.Tensor:
        answers = [item.match.target[0] for item in self.items]
        return logits[:, -1].log_softmax(-1)[range(len(answers)), answers].mean()

    def ours(self, heads: Heads) -> NDArray[np.float64]:
        edits = [
            Edit(prompt, (item.match.target,), (head,), item.match.prompt if self.patched else None)
            for head in heads
            for item, prompt in zip(self.items, self.prompts, strict=True)
        ]
        return surprisal(self.subject, edits, "head").reshape(len(heads), -1).mean(1)

    def source(self) -> ActivationCache:
        """What the peers put in. It is computed off the clock, which favours them."""
        pairs = zip(
            self.subject.hook_names["head"],
            self.subject.read(self.clean.tolist(), "head"),
            strict=True,
        )
        return ActivationCache({name: z * self.patched for name, z in pairs}, self.subject.model)

    @torch.no_grad()
    def transformer_lens(self, heads: Heads, source: ActivationCache) -> NDArray[np.float64]:
        return as_bits(
            patching.generic_activation_patch(
                self.subject.model,
                self.tokens,
                source,
                self._mean_log_prob,
                patching.layer_head_vector_patch_setter,
                "z",
                index_df=pd.DataFrame(heads, columns=["layer", "head"]),
            )
        )

    @torch.no_grad()
    def nnsight(self, heads: Heads, source: ActivationCache, model: Any) -> NDArray[np.float64]:
        found, tokens = [], self.tokens
        for layer, head in heads:
            value = source[self.subject.hook_names["head"][layer]][:, :, head]
            columns = slice(head * value.shape[-1], (head + 1) * value.shape[-1])
            with model.trace(tokens):
                model.transformer.h[layer].attn.c_proj.input[..., columns] = value
                logits = model.lm_head.output.save()
            found.append(self._mean_log_prob(logits))
        return as_bits(torch.stack(found))


def _row(job: Job, peer: Any, size: str) -> Row:
    layers, width = job.subject.n_layers, job.subject.n_heads
    every = [(layer, head) for layer in range(layers) for head in range(width)]
    # A peer's pass costs the same for every head, so on the large model it does one a layer.
    some, source = (
        every if size == "laptop" else [(n, n % width) for n in range(layers)],
        job.source(),
    )
    laps = race(
        {
            OURS: lambda: job.ours(every),
            "TransformerLens": lambda: job.transformer_lens(some, source),
            "nnsight": lambda: job.nnsight(some, source, peer),
        },
        _ROUNDS[size],
    )
    ours, scale = laps.pop(OURS), len(every) / len(some)
    expected = ours.result[[every.index(head) for head in some]]
    check = agreement([expected] * 2, [lap.result for lap in laps.values()], 1e-4, "bits")
    faster, slower = sorted(laps, key=lambda name: laps[name].seconds)
    return Row(
        f"{'Patching' if job.patched else 'Ablating'} every head, {size} model",
        faster,
        ours,
        laps[faster],
        4,
        f"{len(job.items)} prompts of {len(job.prompts[0])} tokens, {len(every)} heads, of which "
        f"the peers did {len(some)}; {slower} {laps[slower].seconds * scale:.2f} s; "
        f"all {check}",
        scale,
    )


def run(setting: Setting) -> Iterator[Row]:
    for size in SIZES:
        trained = setting.run(size)
        subject = trained.subject(device=setting.device)
        peer = TransformersModel(
            str(trained.checkpoint().path),
            task="text-generation",
            dispatch=True,
            device=subject.device,
        )
        items = contrasts_of(subject, trained.stimuli("frames"), DEFAULTS)
        [(length, _)] = Counter(len(item.match.prompt) for item in items).most_common(1)
        items = sample(
            [item for item in items if len(item.match.prompt) == length], _PROMPTS[size], 0
        )
        for patched in (True, False):
            yield _row(Job(subject, items, patched), peer, size)
