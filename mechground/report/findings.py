"""The page's opening sentences, each computed from the tables by a fixed rule."""

from typing import NamedTuple

import pandas as pd

from mechground.report.analysis import Analysis, estimate, one, select

# An untrained model's gain is a few hundredths of a bit, and can differ from zero by chance.
EVIDENCE_BITS = 0.1
ALPHA = 0.05


class Finding(NamedTuple):
    question: str
    answer: str
    detail: str


def quantity(row: pd.Series, unit: str = " bits", name: str = "95% interval") -> str:
    """A mean with its interval."""

    def number(value: float) -> str:
        return f"{value:z.2f}".replace("-", "−")

    known = pd.notna(row["low"])
    interval = f"{name} {number(row['low'])} to {number(row['high'])}" if known else "no interval"
    return f"{number(row['mean'])}{unit} ({interval})"


def _p(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"


def _whether(a: Analysis, gain: pd.Series, grounded: bool) -> Finding:
    question = "Does it ground its words?"
    if not grounded:
        detail = (
            f"Gain at step {a.last:,} is {quantity(gain)}, not clearly above {EVIDENCE_BITS} bit."
        )
        return Finding(question, "There is no evidence of grounding.", detail)
    detail = (
        f"At step {a.last:,} a word is {quantity(gain)} less surprising after its own referent "
        f"than after another: {2 ** gain['mean']:.1f} times as likely."
    )
    control = a.results.run.manifest.get("recipe", {}).get("control", "none")
    if control != "none":
        detail += f" This is a {control} control: a real run has to beat this figure."
        return Finding(question, f"It gains {gain['mean']:.2f} bits despite the shuffle.", detail)
    return Finding(question, f"Yes, by {gain['mean']:.2f} bits.", detail)


def _when(a: Analysis) -> Finding:
    question = "Since when?"
    curve = select(a.gain, measure="gain").sort_values("step")
    if len(curve) == 1:
        return Finding(question, "One checkpoint cannot tell.", f"Only step {a.last:,} was probed.")
    without = curve["step"][~(curve["low"] > EVIDENCE_BITS)]
    first = curve[curve["step"] > without.max()].iloc[0] if len(without) else curve.iloc[0]
    before = (
        f"At step {without.max():,} it was not." if len(without) else "No earlier one was probed."
    )
    detail = (
        f"Gain there is {quantity(first)}, and is clearly above {EVIDENCE_BITS} bit from then on. "
        f"{before}"
    )
    return Finding(question, f"By step {first['step']:,}.", detail)


def _where(a: Analysis) -> Finding | None:
    layers, details = [], []
    if a.has("saliency"):
        flows = select(a.saliency, step=a.last)
        peak = flows.loc[flows["mean"].idxmax()]
        layers.append(peak["layer"])
        details.append(
            f"Saliency from the referent peaks in layer {peak['layer']}, at {quantity(peak, '')}."
        )
    if a.has("lens"):
        added = select(a.lens, step=a.last, lens=a.best_lens, measure="added")
        most = added.loc[added["mean"].idxmax()]
        layers.append(most["layer"] - 1)
        details.append(
            f"Through the {a.best_lens} lens, layer {most['layer'] - 1} adds the most gain: "
            f"{quantity(most)}."
        )
    if not layers:
        return None
    named = " and ".join(map(str, sorted(set(layers))))
    answer = f"Most in layer{'s' * (len(set(layers)) > 1)} {named}."
    return Finding(
        "In which layers?",
        answer,
        " ".join(details) + f" Layers run from 0 to {a.results.model['layers'] - 1}.",
    )


def _which(a: Analysis) -> Finding | None:
    question = "Through which heads?"
    if not a.results.model["heads"]:
        return Finding(question, "Not applicable.", "This architecture has no heads.")
    if not a.has("heads"):
        return None
    layer, head = a.top_head("aggregate", a.last)
    table = select(a.results.tables["heads"], step=a.last, layer=layer, head=head)
    top = estimate(table, ["aggregate"]).iloc[0]
    threshold = a.results.settings.threshold
    heads = a.ranked_heads("aggregate", a.last)
    names = [f"{h.layer}.{h.head}" for h in heads[heads["reaches"]].itertuples()]
    detail = (
        f"Head {layer}.{head} (layer.head) leads. Its aggregate score, the share of its saliency "
        f"that runs from the referent to the word, is {quantity(top, '')}. {len(names)} of "
        f"{len(heads)} heads reach {threshold}."
    )
    if not names:
        return Finding(question, "There is no evidence of one head that serves all words.", detail)
    more = f" and {len(names) - 4} more" if len(names) > 4 else ""
    return Finding(question, f"Head{'s' * (len(names) > 1)} {', '.join(names[:4])}{more}.", detail)


def _causal(a: Analysis, role: str) -> Finding:
    question = f"Do {role} heads cause it?"
    rows = select(a.ablation, step=a.last, role=role, mode="zero", measure="excess")
    own, strict = one(rows, selection="per-prompt"), one(rows, selection="strict")
    if not own["judged_prompts"]:
        detail = f"No head reaches the {role} threshold on any of {own['of_prompts']:,} prompts."
        return Finding(question, "There is no evidence: it has none to test.", detail)
    unfair = (
        f"On {own['unfair_prompts']:,} prompts a layer has too few other heads for a fair control."
    )
    if pd.isna(own["mean"]):
        return Finding(question, "There is no evidence: no fair control exists.", unfair)

    def holds(row: pd.Series) -> bool:
        return bool(row["low"] > 0 and row["p"] < ALPHA)

    details = [
        f"Zeroing them costs {quantity(own)} more than zeroing other heads of the same layers "
        f"({_p(own['p'])}, {own['judged_prompts']:,} of {own['of_prompts']:,} prompts)."
    ]
    if pd.notna(strict["mean"]):
        details.append(
            f"Chosen on other words, they cost {quantity(strict)} more ({_p(strict['p'])})."
        )
    if own["unfair_prompts"]:
        details.append(unfair)
    answer = "There is no evidence that they do."
    if own["unfair_prompts"] > own["judged_prompts"]:
        answer = "There is no evidence: most prompts allow no fair control."
    elif holds(own):
        answer = (
            "Yes, even if chosen on other words."
            if holds(strict)
            else "Yes, if chosen on the prompt itself."
        )
    return Finding(question, answer, " ".join(details))


def _cooccurrence(a: Analysis) -> Finding | None:
    if a.r2 is None or pd.isna((last := one(a.r2, step=a.last))["mean"]):
        return None
    peak = a.r2.loc[a.r2["mean"].idxmax()]
    detail = f"R² between a word's gain and its log co-occurrence is {quantity(last, '')}."
    if peak["step"] != a.last:
        detail += f" It peaked at {peak['mean']:.2f}, at step {int(peak['step']):,}."
    answer = f"Counts explain {last['mean']:.0%} of how words differ."
    if not last["low"] > 0:
        answer = "There is no evidence that counts explain it."
    return Finding("Is it just co-occurrence?", answer, detail)


def _object(a: Analysis) -> Finding | None:
    if not a.has("blanking"):
        return None
    excess = one(a.blanking, step=a.last, measure="excess")
    detail = f"Blanking it costs {quantity(excess)} more than blanking an equal area elsewhere."
    if a.has_boxed_saliency:
        inside, area = (one(a.patch_saliency, step=a.last, measure=m) for m in ("inside", "area"))
        detail += (
            f" Its box holds {quantity(inside, '')} of the saliency, in {area['mean']:.2f} of the "
            "area."
        )
    answer = "Yes." if excess["low"] > 0 else "There is no evidence that it does."
    return Finding("Does it rely on the object itself?", answer, detail)


def findings(a: Analysis) -> list[Finding]:
    if not a.has("gain"):
        reason = a.results.skipped.get("gain", "the gain probe was not run")
        return [
            Finding(
                "Does it ground its words?", "Not measured.", f"{reason[0].upper()}{reason[1:]}."
            )
        ]
    gain = one(a.gain, step=a.last, measure="gain")
    grounded = bool(gain["low"] > EVIDENCE_BITS)
    if not grounded:
        detail = "Without gain, the scores below describe the model but locate no mechanism."
        return [
            _whether(a, gain, grounded),
            Finding("When, where and how?", "There is no evidence to locate.", detail),
        ]
    found = [_whether(a, gain, grounded), _when(a), _where(a), _which(a)]
    if a.has("ablation"):
        found += [_causal(a, "aggregate"), _causal(a, "gather")]
    return [finding for finding in [*found, _object(a), _cooccurrence(a)] if finding]
