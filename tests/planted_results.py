"""Synthetic probe tables with a known answer, and no model behind them."""

import itertools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd

from mechground import ProbeSettings, load_stimuli
from mechground.probes.catalogue import select_probes
from mechground.report.group import Group
from mechground.report.results import Results
from mechground.series.record import Record
from mechground.series.timeline import STEPS
from mechground.stimuli.forms.tagged import TaggedStimuli

NOISE = 0.05


def results(words=12, steps=(0,), layers=2, heads=4, stimuli="frames", contexts=3, **facts):
    """With no tables yet. `facts` replace those of the series: its `kind`, `counts` or `name`."""
    kind = facts.get("kind", "transcripts")
    if isinstance(stimuli, str):
        every = load_stimuli(stimuli, kind=kind).contexts
        kept = [c for n, c in enumerate(every[: 10 * words]) if n % 10 < contexts]
        stimuli = TaggedStimuli(stimuli, tuple(kept)).for_model(kind != "prose")
    name = facts.get("name", "planted")
    series = SimpleNamespace(name=name, label=name, kind=kind, manifest={}, steps=list(steps))
    series.unfinished, series.counts = False, lambda: facts.get("counts")
    series.unit, series.is_pretrained = STEPS, kind == "prose"
    series.checkpoint = lambda _: SimpleNamespace(record=dict)
    model = {"architecture": "gpt2", "layers": layers, "heads": heads, "convolution_reach": 0}
    record = Record(name, stimuli.name, stimuli.form, stimuli.fingerprint())
    found = Results(series, stimuli, ProbeSettings(), record, list(steps))
    found.model = model | {"device": "cpu", "versions": {}}
    return Group([found], select_probes(None).views)


def with_tables(a, tables):
    return replace(a, members=[replace(a.first, tables=tables)])


def plant(a, name, axes=None, every=1, seed=0, **columns):
    """A row for each step, `every`th item and cell of `axes`. A column is a value or a function of
    the rows; floats get noise. Gives `a`.
    """
    words = [item.word for item in a.stimuli.items]
    items = pd.DataFrame({"item": range(len(words)), "word": words})
    items["context"] = items.groupby("word").cumcount()
    axes = {"step": a.steps} | (axes or {})
    cells = pd.DataFrame(itertools.product(*axes.values()), columns=list(axes))
    table = items[::every].merge(cells, how="cross").assign(**columns)
    rng = np.random.default_rng(seed)
    for column in table.select_dtypes("float"):
        table[column] += rng.normal(0, NOISE, len(table))
    a.tables[name] = table.assign(seed=None)
    return a


def gain(a, bits=3.0, **columns):
    usual = {"match": 5.0, "mismatch": lambda t: 5 + t["gain"], "no_env": 6.0, "near_gain": np.nan}
    usual |= {"accuracy": 0.8, "rank": 2}
    return plant(a, "gain", gain=bits, **usual | columns)


def every_head(a):
    return {"layer": range(a.model["layers"]), "head": range(a.model["heads"])}


def in_head(layer, head, value, otherwise=0.0):
    return lambda t: np.where((t["layer"] == layer) & (t["head"] == head), value, otherwise)


def heads(a, **columns):
    usual = {"flow": in_head(1, 2, 2.0, 0.3), "aggregate": in_head(1, 2, 0.8), "gather": 0.1}
    plant(
        a,
        "head_effects",
        every_head(a),
        columns.get("every", 1),
        effect=in_head(1, 2, 2.0),
        patched=False,
    )
    return plant(a, "heads", every_head(a), **usual | {"sink": 0.1} | columns)


