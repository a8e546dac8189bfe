"""Damaged files, a full disk and too little memory: one message, and a retry that works."""

import json
import resource
import shutil
from contextlib import contextmanager

import pytest
import torch
from transformers import PreTrainedTokenizerFast

import mechground
from mechground import MechgroundError
from mechground.core import arithmetic, files
from mechground.core.cpu_kernels import CpuKernels
from mechground.training import loop, trainer
from mechground.training.recipe import load_recipe
from mechground.training.trainer import Trainer

RECIPE = {"stimuli": "playroom", "layers": 1, "steps": 6, "checkpoints": [0, 2, 4], "batch": 2}
RECIPE |= {"validation_windows": 2, "precision": "float32"}


@pytest.fixture(scope="module")
def train(corpus, tmp_path_factory):
    data = mechground.prepare(sorted(corpus.iterdir())[:2], tmp_path_factory.mktemp("data")).path
    return lambda out, **changes: mechground.train(
        data, out, recipe="tiny", overrides=RECIPE | changes, device="cpu"
    )


@pytest.fixture(scope="module")
def whole(train, tmp_path_factory):
    return train(tmp_path_factory.mktemp("whole")).path


@contextmanager
def stopping_at(step, error=KeyboardInterrupt):
    update = Trainer.update

    def stopping(self):
        if self.tally.step == step:
            raise error
        update(self)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "update", stopping)
        yield


@pytest.fixture(scope="module")
def stopped(train, tmp_path_factory):
    """With checkpoints 0, 2 and 4, and the state of step 4."""
    with stopping_at(5), pytest.raises(KeyboardInterrupt):
        train(out := tmp_path_factory.mktemp("stopped"))
    return out


@pytest.fixture
def updates(monkeypatch):
    steps, update = [], Trainer.update
    monkeypatch.setattr(Trainer, "update", lambda t: (update(t), steps.append(t.tally.step)))
    return steps


def contents(run):
    def read(file):
        if file.name == "training.json":
            return json.loads(file.read_text()) | {"seconds": None}
        return file.read_bytes()

    return {str(f.relative_to(run)): read(f) for f in run.rglob("[!.]*") if f.is_file()}


def cut(file, share):
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])


@pytest.mark.parametrize(
    ("name", "share", "trained"),
    [
        ("checkpoints/step_000006/model.safetensors", 0, [5, 6]),
        ("checkpoints/step_000006/model.safetensors", 0.9, [5, 6]),
        ("checkpoints/step_000006/tokenizer.json", 0.5, [5, 6]),
        ("checkpoints/step_000002/config.json", 0.5, [1, 2]),
        ("checkpoints/step_000000/training.json", 0, []),
        ("counts.parquet", 0.5, []),
        ("count_gains.parquet", 0, []),
        ("held_out.npy", 0.9, []),
        ("stimuli.json", 0.5, []),
    ],
)
def test_a_cut_file_is_made_again_from_what_is_whole(
    train, whole, stopped, updates, tmp_path, name, share, trained
):
    out = shutil.copytree(whole, tmp_path / "run")
    shutil.copy(stopped / "resume.safetensors", out)
    cut(out / name, share)
    (notes := (out / name).with_name("notes.txt")).write_text("mine")
    train(out)
    notes.unlink()
    assert (updates, contents(out)) == (trained, contents(whole))


@pytest.mark.parametrize(
    ("name", "trained"),
    [
        ("resume.safetensors", [1, 2, 3, 4, 5, 6]),
        ("checkpoints/step_000002/model.safetensors", [5, 6, 1, 2]),
    ],
)
def test_an_unfinished_run_with_a_cut_file_ends_the_same(
    train, whole, stopped, updates, tmp_path, caplog, name, trained
):
    cut(shutil.copytree(stopped, tmp_path / "run") / name, 0.5)
    assert (contents(train(tmp_path / "run").path), updates) == (contents(whole), trained)
    assert "starts again from step 0" in caplog.text
    assert name in caplog.text
    assert "other settings" not in caplog.text


def test_a_checkpoint_that_was_deleted_stays_so(train, whole, updates, tmp_path):
    shutil.rmtree(shutil.copytree(whole, tmp_path / "run") / "checkpoints/step_000002")
    assert (train(tmp_path / "run").steps, updates) == ([0, 4, 6], [])


def test_other_threads_or_precision_are_announced(train, stopped, tmp_path, monkeypatch, caplog):
    threads = torch.get_num_threads()
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads + 1)
    monkeypatch.setattr(
        loop, "choose_arithmetic", lambda *_: arithmetic.TrainingArithmetic("bfloat16", "torch")
    )
    train(shutil.copytree(stopped, tmp_path / "run"))
    assert f"threads {threads + 1} (was {threads}), precision bfloat16 (was float32)" in caplog.text


