from dataclasses import replace

import numpy as np
import pytest
from helpers import ARCHITECTURES, few, plain_bits, plain_model
from transformers import AutoTokenizer

import mechground
from mechground import NotApplicable, ProbeSettings, ProbeWarning, probes
from mechground.models.engine import scoring
from mechground.probes.distance.measure import neutral_talk
from mechground.probes.shared.scoring import contrasts_of
from mechground.stimuli import Context
from mechground.stimuli.contrasts import sample
from mechground.stimuli.forms.tagged import TaggedStimuli


def plain_scorer(run):
    model, tokenizer = (
        plain_model(run.checkpoint().path),
        AutoTokenizer.from_pretrained(run.checkpoint().path),
    )
    return lambda tokens, word: plain_bits(
        model, tokenizer.encode(" ".join(tokens)), tokenizer.vocab[f"{word}:<LAN>"]
    )


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_gain_equals_a_plain_loop(trained, arch):
    run = trained(arch)
    contexts = [run.stimuli().contexts[i] for i in (0, 1, 10, 13, 20, 130, 135)]
    stimuli, bits = TaggedStimuli("some", tuple(contexts)), plain_scorer(run)
    table = probes.grounding_gain(run.subject(), stimuli)
    for context, row in zip(contexts, table.itertuples(), strict=True):
        match = bits(context.prompt(), context.word)
        foils = {
            u: bits(context.prompt(u), context.word) - match
            for u in stimuli.words
            if u != context.word
        }
        near = (
            [gain for u, gain in foils.items() if u != "bowl"]
            if context.word != "bowl"
            else [np.nan]
        )
        expected = [
            match,
            np.mean(list(foils.values())),
            np.mean(near),
            bits(context.speech(), context.word),
        ]
        assert [row.match, row.gain, row.near_gain, row.no_env] == pytest.approx(
            expected, abs=1e-4, nan_ok=True
        )
        assert row.category == context.extra["category"]


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_gain_starts_at_zero_and_grows(trained, arch):
    run = trained(arch)
    first, last = (probes.grounding_gain(run.subject(s), run.stimuli())["gain"] for s in (0, None))
    assert abs(first.mean()) < 0.1
    assert last.mean() > 2


@pytest.mark.parametrize("control", ["shuffle-env", "shuffle-within"])
@pytest.mark.slow
def test_a_shuffled_control_gains_nothing(trained, easy_data, tmp_path, control):
    recipe = {
        key: trained().manifest["recipe"][key]
        for key in ("stimuli", "steps", "batch", "window", "lr", "muon_lr")
    }
    run = mechground.train(
        easy_data, tmp_path, recipe="tiny", overrides=recipe | {"control": control}
    )
    assert abs(probes.grounding_gain(run.subject(), run.stimuli())["gain"].mean()) < 0.1


def test_each_distinct_prompt_is_scored_once(trained, monkeypatch):
    scored, run = [], scoring.batch_bits
    monkeypatch.setattr(
        scoring,
        "batch_bits",
        lambda self, prompts, targets: scored.extend(prompts) or run(self, prompts, targets),
    )
    probes.grounding_gain(trained().subject(), trained().stimuli())
    assert len(scored) == len(set(scored)) == 24 * 10 + 10


def test_a_word_outside_the_vocabulary_is_left_out_and_named(trained):
    subject, known = trained().subject(), few(trained().stimuli())
    zebra = Context("zebra", ("holds", "zebra"), ("the",))
    with pytest.warns(ProbeWarning, match="1 word .*zebra"):
        table = probes.grounding_gain(subject, TaggedStimuli("x", (*known.contexts, zebra)))
    assert table.equals(probes.grounding_gain(subject, known))
    with pytest.raises(NotApplicable, match="too few"):
        probes.grounding_gain(subject, TaggedStimuli("x", (known.contexts[0], zebra)))


def test_an_overlong_prompt_is_left_out_and_a_clashing_column_renamed(trained):
    first, *rest = few(trained().stimuli()).contexts
    contexts = (
        replace(first, utterance=("the",) * 40),
        *(replace(c, extra={"gain": "x"}) for c in rest),
    )
    with pytest.warns(ProbeWarning, match="1 prompt longer"):
        table = probes.grounding_gain(trained().subject(), TaggedStimuli("x", contexts))
    assert (len(table), table["gain"].dtype, table["stimulus_gain"][0]) == (7, float, "x")


@pytest.mark.parametrize("filler", ["english", "held-out"])
def test_distance_equals_a_plain_loop(trained, filler):
    run = trained()
    stimuli, bits, subject = few(run.stimuli(), 2, 1), plain_scorer(run), run.subject()
    said = ["<MOT>", "look:<LAN>", "i:<LAN>", "found:<LAN>", "the:<LAN>"]
    held_out = subject.encode(" ".join([*said, "<MOT>", "ball:<LAN>"]))
    subject = replace(subject, held_out=np.array([held_out]))
    settings = ProbeSettings(distances=(0, 5, 99), filler=filler)
    with pytest.warns(ProbeWarning, match=r"\[99\] do not fit"):
        table = probes.gain_by_distance(subject, stimuli, settings).query("word == 'ball'")
    context, talk = stimuli.contexts[0], neutral_talk(5) if filler == "english" else said
    for distance, found in zip((0, 5), table["gain"], strict=True):
        tail = context.speech()
        match, mismatch = (
            bits(context.prompt(u)[: -len(tail)] + talk[:distance] + tail, "ball")
            for u in ("ball", "cup")
        )
        assert found == pytest.approx(mismatch - match, abs=1e-4)


def test_a_sample_covers_the_words_and_is_the_same_at_every_checkpoint(trained):
    run = trained()
    first, last = (
        sample(contrasts_of(run.subject(step), run.stimuli(), ProbeSettings()), 24, 0)
        for step in (0, None)
    )
    assert first == last
    assert len({item.word for item in first}) == 24
    assert all(m.prompt != item.match.prompt for item in first for m in item.mismatches)
    assert (
        len(contrasts_of(run.subject(), run.stimuli(), ProbeSettings().full())[0].mismatches) == 23
    )
