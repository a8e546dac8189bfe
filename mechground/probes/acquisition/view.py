"""When each word is learnt, beside the age at which children learn it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mechground.core.progress import counted, listing
from mechground.probes.acquisition import estimates, figures
from mechground.probes.acquisition.across import study_part
from mechground.probes.shared.evidence import has_counts
from mechground.report.figure import Figure
from mechground.report.findings import Finding
from mechground.report.group import Group, cached, interval
from mechground.report.view import Across, Placement, Topic, View
from mechground.stats.judgement import EVIDENCE_BITS, Judgement

_TOPIC = Topic("acquisition", "When is each word learnt?", 85)
_QUESTION = "Does it learn words in children's order?"
_CHANG = "Chang and Bergen (2022). Word acquisition in neural language models. TACL, 10, 1–16."
_WORDBANK = (
    "Frank et al. (2017). Wordbank: An open repository for developmental vocabulary data. Journal "
    "of Child Language, 44(3), 677–694. The data is under CC BY 4.0."
)


@cached
def _words(group: Group) -> pd.DataFrame:
    words = estimates.word_measures(
        group.tables["gain"], group.counts if has_counts(group) else None
    )
    return estimates.with_ages(words, group.norms) if group.norms else words


@cached
def _correlations(group: Group) -> pd.DataFrame:
    return estimates.correlations([_words(group)])


def _judgements(group: Group, step: int) -> dict[str, Judgement]:
    """These are about the whole of training, so they are the same at every step."""
    found = estimates.judgements(_correlations(group)) if group.norms else {}
    return {f"norms_{measure}": judgement for measure, judgement in found.items()}


def _overall(group: Group) -> dict[str, Any]:
    if not group.has("gain"):
        return {"acquisition": None}
    words, timed = _words(group), "onset" in _words(group)
    found = {
        name: words[name].to_dict() if timed else None for name in ("onset", "surprisal_onset")
    }
    found["onset_ci"] = {word: interval(row) for word, row in words.iterrows()} if timed else None
    found["norms"] = group.norms and estimates.summarised(
        [words], _correlations(group), group.norms
    )
    return {"acquisition": found}


def _findings(group: Group) -> Iterator[Finding]:
    if group.norms:
        found, matched = _correlations(group), _words(group)["age"].count()
        yield Finding(_QUESTION, estimates.verdict(found), estimates.detail(found, matched))


def _figures(group: Group) -> Iterator[Figure | str]:
    words = _words(group)
    if group.norms and (found := _correlations(group))["mean"].notna().any():
        source = estimates.source_of(group.norms, words, credited=True)
        observed = group.norms.observed_for(words.index)
        caption = f"One dot a word. The ages are from {source}."
        for measure in words.columns.intersection(["gain", "onset"])[::-1]:
            yield figures.scatter(words, measure, group.last, observed, caption)
    if "onset" in words:
        yield from figures.onset_figures(words, group.last)
    elif not group.is_single_model:
        yield f"Onsets: not applicable, as they need {estimates.LEAST_STEPS} checkpoints."
    if group.norms and found["mean"].notna().any():
        yield figures.correlation_figure(found, "norms", "Agreement with children")


def _guide(group: Group) -> str:
    if "onset" not in (words := _words(group)):
        return ""
    never = int(np.isinf(words["onset"]).sum())
    return (
        "A word's onset is the step from which its gain stays above half of its last value. It is "
        f"“never” if that value is not clearly above {EVIDENCE_BITS} bit, which holds for {never} "
        f"of {counted(len(words), 'word')}. The surprisal midpoint is the step at which the "
        "word's surprisal has first fallen half-way to its last value. It needs no grounding."
    )


def _notes(group: Group) -> Iterator[str]:
    if not group.norms:
        return
    words = _words(group)
    yield from group.norms.notes
    if len(group.norms.languages) > 1:
        yield (
            f"{group.norms.name} has several languages. {group.norms.language_for(words.index)} is "
            "used, as it has most of the test words. Choose another with --norms-language."
        )
    if unmatched := words.index[words["age"].isna()].tolist():
        yield (
            f"{estimates.source_of(group.norms, words)} has no age for {len(unmatched)} of "
            f"{counted(len(words), 'word')}: {listing(unmatched, 200)}."
        )


def _methods(group: Group) -> str:
    words = _words(group)
    timed = "A word's onset is the step from which its gain stays above half of its last value."
    midpoint = (
        "Its surprisal midpoint is the interpolated step at which match surprisal has first fallen "
        "half-way from its first value to its last (after Chang and Bergen, 2022, who fit a "
        "sigmoid instead)."
    )
    sentences = [timed, midpoint] if "onset" in words else []
    if group.norms:
        sentences.append(
            "Words were ranked against children's ages from "
            f"{estimates.source_of(group.norms, words, credited=True)}. Words that were "
            "never learnt rank last. Ages outside the months observed tie for the first or the "
            "last rank. Intervals for ρ are from the jackknife over words, and Holm's correction "
            "covers the measures."
        )
    return " ".join(sentences)


def _references(group: Group) -> list[str]:
    credited = bool(group.norms and group.norms.from_wordbank)
    return ([_CHANG] if "surprisal_onset" in _words(group) else []) + [_WORDBANK] * credited


VIEW = (
    View(
        "gain",
        findings=_findings,
        figures=_figures,
        methods=_methods,
        references=_references,
        notes=_notes,
        placement=Placement(
            _TOPIC, "Children's norms", guide=_guide, relevant=lambda group: bool(group.norms)
        ),
        across=Across(part=study_part),
        judgements=_judgements,
    ),
    View(overall=_overall, placement=Placement(_TOPIC)),
)
