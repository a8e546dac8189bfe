"""Random queries with every kind of edit, for comparing the tree with the hooked model."""

import torch

from mechground.models.engine.edits import BY_POSITION, Edit, Part
from mechground.models.engine.scoring import Query


def random_prompt(rng, length):
    """It has only two distinct tokens, so that prompts share much."""
    return tuple(rng.integers(5, 7, length).tolist())


def random_edit(subject, rng, length):
    sites = [site for site in subject.hook_names if site != "mixing"]
    site = sites[rng.integers(len(sites))]
    heads = 1 if site in BY_POSITION else subject.heads_at(site)
    cells = rng.integers(0, (len(subject.hook_names[site]), heads), (rng.integers(1, 4), 2))
    parts = tuple(dict.fromkeys(Part(site, *cell) for cell in cells.tolist()))
    if site == "edge":  # Some key always stays, since the first is never cut.
        return Edit(parts, (-1,), source_positions=tuple(rng.integers(1, 4, 2).tolist()))
    positions = tuple((rng.permutation(length)[:2] - length * rng.integers(2)).tolist())
    edit = Edit(parts, positions if rng.random() < 0.7 else None, [0, 0, 1, -0.5][rng.integers(4)])
    if rng.random() < 0.3:
        width = subject.read([(9,)], site)[0].shape[-1]
        edit = edit._replace(vector=torch.tensor(rng.normal(0, 0.3, width)))
    if edit.positions and rng.random() < 0.3:
        source = random_prompt(rng, rng.integers(1, 7))
        origins = rng.integers(-len(source), len(source), len(positions))
        return edit._replace(source=source, source_positions=tuple(origins.tolist()))
    return edit._replace(source=random_prompt(rng, length)) if rng.random() < 0.5 else edit


def random_query(subject, rng):
    length = int(rng.choice([1, 4, 4, 4, 5]))
    edits = tuple(random_edit(subject, rng, length) for _ in range(rng.integers(4)))
    return Query(random_prompt(rng, length), ((7,), (30, 8)), edits)
