"""Products with the blocks' weights in bfloat16. All else stays in float32."""

from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode


class InBfloat16(TorchFunctionMode):
    """The unembedding is left out: GPT-2's logits lie near −100, where bfloat16 moves by halves."""

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.vocabulary = vocabulary

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # GPT-2's Conv1D uses addmm.
        if func is torch.addmm or (func is F.linear and len(args[1]) != self.vocabulary):
            rounded: Any = [x if x is None else x.bfloat16() for x in args]
            return func(*rounded, **kwargs or {}).float()
        return func(*args, **kwargs or {})
