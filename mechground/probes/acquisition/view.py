"""When each word is learnt, beside the age at which children learn it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from mechground.core.progress import listing
from mechground.probes.acquisition import estimates, figures
from mechground.probes.gain.estimates import has_counts
from mechground.report.analysis import Analysis, interval, remembered
from mechground.report.figure import Figure
from mechground.report.findings import EVIDENCE_BITS, Finding, counted
from mechground.report.view import Topic, View

_TOPIC = Topic("acquisition", "When is each word learnt?", 85)
_QUESTION = "Does it learn words in children's order?"
_CHANG = "Chang and Bergen (2022). Word acquisition in neural language models. TACL, 10, 1–16."
_WORDBANK = (
    "Frank et al. (2017). Wordbank: An open repository for developmental vocabulary data. Journal "
    "of Child Language, 44(3), 677–694. The data is under CC BY 4.0."
)


@remembered
def _words(a: Analysis) -> pd.DataFrame:
    words = estimates.word_measures(a.tables["gain"], a.counts if has_counts(a) else None)
    return estimates.with_ages(words, a.norms) if a.norms else words


@remembered
def _correlations(a: Analysis) -> pd.DataFrame:
    return estimates.correlations([_words(a)])


def _overall(a: Analysis) -> dict[str, Any]:
    if not a.has("gain"):
        return {"acquisition": None}
    words, timed = _words(a), "onset" in _words(a)
    found = {
        name: words[name].to_dict() if timed else None for name in ("onset", "surprisal_onset")
    }
    found["onset_ci"] = {word: interval(row) for word, row in words.iterrows()} if timed else None
    found["norms"] = a.norms and estimates.summarised([words], _correlations(a), a.norms)
    return {"acquisition": found}


def _findings(a: Analysis) -> Iterator[Finding]:
    if a.norms:
        found, matched = _correlations(a), _words(a)["age"].count()
        yield Finding(_QUESTION, estimates.verdict(found), estimates.detail(found, matched))


def _figures(a: Analysis) -> Iterator[Figure | str]:
    words = _words(a)
    if a.norms and (found := _correlations(a))["mean"].notna().any():
        source = estimates.source_of(a.norms, words)
        credit = " (Frank et al., 2017; CC BY 4.0)" * a.norms.from_wordbank
        observed = a.norms.observed_for(words.index)
        caption = f"One dot a word. The ages are from {source}{credit}."
        for measure in words.columns.intersection(["gain", "onset"])[::-1]:
            yield figures.scatter(words, measure, a.last, observed, caption)
    if "onset" in words:
        yield from figures.onset_figures(words, a.last)
    elif not a.timeless:
        yield f"Onsets: not applicable, as they need {estimates.LEAST_STEPS} checkpoints."
    if a.norms and found["mean"].notna().any():
        yield figures.correlation_figure(found, "norms", "Agreement with children")


def _guide(a: Analysis) -> str:
    if "onset" not in (words := _words(a)):
        return ""
    never = int(np.isinf(words["onset"]).sum())
    return (
        "A word's onset is the step from which its gain stays above half of its last value. It is "
        f"“never” if that value is not clearly above {EVIDENCE_BITS} bit, which holds for {never} "
        f"of {counted(len(words), 'word')}. The surprisal midpoint is the step at which the "
        "word's surprisal has first fallen half-way to its last value. It needs no grounding."
    )


def _notes(a: Analysis) -> Iterator[str]:
    if not a.norms:
        return
    words = _words(a)
    yield from a.norms.notes
    if len(a.norms.languages) > 1:
        yield (
            f"{a.norms.name} has several languages. {a.norms.language_for(words.index)} is used, "
            "as it has most of the test words. Choose another with --norms-language."
        )
    if unmatched := words.index[words["age"].isna()].tolist():
        yield (
            f"{estimates.source_of(a.norms, words)} has no age for {len(unmatched)} of "
            f"{counted(len(words), 'word')}: {listing(unmatched, 200)}."
        )


def _methods(a: Analysis) -> str:
    words = _words(a)
    timed = "A word's onset is the step from which its gain stays above half of its last value."
    midpoint = (
        "Its surprisal midpoint is the interpolated step at which match surprisal has first fallen "
        "half-way from its first value to its last (after Chang and Bergen, 2022, who fit a "
        "sigmoid instead)."
    )
    sentences = [timed, midpoint] if "onset" in words else []
    if a.norms:
        sentences.append(
            f"Words were ranked against children's ages from {estimates.source_of(a.norms, words)}"
            f"{' (Frank et al., 2017)' * a.norms.from_wordbank}. Words that were never learnt rank "
            "last. Ages outside the months observed tie for the first or the last rank. Intervals "
            "for ρ are from the jackknife over words, and Holm's correction covers the measures."
        )
    return " ".join(sentences)


def _references(a: Analysis) -> list[str]:
    credited = bool(a.norms and a.norms.from_wordbank)
    return [_CHANG] * ("surprisal_onset" in _words(a)) + [_WORDBANK] * credited


VIEW = (
    View(
        "gain",
        findings=_findings,
        figures=_figures,
        methods=_methods,
        title="Children's norms",
        topic=_TOPIC,
        guide=_guide,
        relevant=lambda a: bool(a.norms),
        references=_references,
        notes=_notes,
    ),
    View(topic=_TOPIC, overall=_overall),
)
