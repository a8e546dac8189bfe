"""A GRU cell for small batches, where moving its weights costs as much as using them.

Autograd would build and add up one gradient of the recurrent matrix for every symbol. This cell
keeps each symbol's two factors instead, and `collect_gradient` multiplies them all at once.
"""

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn

State = Float[Tensor, "batch hidden"]


class GRU(nn.GRUCell):
    """`nn.GRUCell`'s weights and arithmetic."""

    def __init__(self, embedding: int, hidden: int) -> None:
        super().__init__(embedding, hidden)
        self._uses: list[tuple[Tensor, Tensor]] = []

    def forward(  # type: ignore[override]
        self,
        embedded: Float[Tensor, "batch embedding"],
        state: State | None,
        rows: Int[Tensor, " batch"] | None = None,
    ) -> State:
        """No `state` means zeros. With `rows`, each input continues that row of `state`."""
        from_state: Tensor = self.bias_hh
        if state is not None:
            from_state = F.linear(state, self.weight_hh.detach(), self.bias_hh)
            if from_state.requires_grad:
                used = state.detach()
                from_state.register_hook(lambda gradient: self._uses.append((gradient, used)))
            if rows is not None:
                from_state, state = from_state.index_select(0, rows), state.index_select(0, rows)
        reset_x, update_x, new_x = F.linear(embedded, self.weight_ih, self.bias_ih).chunk(3, -1)
        reset_h, update_h, new_h = from_state.chunk(3, -1)
        new = torch.tanh(new_x + torch.sigmoid(reset_x + reset_h) * new_h)
        update = torch.sigmoid(update_x + update_h)
        return (1 - update) * new if state is None else torch.lerp(new, state, update)

    def collect_gradient(self) -> None:
        """Call after `backward`. It overwrites the recurrent matrix's gradient."""
        if self.weight_hh.grad is None:
            self.weight_hh.grad = torch.zeros_like(self.weight_hh)
        if self._uses:
            gradients, states = map(torch.cat, zip(*self._uses, strict=True))
            torch.mm(gradients.T, states, out=self.weight_hh.grad)
        else:
            self.weight_hh.grad.zero_()
        self._uses.clear()
