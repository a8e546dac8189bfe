"""TransformerLens's induction score, on token ids and for every architecture's mixing matrix."""

from collections.abc import Sequence

import numpy as np
import torch
from transformer_lens.head_detector import get_induction_head_detection_pattern

from mechground.models.engine.examples import Prompt
from mechground.models.engine.network import Network, require_numbers
from mechground.models.engine.scoring import Bits


def induction_scores(network: Network, prompts: Sequence[Prompt]) -> Bits:
    """As (prompt, layer, head): the share of a head's attention that falls on the token after an
    earlier copy of the current one. Mamba-2's signed weights count by their size.

    The library's `detect_head` takes text, and random tokens do not survive being decoded.
    """
    if "mixing" not in network.hook_names:
        return np.full((len(prompts), network.n_layers, network.n_heads), np.nan)

    def shares(rows: list[int]) -> Bits:
        batch = [prompts[row] for row in rows]
        A = require_numbers(torch.stack(network.activations(batch, "mixing"), dim=1)).abs()
        patterns = [get_induction_head_detection_pattern(torch.tensor([p])) for p in batch]
        wanted = torch.stack(patterns).to(A)[:, None, None]
        total = A.sum((-2, -1)).clamp(min=torch.finfo(A.dtype).tiny)
        return ((A * wanted).sum((-2, -1)) / total).cpu().double().numpy()

    return np.stack(network.by_row(list(map(len, prompts)), shares))
