"""Patching and ablating every head, against `transformer_lens.patching` and nnsight."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from nnsight import TransformersModel
from numpy.typing import NDArray
from transformer_lens import ActivationCache, patching

from benchmarks.race import OURS, Row, agreement, race
from benchmarks.setting import PRETRAINED, SIZES, Setting
from mechground import Stimuli, Subject, load_stimuli, load_subject
from mechground.models.engine.edits import edits_at
from mechground.models.engine.network import as_bits
from mechground.models.engine.scoring import Query, surprisal
from mechground.probes.shared.scoring import DEFAULTS, contrasts_of
from mechground.stimuli.contrasts import Contrast, sample

_PROMPTS = {"laptop": 50, "large": 12, "pythia-70m": 8, "SmolLM2": 4}
_ROUNDS = 5  # Page faults can double the time of a single round.
_PROJECTIONS = {
    "gpt2": lambda model, layer: model.transformer.h[layer].attn.c_proj,
    "gpt_neox": lambda model, layer: model.gpt_neox.layers[layer].attention.dense,
    "llama": lambda model, layer: model.model.layers[layer].self_attn.o_proj,
}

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
        queries = [
            Query(
                prompt,
                (item.match.target,),
                edits_at("head", (head,), item.match.prompt if self.patched else None),
            )
            for head in heads
            for item, prompt in zip(self.items, self.prompts, strict=True)
        ]
        return surprisal(self.subject, queries).reshape(len(heads), -1).mean(1)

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
            projection = _PROJECTIONS[self.subject.architecture](model, layer)
            with model.trace(tokens, logits_to_keep=1, use_cache=False):
                projection.input[..., columns] = value
                logits = model.output.logits.save()
            found.append(self._mean_log_prob(logits))
        return as_bits(torch.stack(found))


def _row(job: Job, peer: Any, size: str) -> Row:
    layers, width = job.subject.n_layers, job.subject.n_heads
    every = [(layer, head) for layer in range(layers) for head in range(width)]
    # A peer's pass costs the same for every head, so on a larger model it does only four.
    some = every if size == "laptop" else every[:: len(every) // 4 + 1]
    source = job.source()
    laps = race(
        {
            OURS: lambda: job.ours(every),
            "TransformerLens": lambda: job.transformer_lens(some, source),
            "nnsight": lambda: job.nnsight(some, source, peer),
        },
        _ROUNDS,
    )
    ours, scale = laps.pop(OURS), len(every) / len(some)
    expected = ours.result[[every.index(head) for head in some]]
    tolerance = 5e-3 if size in PRETRAINED else 1e-4  # Pythia's large activations round more
    check = agreement([expected] * 2, [lap.result for lap in laps.values()], tolerance, "bits")
    faster, slower = sorted(laps, key=lambda name: laps[name].seconds)
    return Row(
        f"{'Patching' if job.patched else 'Ablating'} every head, {size} model",
        faster,
        ours,
        laps[faster],
        5 if size in PRETRAINED else None,
        f"{len(job.items)} prompts of {len(job.prompts[0])} tokens, {len(every)} heads, of which "
        f"the peers did {len(some)}; {slower} {laps[slower].seconds * scale:.2f} s; "
        f"all {check}",
        scale,
    )


def _rows(subject: Subject, source: str, stimuli: Stimuli, size: str) -> Iterator[Row]:
    options = {"task": "text-generation", "dtype": torch.float32, "device": subject.device}
    peer = TransformersModel(source, dispatch=True, **options)
    items = [
        replace(item, mismatches=tuple(item.aligned))
        for item in contrasts_of(subject, stimuli, DEFAULTS)
        if item.aligned and len(item.match.target) == 1
    ]
    [(length, _)] = Counter(len(item.match.prompt) for item in items).most_common(1)
    items = sample([item for item in items if len(item.match.prompt) == length], _PROMPTS[size], 0)
    for patched in (True, False):
        job = Job(subject, items, patched)
        job.nnsight([(0, 0)], job.source(), peer)  # its first trace sets things up
        yield _row(job, peer, size)


def run(setting: Setting) -> Iterator[Row]:
    for size in SIZES:
        trained = setting.run(size)
        subject, folder = trained.subject(device=setting.device), trained.checkpoint().path
        yield from _rows(subject, str(folder), trained.stimuli("frames"), size)
    for size, name in PRETRAINED.items():
        subject = load_subject(name, device=setting.device)
        yield from _rows(subject, name, load_stimuli("named"), size)
