"""What the agents do on a group of inputs, with the speaker greedy and batch-norm frozen."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.stats import hypergeom

from mechground.game.agents import END, Listener, Speaker
from mechground.game.board import Group
from mechground.stats.similarity import MAX_ITEMS, cosine_distances, edit_distances, unit_ranks


def expected_accuracy(scores: NDArray[np.floating], distractors: int) -> NDArray[np.float64]:
    """Each target's chance of winning, over every set of distractors that could be drawn.

    `scores` is (message, candidate) for one category, with each message's target on the diagonal.
    A tie is broken at random.
    """
    of_target, others = scores.diagonal()[:, None], len(scores) - 1
    worse, tied = (scores < of_target).sum(1), (scores == of_target).sum(1) - 1
    none_better = hypergeom.pmf(distractors, others, worse + tied, distractors)
    ties = np.arange(distractors + 1)[:, None]
    share = hypergeom.pmf(ties, np.maximum(worse + tied, distractors), tied, distractors) / (
        ties + 1
    )
    return none_better * share.sum(0)


class GroupEvaluator:
    """Measures one group again and again, ranking its images' own distances once."""

    def __init__(self, group: Group, device: torch.device) -> None:
        self.group, self.features = group, torch.from_numpy(group.features).to(device)
        # Identical inputs must get identical scores, which a batched product does not promise.
        _, first, same = np.unique(group.features, axis=0, return_index=True, return_inverse=True)
        self.duplicates = first, same
        self.sample = np.sort(np.random.default_rng(0).permutation(len(group.labels))[:MAX_ITEMS])
        self.image_ranks = unit_ranks(cosine_distances(group.features[self.sample]))

    @torch.no_grad()
    def __call__(
        self, speaker: Speaker, listener: Listener
    ) -> tuple[dict[str, float], NDArray[np.int64]]:
        """The measures, and the message for each input."""
        by_speaker, by_listener = (a.eval().see(self.features) for a in (speaker, listener))
        spoken = speaker(by_speaker).messages
        heard, seen = F.normalize(listener(spoken), dim=1), F.normalize(by_listener, dim=1)
        messages, chances = spoken.cpu().numpy(), []
        first, same = self.duplicates
        for label in np.unique(self.group.labels):
            rows = np.flatnonzero(self.group.labels == label)
            distinct, column = np.unique(first[same[rows]], return_inverse=True)
            scores = (heard[rows] @ seen[distinct].T).cpu().numpy()[:, column]
            chances.append(expected_accuracy(scores, self.group.distractors))
        spaces = (cosine_distances(r.cpu().numpy()[self.sample]) for r in (by_speaker, by_listener))
        speaker_ranks, listener_ranks = map(unit_ranks, spaces)
        measures = {
            "accuracy": np.concatenate(chances).mean(),
            "rsa_sl": speaker_ranks @ listener_ranks,
            "rsa_si": speaker_ranks @ self.image_ranks,
            "rsa_li": listener_ranks @ self.image_ranks,
            "topsim": unit_ranks(edit_distances(messages[self.sample], END)) @ self.image_ranks,
            "messages": len(np.unique(messages, axis=0)),
        }
        return {name: float(value) for name, value in measures.items()}, messages
