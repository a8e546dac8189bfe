"""Batches are sized by tokens and by free memory."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mechground.models.engine import batching


@given(st.lists(st.integers(1, 40), max_size=60), st.integers(1, 100))
def test_every_prompt_runs_once_unpadded_and_within_the_budget(lengths, budget):
    batches = [rows for rows, _ in batching.in_batches(lengths, len, lambda _: budget)]
    assert sorted(row for rows in batches for row in rows) == list(range(len(lengths)))
    for rows in batches:
        [length] = {lengths[row] for row in rows}
        assert len(rows) == 1 or len(rows) * length <= budget


@given(st.lists(st.integers(1, 40), max_size=60), st.integers(1, 100))
def test_padded_batches_keep_their_order_and_count_each_row_as_the_longest(lengths, budget):
    batches = [rows for rows, _ in batching.in_batches(lengths, len, lambda _: budget, padded=True)]
    assert [row for rows in batches for row in rows] == list(range(len(lengths)))
    for rows in batches:
        assert len(rows) == 1 or len(rows) * max(lengths[row] for row in rows) <= budget


@pytest.mark.parametrize(
    ("device", "free", "tokens"),
    [("cuda", 80e9, 32_768), ("cuda", 1e9, 1024), ("cpu", 80e9, 4096), ("cpu", 1e3, 1)],
)
def test_the_budget_follows_free_memory(monkeypatch, device, free, tokens):
    monkeypatch.setattr(batching, "free_bytes", lambda _: free)
    assert batching.token_budget(torch.device(device), floats_per_token=100_000) == tokens
