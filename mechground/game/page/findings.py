"""The game report's sentences, each computed from the tables by a fixed rule."""

from collections.abc import Iterator

import pandas as pd

from mechground.game.page.analysis import GameAnalysis
from mechground.report.estimates import select
from mechground.report.findings import Finding, quantity

REFERENCES = (
    "Kouwenhoven et al. (2024). The curious case of representational alignment: Unravelling "
    "visio-linguistic tasks in emergent communication.",
    "Kharitonov et al. (2019). EGG: A toolkit for research on emergence of language in games.",
    "Kriegeskorte, Mur and Bandettini (2008). Representational similarity analysis.",
    "Brighton and Kirby (2006). Understanding linguistic evolution by visualizing the emergence "
    "of topographic mappings.",
    "Blondel et al. (2020). Fast differentiable sorting and ranking. ICML.",
)


def _value(row: pd.Series) -> str:
    return "undefined" if pd.isna(row["mean"]) else quantity(row, "")


def _above_chance(analysis: GameAnalysis, question: str, group: str) -> Finding:
    chance = analysis.board.groups[group].chance
    rows = select(analysis.leading(analysis.means), group=group, measure="accuracy")
    above = [row["loss"] for _, row in rows.iterrows() if row["low"] > chance]
    answer = f"Yes, under {' and '.join(above)}." if above else "There is no evidence that they do."
    each = " and ".join(f"{_value(row)} under {row['loss']}" for _, row in rows.iterrows())
    return Finding(question, answer, f"Accuracy is {each}. Chance is {chance:.2f}.")


def _findings(analysis: GameAnalysis) -> Iterator[Finding]:
    yield _above_chance(analysis, "Do the agents communicate about new images?", "validation")
    yield _above_chance(analysis, "Do they communicate about feature noise?", "feature_noise")
    if "pairs" in analysis.board.groups:
        yield _above_chance(analysis, "Do they tell the fixed pairs apart?", "pairs")


def game_findings(analysis: GameAnalysis) -> list[Finding]:
    found = list(_findings(analysis))
    if analysis.final["seed"].nunique() > 1:
        return found
    return [finding._replace(answer="One seed cannot tell.") for finding in found]


def game_methods(analysis: GameAnalysis) -> str:
    s, groups, record = analysis.settings, analysis.board.groups, analysis.played[0][1]
    versions = ", ".join(f"{name} {record['versions'][name]}" for name in ("mechground", "torch"))
    seeds = ", ".join(map(str, analysis.final["seed"].unique()))
    penalty = (
        " Under ce+rsa, one minus each of the three RSA values, on soft ranks of strength "
        f"{s.rank_strength:g}, was added to the loss but not to the speaker's reward."
    )
    return (
        f"We played the referential game of Kouwenhoven et al. on {len(groups['train'].labels):,} "
        f"training and {len(groups['validation'].labels):,} validation "
        f"{'synthetic ' if analysis.game.synthetic else ''}images in "
        f"{len(analysis.board.categories)} categories, seen through the frozen encoder "
        f"{analysis.encoders[analysis.board.encoder]}, with {s.distractors} "
        f"distractor{'s' if s.distractors > 1 else ''} of the same category drawn anew for each "
        f"batch. The agents were GRUs of size {s.hidden} with embeddings of size {s.embedding}, a "
        f"vocabulary of {s.vocab_size} and messages of up to {s.length} symbols; the listener's "
        f"cosines had a temperature of {s.temperature:g}. They were trained for {s.epochs} epochs "
        f"in batches of {s.batch} with Adam, at {s.speaker_lr:g} for the speaker and "
        f"{s.listener_lr:g} for the listener; the speaker by REINFORCE with a running baseline and "
        f"an entropy bonus of {s.entropy:g}.{penalty * ('ce+rsa' in analysis.losses)} Accuracy is "
        "the expectation over all possible distractors, with a greedy speaker. Each kind of noise "
        f"had {len(groups['noise'].labels)} standard normal inputs. Intervals are Student's, over "
        f"the seeds {seeds}, for one fixed sample and split of the images. Runs used "
        f"{record['device']} ({versions})."
    )
