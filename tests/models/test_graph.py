"""Edges, circuits and paths, against plain transformers with each input's stream split by hooks."""

from contextlib import ExitStack
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from tiny_models import FAMILIES, HEADS, LAYERS, WORDS, tiny_model

from mechground import NotApplicable
from mechground.models.architectures.build import build_tokenizer
from mechground.models.architectures.mamba2 import Mamba2Config, Mamba2ForCausalLM
from mechground.models.engine.edges import Trial, circuit_values, edge_scores, path_values
from mechground.models.engine.edits import edits_at
from mechground.models.engine.graph import Graph
from mechground.models.engine.scoring import Query, surprisal
from mechground.models.loading.hooked import make_subject

TRIALS = [
    Trial(0, (0, 9, 11, 5, 20, 7), (0, 9, 30, 5, 21, 7), [13], [14]),
    Trial(1, (4, 8, 15), (6, 8, 15), [16], [23]),
    Trial(2, (3, 9, 12, 6, 22, 8), (3, 10, 12, 6, 22, 8), [17], [5]),
]
REFUSED = ("gemma2", "gemma3_text", "gemma3_text-mixed", "olmo2", "opt-post", "opt-350m")


def plain_model(family):
    if family != "mamba2":
        return tiny_model(family)
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_heads": HEADS, "head_dim": 8, "state_size": 4, "n_groups": 1}
    config = Mamba2Config(vocab_size=len(WORDS), num_hidden_layers=LAYERS, chunk_size=4, **sizes)
    return Mamba2ForCausalLM(config).eval()


@cache
def both(family):
    return make_subject(plain_model(family), build_tokenizer(WORDS)), plain_model(family)


def last(model, prompt):
    return model(torch.tensor([prompt]), use_cache=False).logits[0, -1]


def difference(logits, trial):
    return logits[trial.right[0]] - logits[trial.wrong[0]]


@pytest.mark.parametrize("family", [*(f for f in FAMILIES if f not in REFUSED), "mamba2"])
@torch.no_grad()
def test_all_edges_give_the_clean_logits_and_none_the_corrupt(family):
    subject, plain = both(family)
    graph = Graph(subject)
    values = circuit_values(graph, TRIALS, "logit_diff", [graph.edges, np.zeros_like(graph.edges)])
    expected = [[difference(last(plain, p), t) for p in (t.clean, t.corrupt)] * 2 for t in TRIALS]
    np.testing.assert_allclose(values, expected, atol=2e-4)
    trial = TRIALS[0]
    whole = graph.with_only(graph.edges, graph.embed([trial.clean]), graph.run([trial.corrupt]))
    torch.testing.assert_close(
        graph.log_probs(whole)[0], last(plain, trial.clean).log_softmax(-1), atol=2e-4, rtol=0
    )


@pytest.mark.parametrize("family", REFUSED)
def test_a_norm_after_the_heads_is_refused_by_name(family):
    with pytest.raises(NotApplicable, match=f"this {family.partition('-')[0]} model's stream"):
        edge_scores(Graph(both(family)[0]), TRIALS, "logit_diff")


class Split:
    """A Llama whose keys and values are not shared, in which any input can read more."""

    def __init__(self):
        grouped = tiny_model("llama").state_dict()
        self.model = tiny_model("llama", num_key_value_heads=HEADS)
        for name in [n for n in grouped if n.endswith(("k_proj.weight", "v_proj.weight"))]:
            grouped[name] = (
                grouped[name].unflatten(0, (2, -1)).repeat_interleave(2, 0).flatten(0, 1)
            )
        self.model.load_state_dict(grouped)

    def run(self, prompt, extra=lambda target, outputs: 0, embedded=None):
        """The logits and each source's output. A target reads its stream plus `extra`."""
        inner, outputs, streams = self.model.model, {}, {}
        outputs["input"] = (
            inner.embed_tokens(torch.tensor([prompt])) if embedded is None else embedded
        )
        with ExitStack() as hooks:
            for layer, block in enumerate(inner.layers):
                for hook in self._hooks(layer, block, outputs, streams, extra):
                    hooks.enter_context(hook)
            hooks.enter_context(
                inner.norm.register_forward_pre_hook(
                    lambda _, x: x[0] + extra(("logits", ""), outputs)
                )
            )
            return self.model(inputs_embeds=outputs["input"]).logits[0, -1], outputs

    def _hooks(self, layer, block, outputs, streams, extra):
        attention, norm = block.self_attn, block.input_layernorm

        def projected(name):
            def each_head(module, *_):
                read = [
                    streams[layer] + extra((f"a{layer}.h{h}", name), outputs) for h in range(HEADS)
                ]
                whole = [module.forward(norm.forward(x)).chunk(HEADS, -1) for x in read]
                return torch.cat([whole[h][h] for h in range(HEADS)], -1)

            return getattr(attention, f"{name}_proj").register_forward_hook(each_head)

        def heads(module, z):
            pieces = zip(z[0].chunk(HEADS, -1), module.weight.chunk(HEADS, 1), strict=True)
            outputs.update({f"a{layer}.h{h}": x @ w.T for h, (x, w) in enumerate(pieces)})

        yield norm.register_forward_pre_hook(lambda _, x: streams.update({layer: x[0]}))
        yield from map(projected, "qkv")
        yield attention.o_proj.register_forward_pre_hook(heads)
        yield block.post_attention_layernorm.register_forward_pre_hook(
            lambda _, x: x[0] + extra((f"m{layer}", ""), outputs)
        )
        yield block.mlp.register_forward_hook(lambda _, x, y: outputs.update({f"m{layer}": y}))


