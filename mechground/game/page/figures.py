"""The game's figures. Each caption names the corresponding figure of the paper."""

from collections.abc import Iterator

import pandas as pd

from mechground.game.page.analysis import RSA, GameAnalysis, over_seeds
from mechground.report import charts
from mechground.report.figure import Figure, Section
from mechground.report.group import select

NAMES = {
    "accuracy": "Accuracy",
    "rsa_sl": "RSA, speaker and listener",
    "rsa_si": "RSA, speaker and image",
    "rsa_li": "RSA, listener and image",
    "topsim": "TOPSIM",
    "messages": "Distinct messages",
}
_GROUPS = {
    "validation": "validation",
    "pairs": "fixed pairs",
    "noise": "pixel noise",
    "feature_noise": "feature noise",
}
_ESTIMATE = ["series", "mean", "low", "high", "seeds"]


def _curve(
    table: pd.DataFrame, name: str, title: str, axis: str, caption: str, zero: bool = False
) -> Iterator[Figure]:
    if len(data := table[["epoch", *_ESTIMATE]].dropna(subset="mean")):
        yield Figure(name, title, caption, data, charts.lines(data, axis, "epoch", "Epoch", zero))


def _by_loss(analysis: GameAnalysis, *measures: str) -> pd.DataFrame:
    table = over_seeds(analysis.leading(analysis.epochs), measures, ["loss", "epoch"])
    return table.rename(columns={"loss": "series"})


def _by_group(analysis: GameAnalysis, measure: str, caption: str) -> Iterator[Figure]:
    table = select(analysis.leading(analysis.means), measure=measure)
    data = pd.concat(
        select(table, group=group).assign(inputs=name, series=table["loss"])
        for group, name in _GROUPS.items()
        if group in analysis.board.groups
    )[["inputs", *_ESTIMATE]]
    chance = analysis.board.groups["validation"].chance if measure == "accuracy" else 0
    chart = charts.intervals(data, "inputs", None, NAMES[measure], chance)
    yield Figure(f"final_{measure}", f"{NAMES[measure]}, by kind of input", caption, data, chart)


def _success(analysis: GameAnalysis) -> Iterator[Figure]:
    chance = "The line is chance" + (
        ", which is 0.5 for pairs" if analysis.settings.distractors > 1 else ""
    )
    yield from _by_group(analysis, "accuracy", f"After training. {chance}. The paper's Figure 1.")
    table = _by_loss(analysis, "accuracy", "train_accuracy").sort_values("measure", kind="stable")
    table["series"] += table["measure"].map(
        {"accuracy": ", validation", "train_accuracy": ", train"}
    )
    caption = "In training the speaker samples; on validation it is greedy. The paper's Figure 3."
    yield from _curve(table, "accuracy", "Learning curves", "Accuracy", caption)
    caption = "The listener's loss on the training batches, without the penalty. Figure 8."
    table = _by_loss(analysis, "train_ce")
    yield from _curve(table, "ce", "Cross-entropy", "Cross-entropy (nats)", caption, True)


def _alignment(analysis: GameAnalysis) -> Iterator[Figure]:
    for measure in RSA:
        caption = "On the validation images; epoch 0 is before training. The paper's Figure 3."
        yield from _curve(_by_loss(analysis, measure), measure, NAMES[measure], "RSA", caption)
    caption = "After training. The paper's Figure 1 and section 6."
    for measure in RSA:
        yield from _by_group(analysis, measure, caption)


