"""Read the word's surprisal out of every layer, through the logit lens and a tuned lens."""

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from mechground.core.errors import MechgroundError, NotApplicable, note
from mechground.models.engine.scoring import Bits, Pass, Query, last_streams, score_with, token_bits
from mechground.models.subject import Subject
from mechground.probes.lens import Settings
from mechground.probes.lens.fitting import Lens, fit_lens, weights_hash
from mechground.probes.shared.scoring import DEFAULTS, contrasts_of, tidy
from mechground.stimuli import Stimuli
from mechground.stimuli.contrasts import sample


@torch.no_grad()
def tuned_lens(
    subject: Subject, stimuli: Stimuli, settings: Settings = DEFAULTS, lens: Lens | None = None
) -> pd.DataFrame:
    """Read match and mismatch surprisal from the embedding (layer 0) and after each block.

    Without `lens`, one is fitted. If that cannot be done, only the logit lens is given.
    """
    contrasts = contrasts_of(subject, stimuli, settings)
    contrasts = sample(contrasts, settings.lens_prompts, settings.seed)
    if lens is not None and lens.model_hash != weights_hash(subject):
        raise MechgroundError("This lens was fitted to another checkpoint. Fit one to this one.")
    # A model whose streams cannot be decoded is refused here, before any fitting.
    subject.decode(subject.activations([contrasts[0].match.prompt], "resid")[0][:, -1:])
    try:
        lens = lens or fit_lens(subject, settings)
    except NotApplicable as reason:
        note(f"Only the logit lens is given: {reason}.")
    kinds, layers = ["logit", "tuned"] if lens else ["logit"], range(subject.n_layers + 1)

    def read_out(passes: list[Pass], tokens: NDArray[np.int64]) -> Bits:
        bits = np.empty((*tokens.shape, len(kinds), len(layers)))
        for layer, (h, rows) in enumerate(last_streams(subject, [p.prompt for p in passes])):
            # Both lenses are unembedded at once, since a larger product runs at a higher rate.
            read = torch.cat([h, lens.translate(h, layer)]) if lens else h
            nodes = np.concatenate([rows + len(h) * kind for kind in range(len(kinds))])
            found = token_bits(subject, read, nodes, np.tile(tokens, (len(kinds), 1)))
            bits[:, 0, :, layer] = found.reshape(len(kinds), -1).T
        return bits

    queries = [Query(e.prompt, (e.target,)) for c in contrasts for e in (c.match, *c.mismatches)]
    bits = score_with(subject, queries, read_out, (len(kinds), len(layers)), bool(subject.stages()))
    bits = bits.reshape(len(contrasts), -1, len(kinds), len(layers))
    kl = [lens.kl_bits[kind] for kind in kinds] if lens else np.nan
    axes = {"lens": kinds, "layer": layers}
    return tidy(contrasts, axes, match=bits[:, 0], mismatch=bits[:, 1:].mean(1), held_out_kl=kl)
