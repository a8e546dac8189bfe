"""What training shows while it runs: the gain, and TensorBoard's curves."""

import logging
from dataclasses import replace

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mechground
from mechground import MechgroundError
from mechground.stimuli.contrasts import shuffled
from mechground.training import live_gain
from mechground.training.trainer import Trainer

pytestmark = pytest.mark.slow


def train(data, out, log="tensorboard", **overrides):
    overrides = {"stimuli": "playroom", "lr": 0.04, "precision": "float32"} | overrides
    return mechground.train(data, out, recipe="tiny", overrides=overrides, device="cpu", log=log)


def curve(run, name):
    events = EventAccumulator(str(run.path / "tensorboard")).Reload()
    return [(point.step, point.value) for point in events.Scalars(name)]


def as_sampled(run):
    """Every prompt of a sample has as many foil pictures as the prompt with fewest."""
    stimuli, seed = run.stimuli(), run.settings.seed
    fewest = min(len(context.foil_images) for context in stimuli.contexts)
    contexts = [
        replace(context, foil_images=tuple(shuffled(context.foil_images, seed, index)[:fewest]))
        for index, context in enumerate(stimuli.contexts)
    ]
    return replace(stimuli, contexts=tuple(contexts))


@pytest.mark.parametrize(
    ("dataset", "stimuli"), [("easy_data", "playroom"), ("shapes_data", "shapes")]
)
def test_the_live_gain_is_the_probes_gain_on_the_same_prompts(
    request, tmp_path, monkeypatch, caplog, dataset, stimuli
):
    monkeypatch.setattr(live_gain, "_PROMPTS", 10_000)
    monkeypatch.setattr(live_gain, "_FOILS", 99)
    with caplog.at_level(logging.INFO, "mechground"):
        run = train(request.getfixturevalue(dataset), tmp_path / "run", stimuli=stimuli)
    table = mechground.probes.grounding_gain(run.subject(device="cpu"), as_sampled(run))
    expected = table.groupby("word")["gain"].mean().mean()
    assert abs(expected) > 1e-4
    assert curve(run, "gain/sampled_bits")[-1] == (20, pytest.approx(expected, abs=1e-5))
    assert caplog.text.count("gain about") == 3


def test_a_continued_run_has_each_step_once(data, tmp_path, monkeypatch):
    update, stops = Trainer.update, [14]

    def interrupted(self):
        if self.tally.step in stops:
            raise KeyboardInterrupt(stops.pop())
        return update(self)

    monkeypatch.setattr(Trainer, "update", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(data, tmp_path / "run")
    run = train(data, tmp_path / "run")
    steps, losses = zip(*curve(run, "loss/train_bits"), strict=True)
    assert steps == tuple(range(1, 21))
    assert sum(losses[10:]) / 10 == pytest.approx(run.checkpoint().record()["train_bits"])
    saved = [(c.step, pytest.approx(c.record()["validation_bits"])) for c in run.checkpoints]
    assert curve(run, "loss/validation_bits") == saved


def test_an_unknown_or_missing_log_is_refused_before_training(data, tmp_path, monkeypatch):
    with pytest.raises(MechgroundError, match="tensorboard"):
        train(data, tmp_path / "run", log="wandb")
    monkeypatch.setattr("mechground.training.curves.find_spec", lambda _: None)
    with pytest.raises(MechgroundError, match="pip install tensorboard"):
        train(data, tmp_path / "run")
    assert not (tmp_path / "run").exists()
