"""The rules on synthetic tables with planted answers."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from mechground import ProbeSettings
from mechground.study import tables
from mechground.study.groups import Member, make_groups
from mechground.study.plan import Cell
from mechground.study.verdicts import judge
from mechground.training.recipe import load_recipe

STEPS, WORDS = [0, 100, 200, 300], 60
LOG_COUNT, OWN = np.random.default_rng(0).normal(size=(2, WORDS))


def crossed(**axes):
    index = pd.MultiIndex.from_product([range(2 * WORDS), *axes.values()], names=["item", *axes])
    table = index.to_frame(index=False)
    return table.assign(word=table["item"] // 2, context=table["item"] % 2).assign(
        step=lambda t: t.get("step", 300)
    )


class Planted(Member):
    def table(self, name, last=False):
        table = self.run.planted[name].copy()
        return table[table["step"] == 300].copy() if last else table


def member(seed, arch="gpt2", control="none", gain=4.0, falls=True, layer=1, cost=2.0, fair=True):
    rng, planted = np.random.default_rng([seed, len(arch + control)]), {}
    t = crossed(step=STEPS)
    by_count = np.where((t["step"] == 0) | (falls & (t["step"] > 100)), 0, 1)
    pattern = np.where(by_count, LOG_COUNT[t["word"]], OWN[t["word"]])
    level = t["step"].map({0: 0, 100: 0.25, 200: 0.75, 300: 1})
    planted["gain"] = t.assign(gain=gain * level + 0.2 * pattern + rng.normal(0, 0.02, len(t)))
    t = crossed(layer=range(4))
    planted["saliency"] = t.assign(flow=(t["layer"] == layer) + rng.normal(0, 0.1, len(t)))
    t = crossed(layer=range(5))
    planted["lens"] = t.assign(lens="tuned", match=0.0, mismatch=(t["layer"] > layer) * gain)
    t = crossed(role=["aggregate", "gather"]).assign(selection="per-prompt", mode="zero")
    chosen = t["role"] == "aggregate"
    ablated = (cost + rng.normal(0, 0.1, len(t))) * np.where(chosen, 1, np.nan)
    control_bits = np.where(chosen & fair, 0, np.nan)
    planted["ablation"] = t.assign(
        heads=chosen * 1, unfair=chosen & (not fair), ablated=ablated, control=control_bits
    )
    t = crossed(step=STEPS, layer=range(4), head=range(5))
    planted["heads"] = t.assign(
        gather=0.0, aggregate=(t["layer"] == layer) * (t["head"] == seed) * (t["step"] > 0) * 0.9
    )
    t = crossed(layer=range(4), head=range(5)).assign(mode="zero")
    planted["head_ablation"] = t.assign(
        gain_lost=(t["layer"] == layer) * (t["head"] == seed) + rng.normal(0, 1, len(t))
    )
    counts = pd.DataFrame({"word": range(WORDS), "cooccurrence": np.expm1(LOG_COUNT + 5)})
    run = SimpleNamespace(
        planted=planted, kind="transcripts", counts=lambda: counts, settings=ProbeSettings()
    )
    overrides = {"control": control}
    cell = Cell("c", arch, "tiny", "", seed, overrides, None, load_recipe("tiny", arch, overrides))
    return Planted(cell, run, list(planted))


def verdicts(*kinds, seeds=3):
    groups = make_groups([member(seed, **kind) for kind in kinds for seed in range(seeds)])
    return {found.claim.key: found.verdict for found in judge(groups)}


WITHIN = {"control": "shuffle-within", "gain": 1.0}


def test_the_papers_own_pattern_supports_it_and_an_empty_set_is_inconclusive():
    found = verdicts({}, {"arch": "mamba2"}, {"arch": "lstm", "gain": 1.0}, WITHIN)
    assert found.pop("gather_causal") == "inconclusive"
    assert set(found.values()) == {"supported"}


def test_the_opposite_pattern_does_not():
    opposite = {"gain": 1.0, "falls": False, "layer": 0, "cost": 0.0}
    found = verdicts(opposite, {"arch": "lstm"}, WITHIN)
    assert (found.pop("gather_causal"), found.pop("mamba2_grounds")) == ("inconclusive",) * 2
    assert set(found.values()) == {"not supported"}


def test_what_cannot_decide_is_inconclusive():
    assert set(verdicts({}, WITHIN, seeds=2).values()) == {"inconclusive"}
    found = verdicts(
        {"fair": False}, {"arch": "mamba2", "falls": False}, {"control": "shuffle-env", "gain": 0}
    )
    assert [key for key, verdict in found.items() if verdict != "inconclusive"] == ["middle_layers"]
    assert verdicts({"gain": 0.0})["aggregate_causal"] == "inconclusive"


def test_onsets_and_heads_by_role_and_layer():
    groups = make_groups([member(seed, falls=False) for seed in range(3)])
    onsets = tables.onsets(groups).set_index("onset")
    assert list(onsets["mean"]) == pytest.approx([150, 50, 100], abs=3)
    assert 90 < onsets["low"]["lag"] < onsets["high"]["lag"] < 110
    tests = tables.head_tests(groups)
    needed = tests[tests["needed"]][["seed", "layer", "head", "role"]]
    assert needed.to_numpy().tolist() == [[seed, 1, seed, "aggregate"] for seed in range(3)]
    assert (tests["p"] < 0.05).sum() > len(needed)
