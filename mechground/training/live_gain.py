"""The gain of the model that is being trained, on a sample, to show while it trains."""

import warnings
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from mechground.core.errors import MechgroundError, ProbeWarning
from mechground.core.progress import log
from mechground.models.architectures.build import build_tokenizer
from mechground.models.engine.network import Size
from mechground.models.engine.scoring import Pass, Query, score_with
from mechground.models.patches import PictureInput
from mechground.models.subject import Subject
from mechground.series.run import open_run
from mechground.stimuli.contrasts import Contrast, sample
from mechground.training.trainer import Trainer

_PROMPTS, _FOILS = 300, 3


class LiveGain:
    """The prompts are the report's, but the plain model scores them, with no hooks."""

    def __init__(self, trainer: Trainer, run: Path) -> None:
        self.trainer, opened = trainer, open_run(run)
        scenes, recipe = opened.scenes(), trainer.recipe
        vocabulary = trainer.windows.vocabulary
        max_tokens = getattr(trainer.model.config, "max_position_embeddings", None)
        self.subject = Subject(
            model=trainer.model,
            tokenizer=build_tokenizer(vocabulary),
            architecture=recipe.arch,
            size=Size(
                recipe.layers, recipe.count_heads(), recipe.width, len(vocabulary), max_tokens
            ),
            pictures=PictureInput(trainer.embedder, scenes.features) if scenes else None,
        )
        self.contrasts: list[Contrast] = []
        try:
            # The report gives these notes, and they are no reason to stop training.
            with warnings.catch_warnings(action="ignore", category=ProbeWarning):
                stimuli = opened.stimuli(device=str(trainer.device))
                rendered = stimuli.render(self.subject, _FOILS, recipe.probes.seed)
            self.contrasts = sample(rendered, _PROMPTS, recipe.probes.seed)
        except MechgroundError as reason:
            log.info("gain is not shown during training: %s", reason)

    def _bits(self, passes: list[Pass], targets: NDArray[np.int64]) -> np.ndarray:
        model, device = self.trainer.model, self.trainer.device
        tokens = torch.tensor([p.prompt for p in passes], device=device)
        embedded = model.get_input_embeddings()(tokens.clamp(min=0))
        if self.subject.pictures is not None:
            embedded = self.subject.pictures.embed(tokens, embedded)
        log_probs = model.lm_head(self.trainer.final_hidden(embedded)[:, -1]).log_softmax(-1)
        # `as_bits` would refuse NaN, but it is for the trainer to say that a run has diverged.
        chosen = log_probs.gather(1, torch.from_numpy(targets).to(device))
        return chosen.cpu().double().numpy() / -np.log(2)

    @torch.no_grad()
    def bits(self) -> float | None:
        """The mean over words, as in the report. None if the stimuli do not suit the run."""
        if not self.contrasts:
            return None
        self.trainer.model.eval()
        queries = [
            Query(example.prompt, (example.target,))
            for contrast in self.contrasts
            for example in (contrast.match, *contrast.mismatches)
        ]
        bits = score_with(self.subject, queries, self._bits)
        match, *mismatches = bits.reshape(len(self.contrasts), -1).T
        words = np.unique([contrast.word for contrast in self.contrasts], return_inverse=True)[1]
        gains = np.mean(mismatches, axis=0) - match
        return float(np.mean(np.bincount(words, gains) / np.bincount(words)))