def test_too_little_memory_is_explained_and_other_settings_then_work(train, whole, tmp_path):
    with pytest.raises(RuntimeError) as real:
        torch.empty(2**60, dtype=torch.uint8)
    with stopping_at(0, real.value), pytest.raises(MechgroundError, match=r"memory.*or width\.$"):
        train(tmp_path, batch=64, width=64, window=32)
    with stopping_at(3, MemoryError), pytest.raises(MechgroundError, match="another --out"):
        train(tmp_path)
    with pytest.raises(MechgroundError, match=r"batch \(2 there, 1 here\)"):
        train(tmp_path, batch=1)
    assert contents(train(tmp_path).path) == contents(whole)


def test_a_full_disk_at_any_write_is_explained_and_loses_nothing(train, whole, tmp_path):
    """Each try gets a little further. The system itself refuses the write."""
    room, failed, messages = resource.getrlimit(resource.RLIMIT_FSIZE), set(), []
    guard, save = files.as_os_errors, PreTrainedTokenizerFast.save_pretrained

    def fill_once(name, size):
        if name not in failed:
            failed.add(name)
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, room[1]))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "as_os_errors", lambda p: fill_once(p.name, 130) or guard(p))
        patch.setattr(
            PreTrainedTokenizerFast,
            "save_pretrained",
            lambda *arguments: fill_once("tokenizer", 1500) or save(*arguments),
        )
        while not (tmp_path / "count_gains.parquet").exists():
            try:
                train(tmp_path)
            except MechgroundError as error:
                messages.append(str(error))
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, room)
    assert {"run.json", "held_out.npy", "tokenizer", "resume.safetensors"} < failed
    assert len(messages) == len(failed)
    assert all("(File too large)" in text and "Free some space" in text for text in messages)
    assert any("cannot save step 4" in text for text in messages)
    assert contents(tmp_path) == contents(whole)


def test_any_command_explains_too_little_memory(cli, monkeypatch):
    monkeypatch.setattr(mechground, "play_game", lambda *_, **__: torch.empty(2**58))
    assert cli("game")[2].startswith("error: Out of memory.")


def on_processor(monkeypatch, kernels, *features):
    for module in (arithmetic, trainer):
        monkeypatch.setattr(module, "cpu_kernels", lambda: kernels)
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: dict.fromkeys(features, True))


@pytest.mark.parametrize(
    ("first", "then"),
    [
        (("torch",), ("torch", "amx_bf16")),
        (("torch",), ("onednn", "avx512_bf16")),
        (("torch", "amx_bf16"), ("onednn", "avx512_bf16")),
        (("onednn",), ("onednn", "avx512_bf16")),
        (("onednn", "avx512_bf16"), ("onednn", "avx512_bf16")),
    ],
)
def test_a_run_resumes_in_its_own_arithmetic(train, tmp_path, monkeypatch, first, then):
    on_processor(monkeypatch, *first)
    settings = {"precision": "auto", "width": 128, "layers": 1}
    whole = train(tmp_path / "whole", **settings)
    with stopping_at(5), pytest.raises(KeyboardInterrupt):
        train(tmp_path / "resumed", **settings)
    on_processor(monkeypatch, *then)
    resumed = train(tmp_path / "resumed", **settings)
    record = resumed.checkpoint().record()
    assert record["precision"] == ("bfloat16" if first[1:] else "float32")
    assert (record["cpu_kernels"], record["notes"]) == (first[0], [])
    last = "checkpoints/step_000006/model.safetensors"
    assert (resumed.path / last).read_bytes() == (whole.path / last).read_bytes()


@pytest.mark.parametrize(
    ("recipe", "arch", "processor", "expected"),
    [
        ("laptop", "gpt2", ("torch", "amx_bf16"), ("bfloat16", "torch")),
        ("laptop", "gpt2", ("torch", "avx512_bf16"), ("float32", "torch")),
        ("laptop", "lstm", ("torch", "amx_bf16"), ("float32", "torch")),
        ("laptop", "mamba2", ("onednn", "avx512_bf16"), ("bfloat16", "onednn")),
        ("laptop", "gpt2", ("onednn",), ("float32", "onednn")),
        ("tiny", "gpt2", ("onednn", "avx512_bf16"), ("float32", "onednn")),
    ],
)
def test_a_cpu_takes_bfloat16_only_where_it_is_quicker(
    monkeypatch, recipe, arch, processor, expected
):
    on_processor(monkeypatch, *processor)
    recipe, cpu = load_recipe(recipe, arch), torch.device("cpu")
    assert trainer.choose_arithmetic(recipe, cpu) == expected
    # The first release recorded no kernels, and used torch's.
    assert trainer.choose_arithmetic(recipe, cpu, {"precision": "float32"}) == ("float32", "torch")


def test_attention_stays_in_float32_on_a_cpu():
    x = torch.ones(1, 2, 3, 4)
    with torch.autocast("cpu", torch.bfloat16), CpuKernels():
        q = torch.nn.functional.linear(x, torch.ones(4, 4))
        z = torch.nn.functional.scaled_dot_product_attention(q, q, q, is_causal=True)
    assert (q.dtype, z.dtype) == (torch.bfloat16, torch.float32)
