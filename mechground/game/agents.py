"""The speaker and the listener, with EGG's conventions for messages.

Symbol 0 ends a message, one more is always appended, and everything after the first is 0.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn

from mechground.game.gru import GRU, State
from mechground.game.settings import GameSettings

END = 0


class Speech(NamedTuple):
    messages: Int[Tensor, "batch length+1"]
    log_prob: Float[Tensor, " batch"]  # of the symbols up to and with the end
    entropy: Float[Tensor, " batch"]  # their sum, over the message's length with its end


def _image_representation(features: int, hidden: int) -> nn.Module:
    return nn.Sequential(nn.Linear(features, hidden), nn.BatchNorm1d(hidden))


class Speaker(nn.Module):
    def __init__(self, features: int, settings: GameSettings) -> None:
        super().__init__()
        self.length = settings.length
        self.see = _image_representation(features, settings.hidden)
        self.start = nn.Parameter(0.01 * torch.randn(settings.embedding))
        self.embed = nn.Embedding(settings.vocab_size, settings.embedding)
        self.gru = GRU(settings.embedding, settings.hidden)
        self.choose = nn.Linear(settings.hidden, settings.vocab_size)

    def forward(self, state: State, draws: Float[Tensor, "batch length"] | None = None) -> Speech:
        """Speak from the image's representation: by uniform `draws`, or else greedily."""
        batch = len(state)
        messages = torch.full((batch, self.length + 1), END, device=state.device)
        log_prob, entropy = state.new_zeros(batch), state.new_zeros(batch)
        speaking, embedded = torch.arange(batch, device=state.device), self.start.expand(batch, -1)
        for place in range(self.length):
            state = self.gru(embedded, state)
            log_probs = self.choose(state).log_softmax(-1)
            probs = log_probs.exp()
            if draws is None:
                symbols = log_probs.argmax(-1)
            else:
                symbols = (probs.cumsum(-1)[:, :-1] <= draws[speaking, place, None]).sum(-1)
            messages[speaking, place] = symbols
            log_prob = log_prob.index_add(0, speaking, log_probs.gather(1, symbols[:, None])[:, 0])
            entropy = entropy.index_add(0, speaking, -(probs * log_probs).sum(-1))
            going = (symbols != END).nonzero()[:, 0]
            speaking, state = speaking[going], state.index_select(0, going)
            embedded = self.embed(symbols[going])
            if not len(speaking):
                break
        return Speech(messages, log_prob, entropy / ((messages != END).sum(1) + 1))


class Listener(nn.Module):
    def __init__(self, features: int, settings: GameSettings) -> None:
        super().__init__()
        self.temperature = settings.temperature
        self.see = _image_representation(features, settings.hidden)
        self.embed = nn.Embedding(settings.vocab_size, settings.embedding)
        self.gru = GRU(settings.embedding, settings.hidden)

    def forward(self, messages: Int[Tensor, "batch length+1"]) -> State:
        """The state after each message's end. Messages that begin alike share those steps."""
        vocab_size = self.embed.num_embeddings
        heard = self.gru.bias_hh.new_zeros(len(messages), self.gru.hidden_size)
        rows = torch.arange(len(messages), device=messages.device)
        prefix, state = torch.zeros_like(rows), None
        for column in messages.T:
            symbols = column[rows]
            distinct, prefix = (prefix * vocab_size + symbols).unique(return_inverse=True)
            state = self.gru(self.embed(distinct % vocab_size), state, distinct // vocab_size)
            ended, open_ = symbols == END, distinct % vocab_size != END
            heard = heard.index_copy(0, rows[ended], state.index_select(0, prefix[ended]))
            # Only the prefixes that go on are kept, numbered afresh.
            rows, prefix = rows[~ended], (open_.cumsum(0) - 1)[prefix[~ended]]
            state = state.index_select(0, open_.nonzero()[:, 0])
            if not len(rows):
                break
        return heard

    def scores(
        self, heard: State, candidates: Float[Tensor, "batch candidate hidden"]
    ) -> Float[Tensor, "batch candidate"]:
        """Each is scored alone, so their order means nothing and the target can come first."""
        cosines = F.normalize(candidates, dim=-1) * F.normalize(heard, dim=-1)[:, None]
        return cosines.sum(-1) / self.temperature