def _language(analysis: GameAnalysis) -> Iterator[Figure]:
    caption = "Runs in which all messages are the same have none. The paper's Figure 3."
    table = _by_loss(analysis, "topsim")
    yield from _curve(table, "topsim", "Topographic similarity", "TOPSIM", caption, True)
    caption = f"Among the {len(analysis.board.validation_files):,} validation images."
    table = _by_loss(analysis, "messages")
    yield from _curve(table, "messages", NAMES["messages"], "Messages", caption, True)
    runs = select(analysis.validation, encoder=analysis.encoders[analysis.board.encoder])
    runs = runs.dropna(subset="topsim").rename(columns={"loss": "series"})
    for measure, name, source in (
        ("rsa_sl", "alignment", "Figure 4"),
        ("accuracy", "accuracy", "section 5.3"),
    ):
        if len(data := runs[["series", "seed", "vocab_size", "length", measure, "topsim"]]):
            chart = charts.scatter(data, (measure, NAMES[measure]), ("topsim", "TOPSIM"))
            caption = f"A dot is a run. The paper's {source}."
            yield Figure(f"topsim_{measure}", f"TOPSIM against {name}", caption, data, chart)


def _channels(analysis: GameAnalysis) -> Iterator[Figure]:
    means = select(analysis.means, group="validation").sort_values(["vocab_size", "length"])
    for number, encoder in enumerate(analysis.encoders.values(), 1):
        for measure, source in (("accuracy", 5), ("topsim", 6), *((m, 7) for m in RSA)):
            both = select(means, encoder=encoder, measure=measure)
            for loss in analysis.losses:
                data = select(both, loss=loss)[["vocab_size", "length", *_ESTIMATE[1:]]]
                axes = ("vocab_size", "Vocabulary size"), ("length", "Message length")
                yield Figure(
                    f"sweep_{number}_{measure}_{loss.replace('+', '_')}",
                    f"{NAMES[measure]} under {loss}"
                    + (f", {encoder}" if len(analysis.encoders) > 1 else ""),
                    f"Means over seeds; the losses share a scale. The paper's Figure {source}.",
                    data,
                    charts.number_grid(data, *axes, both["mean"]),
                )


def _encoders(analysis: GameAnalysis) -> Iterator[Figure]:
    table = over_seeds(analysis.epochs, ["accuracy", *RSA], ["encoder", "loss", "epoch"])
    caption = "Each seed is averaged over the channels first. " if analysis.channels > 1 else ""
    for measure in ("accuracy", *RSA):
        for loss in analysis.losses:
            yield from _curve(
                select(table, measure=measure, loss=loss).assign(series=lambda t: t["encoder"]),
                f"encoders_{measure}_{loss.replace('+', '_')}",
                f"{NAMES[measure]} under {loss}",
                "Accuracy" if measure == "accuracy" else "RSA",
                f"{caption}The paper's Figure 9.",
            )


def game_sections(analysis: GameAnalysis) -> Iterator[Section]:
    seeds = analysis.final["seed"].nunique()
    bands = (
        f"Bands and bars are 95% intervals over {seeds} seeds."
        if seeds > 1
        else "One seed gives no intervals."
    )
    guide = (
        "The speaker describes an image, and the listener picks it from others of its "
        f"category. Success on noise means that messages need not be about objects. {bands}"
    )
    yield Section("success", "Do the agents understand each other?", guide, [*_success(analysis)])
    guide = (
        "RSA is 1 when two spaces put all pairs of images in the same order of similarity. "
        "Agents that agree with each other but not with the encoder have drifted together."
    )
    yield Section("alignment", "Do they still see the images?", guide, [*_alignment(analysis)])
    question = "Do similar images get similar messages?"
    guide = (
        "TOPSIM correlates the distance between images with the edit distance between their "
        "messages. Short messages tie often, which keeps it well below 1."
    )
    yield Section("language", question, guide, [*_language(analysis)])
    if analysis.channels > 1:
        question = "Does the size of the channel matter?"
        guide = "Each cell is one vocabulary size and longest message, on the validation images."
        yield Section("channels", question, guide, [*_channels(analysis)])
    if len(analysis.encoders) > 1:
        guide = "The same images and seeds, seen through each frozen encoder."
        yield Section("encoders", "Does the encoder matter?", guide, [*_encoders(analysis)])
