"""`doctor`, and the other work that takes a device, on a stand-in for a GPU."""

import os

import numpy as np
import pandas as pd
import pytest
from helpers import ARCHITECTURES, ROOT, python
from tiny_models import save_tiny
from tiny_vlms import save_vlm, write_scenes

from mechground import MechgroundError
from mechground.pipeline import doctor
from mechground.training.trainer import Trainer

pytestmark = pytest.mark.slow


def with_stand_in(script, folder):
    start = "import mechground, pytest, stand_in_device, torch\nstand_in_device.register()\n"
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")])}
    return python("-c", start + script, cwd=folder, env=env)


def test_no_architecture_or_probe_leaves_a_tensor_on_the_cpu(tmp_path):
    script = """
there = torch.ones(2, device="standin")
for stray in (lambda: there + torch.ones(2), lambda: torch.ones(2)[there.long()], there.numpy):
    with pytest.raises((RuntimeError, TypeError)):
        stray()
from mechground.pipeline.doctor import examine
for line in examine("standin"):
    print(line)
"""
    lines = with_stand_in(script, tmp_path).splitlines()
    assert [line.split()[0] for line in lines if "  ok  " in line] == ARCHITECTURES
    assert lines[-1] == "All checks passed."


def test_nor_do_pictures_circuits_or_the_game(shapes_data, shapes, tmp_path):
    save_tiny(tmp_path / "llama", "llama")
    (tmp_path / "pairs.csv").write_text("clean,corrupt,answer,foil\nw3 w4 w5,w3 w9 w5,w11,w12")
    save_vlm(tmp_path / "vlm", "idefics3")
    script = f"""
from mechground.report import page, rendering
stand_in_device.has_float64 = False
with pytest.raises(TypeError, match="float64"):
    torch.ones(2, device="standin").double()
llama, prompts = mechground.load_subject("llama", device="standin"), [(3, 4, 5), (3, 4)]
edits = [mechground.Add("mlp0", [0.5] * llama.size.width), mechground.Scale("1.0", 2)]
edits.append(mechground.Patch("0.1", (6, 7, 8, 9), positions=-1, source_positions=1))
for hooks in (None, {{("resid", 0): lambda x: x}}):
    llama.run(prompts, hooks, edits=edits)
page.publish = rendering.publish = lambda *_: None
there, small = dict(device="standin"), dict(control_draws=1, prompts=2, patching_prompts=1)
changes = dict(stimuli="shapes", steps=2)
mechground.train({str(shapes_data)!r}, "run", recipe="tiny", overrides=changes, **there)
seen = dict(model="vlm", images="images", annotations={str(write_scenes(tmp_path))!r}, out="seen")
boxes = {str(shapes / "instances.json")!r}
for options in (dict(runs="run", steps="last", annotations=boxes), seen):
    [end] = mechground.make_report(**options, overrides=small, **there).summary["checkpoints"]
    print(bool(end["blanking"]))
circuit = mechground.find_circuit("llama", "pairs.csv", "circuit", sizes=[110], **there)
print(round(circuit.summary["checkpoints"][0]["faithfulness"]["110"], 2))
game = dict(hidden=8, epochs=1, noise=8, per_category=10)
scenes = dict(images={str(shapes / "images")!r}, annotations=boxes)
played = mechground.play_game(**scenes, encoders="pixels", seeds=[1], overrides=game, **there)
print(played.page.exists())
"""
    assert with_stand_in(script, tmp_path).split() == ["True", "True", "1.0", "True"]


def test_doctor_names_what_fails_and_goes_on(cli, monkeypatch):
    update = Trainer.update

    def broken(self):
        if self.recipe.arch == "llama":
            raise RuntimeError("no kernel image")
        return update(self)

    monkeypatch.setattr(Trainer, "update", broken)
    monkeypatch.setattr(doctor, "TRAINABLE", ("llama", "lstm"))
    status, out, error = cli("doctor", "--device", "cpu")
    assert "llama  FAILED  training: no kernel image\n  lstm   ok" in out
    assert status == 1
    assert "Checks failed on cpu: llama." in error


@pytest.mark.parametrize(
    "found", [[1.0, 4.2, np.nan], [1.0, np.nan, np.nan], [1.0, 4.0, 0.0], [1.0]]
)
def test_a_number_that_differs_from_the_cpus_is_a_fault(found):
    expected = pd.DataFrame({"gain": [1.0, 4.0, np.nan]})
    assert doctor.largest_difference(expected + 1e-3, expected) == pytest.approx(1e-3)
    with pytest.raises(MechgroundError, match="CPU"):
        doctor.largest_difference(pd.DataFrame({"gain": found}), expected)
