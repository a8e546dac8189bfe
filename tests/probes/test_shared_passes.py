"""In a sweep, the tables about heads share their forward passes."""

from collections import Counter
from dataclasses import replace
from functools import partial

import pandas as pd
import pytest
from prose_models import save_prose_model, write_stimuli

import mechground
from mechground import ProbeSettings, probes
from mechground.models.engine import scoring

SETTINGS = ProbeSettings(prompts=6, foils=1, control_draws=2, threshold=0.02)
TABLES = [
    probes.head_effects,
    probes.ablate_roles,
    probes.ablate_heads,
    probes.top_head_sets,
    probes.opposing_heads,
    probes.swap_heads,
    probes.head_content,
    probes.copy_scores,
    probes.copying_against_gain,
    probes.patch_aggregate_heads,
    partial(probes.patch_sites, sites=["head"]),
]


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prose")
    stimuli = mechground.load_stimuli(write_stimuli(folder / "s.csv"), kind="prose")
    return mechground.load_subject(save_prose_model(folder / "model")), stimuli


def test_no_pass_is_run_twice_and_no_number_changes(case, monkeypatch):
    (subject, stimuli), counts, run = case, Counter(), scoring.batch_bits

    def counting(network, prompts, targets, edits=()):
        counts.update(zip(prompts, map(tuple, edits or [()] * len(prompts)), strict=True))
        return run(network, prompts, targets, edits)

    monkeypatch.setattr(scoring, "batch_bits", counting)
    alone = [table(subject, stimuli, SETTINGS) for table in TABLES]
    assert max(counts.values()) > 2
    counts.clear()
    sharing = replace(subject, memory={})
    for table, expected in zip(TABLES, alone, strict=True):
        pd.testing.assert_frame_equal(table(sharing, stimuli, SETTINGS), expected, atol=1e-4)
    assert max(counts.values()) == 1
