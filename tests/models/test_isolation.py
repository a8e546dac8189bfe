"""Results do not depend on other threads or on the caller's settings, and NaN is never scored."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import few

from mechground import MechgroundError, Patch, ProbeSettings, Zero, probes, train
from mechground.core.arithmetic import full_precision
from mechground.models.engine.edges import Trial, edge_scores
from mechground.models.engine.graph import Graph
from mechground.probes.word_circuits.measure import word_circuits

PROMPTS, TARGETS = [(5, 6, 7, 8), (5, 6, 9, 8)], [10, 11]


@pytest.fixture(scope="module")
def subject(trained):
    return trained().subject(device="cpu")


def uses_of(subject):
    hooked, trial = replace(subject, stages=lambda: None), Trial(0, *PROMPTS, (10,), (11,))
    return [
        lambda: subject.surprisal_bits(PROMPTS, TARGETS),
        lambda: subject.surprisal_bits(PROMPTS, TARGETS, edits=Zero("mlp0")),
        lambda: hooked.surprisal_bits(PROMPTS, TARGETS, edits=Patch("0.1", PROMPTS[0])),
        lambda: subject.run(PROMPTS, {("head", 0): lambda z: -z}),
        lambda: subject.read(PROMPTS, "resid")[-1],
        lambda: subject.decode(torch.ones(1, 1, subject.size.width).cumsum(-1)).detach(),
        lambda: edge_scores(Graph(subject), [trial], "logit_diff", 1),
    ]


def test_a_pass_that_is_under_way_does_not_reach_other_threads(subject):
    for use in uses_of(subject):
        expected, others = use(), []
        with ThreadPoolExecutor(1) as pool:

            def start_another(stream, use=use, others=others, pool=pool):
                if threading.current_thread() is threading.main_thread():
                    others.append(pool.submit(use))
                    wait(others, timeout=0.2)  # Without a lock, it would finish in this time.
                return stream.flip(-1)

            subject.run(PROMPTS, {("resid", 1): start_another}, edits=Zero("0.0"))
        np.testing.assert_array_equal(others[0].result(), expected)


def test_many_threads_get_the_results_of_one(subject):
    uses = uses_of(subject)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda use: use(), uses * 6))
    for result, expected in zip(found, [use() for use in uses] * 6, strict=True):
        np.testing.assert_array_equal(result, expected)


def precisions():
    backends = torch.backends
    operations = backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul
    return [operation.fp32_precision for operation in operations]


@contextmanager
def older_setting():
    before = precisions()
    torch.set_float32_matmul_precision("medium")
    try:
        yield
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.backends.cuda.matmul.fp32_precision = before[0]
        torch.backends.mkldnn.matmul.fp32_precision = before[2]


@contextmanager
def newer_setting():
    before = precisions()
    with torch.backends.flags(fp32_precision="tf32"):
        yield
    assert precisions()[0] == before[0]


@pytest.mark.parametrize("setting", [older_setting, newer_setting, lambda: torch.autocast("cpu")])
def test_the_callers_precision_is_not_used_and_is_restored(trained, subject, setting):
    stimuli, settings, seen = few(trained().stimuli()), ProbeSettings(prompts=2), []
    uses = [
        *uses_of(subject),
        lambda: probes.attribute_logits(subject, stimuli, settings)["logits"],
        lambda: np.stack(word_circuits(subject, stimuli, settings)["ov"]),
    ]
    expected = [use() for use in uses]
    with setting():
        callers = precisions()
        for use, alone in zip(uses, expected, strict=True):
            np.testing.assert_array_equal(use(), alone)
        subject.run(PROMPTS, {("resid", 0): lambda _: seen.extend(precisions())})
        assert seen == ["ieee"] * 3
        assert precisions() == callers


def test_settings_hold_until_the_last_user_has_finished():
    before, first, second = precisions(), full_precision(), full_precision()
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert precisions() == ["ieee"] * 3 != before
    second.__exit__(None, None, None)
    assert precisions() == before


def test_the_arithmetic_is_described_without_torch():
    script = "import sys, mechground.core.arithmetic as a; a.describe_arithmetic()"
    subprocess.run(
        [sys.executable, "-c", f"{script}; assert 'torch' not in sys.modules"], check=True
    )


def test_outputs_that_are_not_numbers_are_refused(trained):
    subject, stimuli = trained().subject(device="cpu"), few(trained().stimuli())
    subject.model.ln_final.weight.data[0] = torch.nan
    for use in (
        lambda: probes.grounding_gain(subject, stimuli),
        lambda: probes.saliency_flow(subject, stimuli),
        lambda: probes.attribute_logits(subject, stimuli),
        lambda: subject.top_k(PROMPTS),
        *uses_of(subject)[:3],
        uses_of(subject)[-1],
    ):
        with pytest.raises(MechgroundError, match=r"not a number \(NaN\)"):
            use()


@pytest.mark.parametrize(
    "call",
    [
        lambda subject: subject.run([[True, False]]),
        lambda subject: subject.run(torch.ones(1, 3, dtype=torch.bool)),
        lambda subject: subject.surprisal_bits(PROMPTS, [True, False]),
        lambda subject: subject.surprisal_bits(PROMPTS, np.ones((2, 2), bool)),
        lambda subject: subject.top_k(PROMPTS, True),
        lambda subject: subject.run(PROMPTS, {("resid", True): lambda x: x}),
    ],
)
def test_booleans_are_not_read_as_numbers(subject, call):
    with pytest.raises(MechgroundError, match="True"):
        call(subject)


def test_training_ignores_the_callers_precision_and_gradient_mode(easy_data, tmp_path):
    def losses(name):
        options = {"recipe": "tiny", "overrides": {"steps": 3, "precision": "float32"}}
        run = train(easy_data, tmp_path / name, device="cpu", **options)
        return run.checkpoint().record()["validation_bits"]

    expected = losses("alone")
    with older_setting(), torch.no_grad():
        assert losses("beside") == expected