@pytest.fixture(params=["stages", "hooks"])
def llama(request):
    subject = both("llama")[0]
    return Graph(subject if request.param == "stages" else replace(subject, stages=lambda: None))


@torch.no_grad()
def test_a_circuit_and_a_path_equal_the_same_edits_in_plain_transformers(llama):
    split, trial, graph = Split(), TRIALS[0], llama
    clean, corrupt = (split.run(prompt)[1] for prompt in (trial.clean, trial.corrupt))
    rng = np.random.default_rng(0)
    for share in (0.25, 0.5, 0.9):
        kept = graph.edges & (rng.random(graph.edges.shape) < share)

        def cut(target, outputs, gone=graph.edges & ~kept):
            names = np.array(graph.sources)[gone[graph.targets.index(target)]]
            return sum(corrupt[name] - outputs[name] for name in names)

        expected = difference(split.run(trial.clean, cut)[0], trial)
        found = circuit_values(graph, [trial], "logit_diff", [kept])[0, 2]
        assert found == pytest.approx(float(expected), abs=1e-4)
    for target in [("a1.h1", "q"), ("a1.h2", "k"), ("a1.h3", "v"), ("m0", ""), ("logits", "")]:
        change = clean["a0.h2"] - corrupt["a0.h2"]
        logits, _ = split.run(trial.corrupt, lambda t, _, to=target, x=change: x * (t == to))
        source, place = graph.sources.index("a0.h2"), graph.targets.index(target)
        _, unpatched, patched = path_values(graph, [trial], "logit_diff", [source], place)[0]
        assert patched == pytest.approx(difference(logits, trial).item(), abs=1e-4)
        assert abs(patched - unpatched) > 1e-3


@pytest.mark.parametrize("metric", ["logit_diff", "prob_diff", "kl"])
def test_scores_are_the_definition_written_with_autograd(llama, metric):
    split, expected = Split(), np.zeros(llama.edges.shape)
    for trial in TRIALS[:2]:
        with torch.no_grad():
            (logits, clean), (_, corrupt) = split.run(trial.clean), split.run(trial.corrupt)
        changes = torch.stack([clean[name] - corrupt[name] for name in llama.sources]).flatten(1)
        for point in range(1, 6):
            zeros = {t: torch.zeros_like(clean["input"], requires_grad=True) for t in llama.targets}
            between = corrupt["input"] + point / 5 * (clean["input"] - corrupt["input"])
            found, _ = split.run(trial.clean, lambda t, _, zeros=zeros: zeros[t], between)
            value = {
                "logit_diff": difference(found, trial),
                "prob_diff": difference(found.softmax(-1), trial),
                "kl": -torch.kl_div(found.log_softmax(-1), logits.softmax(-1)).sum(),
            }[metric]
            slopes = torch.stack(torch.autograd.grad(value, list(zeros.values()))).flatten(1)
            expected += (slopes @ changes.T).numpy() * llama.edges / 10
    scores = edge_scores(llama, TRIALS[:2], metric)
    np.testing.assert_allclose(scores, expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "mamba2"])
def test_scores_agree_with_exact_edge_patching_when_the_corruption_is_small(family):
    """EAP-IG is exact to first order, so the corrupt token is given nearly the clean embedding."""
    model = plain_model(family)
    weight = model.get_input_embeddings().weight.data
    weight[30] = weight[11].lerp(weight[30], 0.02)
    graph = Graph(make_subject(model, build_tokenizer(WORDS)))
    trial = Trial(0, (0, 9, 11, 5, 20), (0, 9, 30, 5, 20), [13], [14])
    scores = edge_scores(graph, [trial], "logit_diff")
    for target in range(len(graph.targets))[::-2]:
        sources = np.flatnonzero(graph.edges[target])
        _, corrupt, *patched = path_values(graph, [trial], "logit_diff", sources, target)[0]
        exact = np.array(patched) - corrupt
        np.testing.assert_allclose(scores[target, sources], exact, atol=0.03 * np.abs(scores).max())
    assert graph.edges.sum() == {"gpt2": 110, "gpt_neox": 102, "mamba2": 15}[family]


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "llama", "gemma2"])
@torch.no_grad()
def test_q_k_and_v_are_patched_and_zeroed_as_in_plain_transformers(family):
    subject, plain = both(family)
    clean, corrupt, head = TRIALS[0].clean, TRIALS[0].corrupt, 1

    def edited(layer, place, patch):
        name = {"gpt2": "c_attn", "gpt_neox": "query_key_value"}.get(family, f"{'qkv'[place]}_proj")
        module, seen = [m for n, m in plain.named_modules() if n.endswith(name)][layer], []

        def unit(x):
            if family == "gpt2":
                return x.unflatten(-1, (3, HEADS, -1))[:, :, place, head]
            if family == "gpt_neox":
                return x.unflatten(-1, (HEADS, 3, -1))[:, :, head, place]
            return x.unflatten(-1, (-1, plain.config.head_dim))[:, :, head]

        def change(_, __, output):
            unit(output).copy_(unit(seen[0]) * patch)

        with module.register_forward_hook(lambda _, __, output: seen.append(output.clone())):
            last(plain, clean)
        with module.register_forward_hook(change):
            return -last(plain, corrupt).log_softmax(-1)[13] / np.log(2)

    for place, site in enumerate("qkv"):
        for source in (clean, None):
            edits = [edits_at(site, ((layer, head),), source) for layer in range(LAYERS)]
            queries = [Query(corrupt, ((13,),), each) for each in edits]
            expected = [edited(layer, place, bool(source)) for layer in range(LAYERS)]
            for path in (subject, replace(subject, stages=lambda: None)):
                np.testing.assert_allclose(surprisal(path, queries)[:, 0], expected, atol=2e-4)