def ablation(a, lost=2.0, control_lost=0.0, cost=1.0, **columns):
    axes = {"role": ["gather", "aggregate"], "selection": ["per-prompt", "strict"]}
    axes["mode"] = ["zero", "mean", "resample"]
    usual = {"heads": 1, "sink_heads": 0, "unfair": False, "intact_gain": 3.0}
    usual |= {"intact": 5.0, "ablated": 5 + cost, "control": 5.0, "control_gain": 3 - control_lost}
    usual["ablated_gain"] = lambda t: 3 - (lost(t) if callable(lost) else lost)
    plant(a, "ablation", axes, **usual | columns)
    table = a.tables["ablation"]  # by default, no set had to be cut down to leave a control
    uncut = {"passing": table["heads"], "control_passing": 0}
    uncut |= {"whole": table["ablated"], "whole_gain": table["ablated_gain"]}
    a.tables["ablation"] = table.assign(**{k: v for k, v in uncut.items() if k not in table})
    return a


def head_sets(a, **columns):
    usual = {"chosen": lambda t: [" ".join(f"{n % 2}.{n // 2}" for n in range(k)) for k in t["k"]]}
    usual["leading"] = usual["chosen"]
    usual |= {"gain": 3.0, "gain_lost": lambda t: 0.8 * t["k"], "control": 0.0, "cost": 0.5}
    usual |= {"control_cost": 0.0, "restored": lambda t: 0.4 * t["k"], "control_restored": 0.0}
    return plant(a, "head_sets", {"k": [1, 2, 4]}, **usual | columns)


def patterns(a, length=12):
    """The mismatch is a token longer than the match, and the ground is two tokens or three."""
    rng, longer = np.random.default_rng(0), {"match": 0, "mismatch": 1}

    def matrices(t):
        sizes = length + t["condition"].map(longer)
        return [rng.random(n * (n + 1) // 2, np.float32) for n in sizes]

    return plant(
        a,
        "patterns",
        {"condition": list(longer)} | every_head(a),
        every=-(-len(a.stimuli.items) // 3),
        ground=2,
        ground_end=lambda t: 4 + t["condition"].map(longer),
        marked=lambda t: [np.arange(2, end) for end in t["ground_end"]],
        tokens=lambda t: [[f" t{n}" for n in range(length + longer[c])] for c in t["condition"]],
        mixing=matrices,
        saliency=matrices,
    )


def everything(a, every=1, length=12):
    """Each table that a pretrained model gives. Head 1.2 does the work."""
    layers, effect = range(a.model["layers"]), in_head(1, 2, 1.0)
    patterns(head_sets(ablation(heads(gain(a), every=every))), length)
    streams = {"lens": ["logit"], "layer": range(len(layers) + 1)}
    match = lambda t: 8.0 - 3 * (t["layer"] > 1)  # noqa: E731
    plant(a, "lens", streams, every, match=match, mismatch=8.0, held_out_kl=np.nan)
    plant(a, "saliency", {"layer": layers}, every, flow=lambda t: 1.0 + (t["layer"] == 1))
    modes = {"mode": ["zero", "resample"]} | every_head(a)
    plant(a, "head_ablation", modes, every, cost=effect, gain_lost=effect)
    plant(a, "knockout", {"layer": [*layers, -1]}, every, gain_lost=1.0, gain=3.0)
    uncut = {"heads": 1, "passing": 1, "control_passing": 0, "unfair": False, "whole": 2.0}
    plant(a, "sufficiency", None, every, gain=3.0, restored=2.0, control=0.0, **uncut)
    plant(a, "attribution", {"source": ["input", "a1.h2", "m1"]}, every, logits=1.0)
    rows = lambda t: [np.arange(100.0)] * len(t)  # noqa: E731
    firsts = {"every": max(1, len(a.stimuli.items) // len(a.stimuli.words)), "ov": rows, "qk": rows}
    plant(a, "word_circuits", layer=1, head=2, rank=1, ov_beaten=0.8, qk_beaten=0.5, **firsts)
    sites, directions = [], {"direction": ["restore", "corrupt"]}
    for site in ("resid", "mlp", "head"):
        units = {"layer": layers, "region": ["ground", "+1", "later", "last"]}
        axes = directions | (every_head(a) if site == "head" else units)
        sites.append(plant(a, "patching", axes, every, site=site, effect=0.0).tables["patching"])
    a.tables["patching"] = pd.concat(sites, ignore_index=True)
    return a
