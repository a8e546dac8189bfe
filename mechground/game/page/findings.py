"""The game report's sentences, each computed from the tables by a fixed rule."""

from collections.abc import Iterator

import pandas as pd

from mechground.game.page.analysis import GameAnalysis
from mechground.report.estimates import one, select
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


def _side(row: pd.Series, of: float = 0) -> int:
    """1 or −1 if the whole interval lies above or below `of`; else 0."""
    return int(row["low"] > of) - int(row["high"] < of)


def _value(row: pd.Series) -> str:
    return "undefined" if pd.isna(row["mean"]) else quantity(row, "")


def _above_chance(analysis: GameAnalysis, question: str, group: str) -> Finding:
    chance = 1 / (1 + analysis.board.groups[group].distractors)
    rows = select(analysis.leading(analysis.means), group=group, measure="accuracy")
    above = [row["loss"] for _, row in rows.iterrows() if _side(row, chance) > 0]
    answer = f"Yes, under {' and '.join(above)}." if above else "There is no evidence that they do."
    each = " and ".join(f"{_value(row)} under {row['loss']}" for _, row in rows.iterrows())
    return Finding(question, answer, f"Accuracy is {each}. Chance is {chance:.2f}.")


def _direction(
    table: pd.DataFrame, question: str, measures: dict[str, str], words: tuple[str, str], lead: str
) -> Finding:
    rows = {name: one(table, measure=measure) for measure, name in measures.items()}
    sides = {_side(row) for row in rows.values()}
    answer = (
        words[0] if sides == {1} else words[1] if sides == {-1} else "There is no clear change."
    )
    if len(sides) > 1:
        answer = "Not clearly the same way for both agents."
    each = " and ".join(f"{name} by {_value(row)}" for name, row in rows.items())
    return Finding(question, answer, f"{lead} changes {each}.")


def _findings(analysis: GameAnalysis) -> Iterator[Finding]:
    yield _above_chance(analysis, "Do the agents communicate about new images?", "validation")
    to_images = {"rsa_si": "RSA_si", "rsa_li": "RSA_li"}
    loss = "ce" if "ce" in analysis.losses else analysis.losses[0]
    changes, lead = select(analysis.leading(analysis.changes), loss=loss), f"Training under {loss}"
    words = "No, they come closer.", "Yes."
    yield _direction(changes, "Do they drift from the images?", to_images, words, lead)
    words = "Yes.", "No, they move apart."
    yield _direction(changes, "Do they align with each other?", {"rsa_sl": "RSA_sl"}, words, lead)
    if len(analysis.losses) > 1:
        penalty, lead = (
            select(analysis.leading(analysis.penalty), group="validation"),
            "Against ce, the penalty",
        )
        words = "Yes.", "No, the opposite."
        question = "Do they end closer to the images with the penalty than without?"
        yield _direction(penalty, question, to_images, words, lead)
        changes = select(analysis.leading(analysis.changes), loss="ce+rsa")
        drift = "No, they come closer.", "Yes: they still end further from them than they began."
        question = "Do they still drift from the images under the penalty?"
        yield _direction(changes, question, to_images, drift, "Training under ce+rsa")
        question = "Does the penalty raise TOPSIM?"
        yield _direction(penalty, question, {"topsim": "TOPSIM"}, words, lead)
    yield _above_chance(analysis, "Do they communicate about pixel noise?", "noise")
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
