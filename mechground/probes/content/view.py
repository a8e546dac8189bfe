"""Whether each leading head carries the word itself, or its category."""

from collections.abc import Iterator
from typing import Any

from mechground.core.progress import counted
from mechground.probes.shared.effects import Effect, EffectTable, Result
from mechground.probes.shared.topics import CARRIED
from mechground.report.figure import Figure, head_dots, named_series
from mechground.report.findings import Finding, answer_for, joined, signed
from mechground.report.group import Group
from mechground.report.view import Placement
from mechground.stats.judgement import strongest

_QUESTION = "Do heads carry the word, or only its category?"
_BY_CATEGORY = {"own_word": "the word, over its category", "category": "its category, over others"}
_BY_CATEGORY |= {"control_raised": "the word, by a control head"}
_WITHOUT = {"raised": "the word, over the others", "control_raised": "by a control head"}
_PARTS = ("raised", "own_word", "category")
_CONTENT = EffectTable(
    "content",
    {part: Effect(part, f"control_{part}", f"excess_{part}") for part in _PARTS}
    | {"category_lead": Effect("category_lead", rule={"threshold": 0.0})},
    ["rank", "layer", "head"],
    lambda rows: rows.assign(category_lead=rows["category"] - rows["own_word"]),
    comparisons=lambda heads: 2 * heads,  # each head may carry the word or its category
)


def _summary(group: Group, step: int) -> dict[str, Any]:
    return {"content": [head.summary() for head in _CONTENT.results(group, step)]}


def _has_categories(group: Group) -> bool:
    return bool(group.at_last("content")["category"].notna().any())


def _carrying(heads: list[Result], *parts: str) -> list[str]:
    return [head.name for head in heads if all(head[part].is_effect for part in parts)]


def _findings(group: Group) -> Iterator[Finding]:
    heads = _CONTENT.results(group)
    first = heads[0]
    rise = {part: signed(first[part].estimate) for part in _PARTS}
    if not _has_categories(group):
        detail = (
            f"Patched in alone, {first.name} raises the word {rise['raised']} than the other test "
            f"words. Of {counted(len(heads), 'leading head')}, the word clearly rises more than "
            f"with a control head in {len(_carrying(heads, 'raised')) or 'none'}."
        )
        yield Finding(_QUESTION, "This test needs words of two or more categories.", detail)
        return
    words, kinds = _carrying(heads, "own_word"), _carrying(heads, "category")
    detail = (
        f"Patched in alone, {first.name} raises the word {rise['own_word']} than the rest of its "
        f"category, and those {rise['category']} than other words."
    )
    for part, names in (("word", words), ("category", kinds)):
        detail += f" For the {part}, these beat their control: {joined(names)}." if names else ""
    if lacking := [head.name for head in heads if not head["raised"].tested.words]:
        detail += f" There is no control for {joined(lacking)}."
    mostly = _carrying(heads, "category", "category_lead")
    yes = (
        f"Of {counted(len(heads), 'head')}, the word itself is clear in {len(words) or 'none'}, "
        f"and its category in {len(kinds) or 'none'}"
        f"{f'; the category outweighs the word in {joined(mostly)}' if mostly else ''}."
    )
    best = strongest(head[part] for head in heads for part in ("own_word", "category"))
    no = "No one head carries enough of either to count, beyond its control."
    yield Finding(_QUESTION, answer_for(best, yes, no), detail)


def _figures(group: Group) -> Iterator[Figure]:
    series = _BY_CATEGORY if _has_categories(group) else _WITHOUT
    data = named_series(_CONTENT.means(group), series, "name")
    caption = (
        f"Each head alone is patched into the mismatch. {group.sample_size('content', 'none')}"
    )
    if data["mean"].notna().any():
        yield head_dots("content", "What each leading head raises", caption, data, "Rise (bits)")


VIEW = _CONTENT.view(
    _summary,
    _findings,
    _figures,
    "Each leading head was patched alone into the mismatch, and the rise of the word's first token "
    "was split into what its category shares and what is its own, against a random other head of "
    "the layer and with Bonferroni's correction. These heads were ranked on the same words.",
    placement=Placement(CARRIED, "Content", relevant=lambda group: "words" in group.stimuli.traits),
)
