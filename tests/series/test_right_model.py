"""The model that is scored is the one that was named."""

import json
import shutil

import pytest
import torch
from prose_models import save_prose_model, write_stimuli
from safetensors.torch import load_file
from tiny_models import save_tiny, tiny_model

import mechground
from mechground import MechgroundError, load_subject, open_run
from mechground.series.timeline import moment_of, timeline

PROMPT = (5, 6, 7)


@torch.no_grad()
def is_model(subject, model):
    expected = model(input_ids=torch.tensor([PROMPT])).logits[0, -1].log_softmax(-1)
    return torch.allclose(subject.run([PROMPT])[0], expected, atol=1e-4)


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_a_mirror_needs_no_listing_and_a_cached_model_no_hub(hub, tmp_path, monkeypatch):
    hub.publish("lab/tiny", save_tiny(tmp_path / "m"))
    answer = hub.answer

    def as_a_mirror(path):
        return (404, {}, b"") if "/api/" in path or answer(path)[0] == 404 else answer(path)

    monkeypatch.setattr(hub, "answer", as_a_mirror)
    assert is_model(load_subject("lab/tiny"), tiny_model("gpt_neox"))
    monkeypatch.setattr("time.sleep", lambda _: None)
    hub.status = 429
    assert is_model(load_subject("lab/tiny"), tiny_model("gpt_neox"))


def test_a_trainers_folder_is_its_final_model(tmp_path):
    save_tiny(tmp_path, seed=1)
    save_tiny(tmp_path / "checkpoint-500", seed=2)
    assert is_model(load_subject(tmp_path), tiny_model("gpt_neox", 1))
    assert "itself" in open_run(tmp_path).notes[0]


def test_no_repeated_flag_drops_a_value(cli, tmp_path, no_drawing):
    first, second = (save_prose_model(tmp_path / name, seed=n) for n, name in enumerate("ab"))
    usual = ["report", "--stimuli", write_stimuli(tmp_path / "s.csv"), "--out", tmp_path / "out"]
    assert cli(*usual, "--probes", "gain", "--model", first, "--model", second)[0] == 0
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert [run["name"] for run in summary["runs"]] == ["a", "b"]
    assert "--probes is given 2 times" in cli(*usual, "--probes", "gain", "--probes", "lens")[2]
    assert "disagree" in cli(*usual, "--set", "seed=1", "--set", "probes.seed=2")[2]


def save_adapter(base, folder, seed):
    import peft

    torch.manual_seed(seed)
    settings = peft.LoraConfig(target_modules=["query_key_value"], init_lora_weights=False)
    adapted = peft.get_peft_model(tiny_model("gpt_neox"), settings).eval()
    adapted.save_pretrained(folder)
    edit_json(folder / "adapter_config.json", base_model_name_or_path=str(base))
    return adapted


@pytest.mark.parametrize("where", ["base", "adapter"])
def test_an_adapter_is_merged_and_a_change_to_it_is_seen(tmp_path, where):
    base, folder, seen = save_tiny(tmp_path / "base"), tmp_path / where, set()
    for seed in (0, 1):
        adapted = save_adapter(base, folder, seed)
        assert is_model(load_subject(folder), adapted)
        seen.add(open_run(folder).checkpoint().identity().whole)
    (base / "added_tokens.json").write_text('{"w99": 47}')
    assert len(seen | {open_run(folder).checkpoint().identity().whole}) == 3


def test_a_config_with_fewer_layers_than_its_weights_is_refused(tmp_path):
    edit_json(save_tiny(tmp_path) / "config.json", num_hidden_layers=1)
    with pytest.raises(MechgroundError, match="config has no place for"):
        load_subject(tmp_path)


@pytest.mark.parametrize(
    ("names", "unit"),
    [
        (
            ["stage1-step900000-tokens3775B", "stage2-ingredient3-step12000-tokens51B"],
            "checkpoints",
        ),
        (["chck_9M", "chck_100M", "chck_1B"], "words"),
        (["step500-tokens2B", "step1000-tokens4B"], "steps"),
    ],
)
def test_a_series_is_in_the_order_of_training(names, unit):
    order = timeline({name: moment_of(name) for name in reversed(names)})
    assert (list(order.steps), order.unit.name) == (names, unit)


def test_the_page_counts_in_the_unit_of_its_series(tmp_path, no_drawing):
    for seed, name in enumerate(["chck_1B", "chck_100M", "best"]):
        save_prose_model(tmp_path / "series" / name, seed=seed)
    stimuli = write_stimuli(tmp_path / "s.csv")
    report = mechground.make_report(tmp_path / "series", stimuli=stimuli, probes=["gain"])
    page = report.page.read_text(encoding="utf-8")
    assert [c["step"] for c in report.summary["checkpoints"]] == [10**8, 10**9]
    assert ("Words seen" in page, "Training step" in page) == (True, False)
    assert (report.summary["unit"], "best" in report.summary["notes"][0]) == ("words", True)


@pytest.mark.parametrize("seed", [0, 1])
def test_a_file_and_shards_together_must_be_one_model(tmp_path, seed):
    folder = save_tiny(tmp_path / "model")
    tiny_model("gpt_neox", seed).save_pretrained(tmp_path / "shards", max_shard_size="20KB")
    for file in (tmp_path / "shards").glob("model*"):
        shutil.copy(file, folder)
    if seed:
        with pytest.raises(MechgroundError, match="two different models"):
            load_subject(folder)
    else:
        assert is_model(load_subject(folder), tiny_model("gpt_neox"))


def test_pickled_weights_load_only_when_allowed_and_only_as_tensors(tmp_path):
    weights = save_tiny(tmp_path) / "model.safetensors"
    torch.save(load_file(weights), tmp_path / "pytorch_model.bin")
    weights.unlink()
    with pytest.raises(MechgroundError, match="--allow-pickle"):
        load_subject(tmp_path)
    assert is_model(load_subject(tmp_path, allow_pickle=True), tiny_model("gpt_neox"))
    torch.save({"weight": tmp_path}, tmp_path / "pytorch_model.bin")
    with pytest.raises(MechgroundError, match="more than tensors"):
        load_subject(tmp_path, allow_pickle=True)


def test_a_folder_with_no_tokenizer_says_so(tmp_path):
    tiny_model("gpt2").save_pretrained(tmp_path / "model")
    with pytest.raises(MechgroundError, match=r"no tokenizer files\. Save .* model\.$"):
        load_subject(tmp_path / "model")


def test_every_architecture_is_probed_without_tf32(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    subject, seen = load_subject(save_tiny(tmp_path)), []
    subject.run(
        [PROMPT], {("resid", 0): lambda _: seen.append(torch.backends.cudnn.conv.fp32_precision)}
    )
    assert seen == ["ieee"]
