"""Faults planted in a family: each is refused by name, and costs only what it touches."""

import pytest
import torch
from helpers import plain_bits
from tiny_models import WORDS, tiny_model

from mechground import MechgroundError, NotApplicable
from mechground.models.architectures import llama
from mechground.models.architectures.architecture import Architecture, architecture_named
from mechground.models.architectures.build import build_model, build_tokenizer
from mechground.models.architectures.registry import REGISTRY
from mechground.models.architectures.shape import Shape
from mechground.models.engine.edits import edits_at
from mechground.models.engine.scoring import Query, surprisal
from mechground.models.loading import hooked
from mechground.training.recipe import load_recipe

PROMPT = (5, 9, 11)


def subject_of(model):
    return hooked.make_subject(model, build_tokenizer(WORDS))


@pytest.fixture
def declare(monkeypatch):
    """Change what Llama's file declares."""
    return lambda **parts: monkeypatch.setattr(
        llama, "ARCHITECTURE", llama.ARCHITECTURE._replace(**parts)
    )


def test_a_hook_whose_edit_is_thrown_away_is_an_error_and_not_a_zero(monkeypatch):
    monkeypatch.setattr(hooked, "_tap_softmax", lambda block: False)  # TransformerLens's own hooks
    subject = subject_of(tiny_model("gptj"))
    cut = Query(PROMPT, ((3,),), edits_at("edge", ((0, 0),), ground=(1,)))
    with pytest.raises(NotApplicable, match=r"'edge' is refused on this gptj .* has no effect"):
        surprisal(subject, [cut])
    assert set(subject.hook_names) == {"resid", "head", "mlp", "q", "k", "v"}


@pytest.mark.parametrize(
    ("site", "hook", "fault"),
    [
        ("head", "attn.hook_result", "never runs"),
        ("head", "attn.hook_k", r"sees a tensor of shape \(2, 5, 2, 12\)"),
        ("mlp", "hook_out", "sees the whole residual stream"),
    ],
)
def test_an_unfit_hook_is_refused(declare, site, hook, fault):
    declare(sites=Architecture().sites | {site: hook})
    with pytest.raises(NotApplicable, match=f"blocks.0.{hook} {fault}"):
        subject_of(tiny_model("llama")).read([PROMPT], site)


def test_a_head_that_writes_nothing_is_no_fault():
    model = tiny_model("llama")
    model.model.layers[0].self_attn.o_proj.weight.data.zero_()
    assert not subject_of(model).sites.refusals


def test_wrong_stages_are_not_used(declare):
    stages = llama.ARCHITECTURE.stages
    declare(stages=lambda *given: (s := stages(*given))._replace(blocks=s.blocks[:1]))
    subject = subject_of(tiny_model("llama"))
    assert subject.stages() is None
    expected = plain_bits(tiny_model("llama"), PROMPT, 3)
    assert subject.surprisal_bits([PROMPT], [3]) == pytest.approx(expected, abs=1e-4)


def test_a_bridge_that_changes_the_logits_is_refused(declare):
    declare(tap=lambda block, _: block.attn.hook_out.register_forward_hook(lambda m, x, y: 1.1 * y))
    with pytest.raises(MechgroundError, match="other logits"):
        subject_of(tiny_model("llama"))


def test_an_output_that_cannot_be_rebuilt_costs_the_lens_alone():
    subject = subject_of(tiny_model("opt", word_embed_proj_dim=16))
    with pytest.raises(NotApplicable, match="lens is refused on this opt model"):
        subject.decode(subject.read([PROMPT], "resid")[-1])
    assert not subject.sites.refusals


def test_a_model_that_diverged_is_named():
    model = tiny_model("llama")
    model.model.norm.weight.data[:] = torch.finfo(torch.float32).max
    with pytest.raises(MechgroundError, match="not finite"):
        subject_of(model)


def test_an_unknown_architecture_is_an_error():
    with pytest.raises(MechgroundError, match="Did you mean 'mamba2'"):
        architecture_named("mamba3")
    sizes = load_recipe("tiny").model_dump(include=set(Shape.model_fields))
    for name in ("mamba3", "gpt_neox"):
        with pytest.raises(ValueError, match="must be one of gpt2, mamba2, lstm"):
            Shape(**sizes | {"arch": name})


def test_a_build_and_a_count_of_heads_make_an_architecture_trainable(declare, monkeypatch):
    declare(build=lambda shape, common, _: tiny_model("llama", hidden_size=shape.width, **common))
    monkeypatch.setitem(REGISTRY, "llama", REGISTRY["llama"]._replace(heads=lambda s: s.heads))
    sizes = load_recipe("tiny").model_dump(include=set(Shape.model_fields))
    model = build_model(Shape(**sizes | {"arch": "llama", "width": 16}), 48, torch.device("cpu"))
    embedded = model.get_input_embeddings()(torch.tensor([PROMPT]))
    trained_on = model.lm_head(architecture_named("llama").final_hidden(model, embedded))
    subject = subject_of(model)
    assert subject.architecture == "llama"
    assert torch.allclose(subject.run([PROMPT]), trained_on[:, -1].log_softmax(-1), atol=1e-5)
