"""Write the game's index.html, summary.json, tables and figures."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from mechground.core.files import write_json
from mechground.core.outputs import replacing
from mechground.core.spreadsheets import write_csv
from mechground.game.page.analysis import GameAnalysis, over_seeds
from mechground.game.page.claims import GENERAL_RULE, game_findings, game_verdicts
from mechground.game.page.figures import NAMES, game_sections
from mechground.game.sweep import Cell, Game
from mechground.report.embedding import inline_file
from mechground.report.findings import bracketed
from mechground.report.glossary import Glossary
from mechground.report.group import one, select
from mechground.report.rendering import Report, write_plain_page
from mechground.report.thumbnails import Thumbnails

_MESSAGES, _IMAGES_A_MESSAGE, _THUMBNAIL = 24, 12, 128
_COLUMNS = {"accuracy": "Accuracy", "rsa_sl": "RSA_sl", "rsa_si": "RSA_si", "rsa_li": "RSA_li"}
_COLUMNS |= {"topsim": "TOPSIM"}
_TERMS = {
    "speaker|listener": "The speaker sees an image and sends a message. The listener must pick "
    "that image from among others.",
    "encoder": "The encoder is the frozen network that turns an image into numbers.",
    "RSA": "RSA is how well two sets of vectors agree on which images are alike, from −1 to 1. "
    "RSA_sl compares the speaker with the listener. RSA_si compares the speaker with the encoder's "
    "view of the images, and RSA_li the listener with it.",
    "TOPSIM": "TOPSIM is how far similar images get similar messages, from −1 to 1.",
    "penalty|ce\\b": "With the loss ce, agents learn only to win. ce+rsa adds a penalty for "
    "low RSA.",
}
_REFERENCES = (
    "Kouwenhoven et al. (2024). The curious case of representational alignment: Unravelling "
    "visio-linguistic tasks in emergent communication.",
    "Kharitonov et al. (2019). EGG: A toolkit for research on emergence of language in games.",
    "Kriegeskorte, Mur and Bandettini (2008). Representational similarity analysis.",
    "Brighton and Kirby (2006). Understanding linguistic evolution by visualizing the emergence "
    "of topographic mappings.",
    "Blondel et al. (2020). Fast differentiable sorting and ranking. ICML.",
)


def _gallery(analysis: GameAnalysis, thumbnails: Thumbnails) -> list[dict[str, Any]]:
    """The commonest messages of each loss's first run. File names may be private, so none shows."""
    galleries, labels = [], analysis.board.groups["validation"].labels
    for loss in analysis.losses:
        cell, record = next(run for run in analysis.played if run[0].loss == loss)
        sharing = defaultdict(list)
        for row, message in enumerate(record["messages"]):
            sharing[" ".join(map(str, message)) or "(empty)"].append(row)
        messages = []
        for text, rows in sorted(sharing.items(), key=lambda entry: -len(entry[1]))[:_MESSAGES]:
            spread = rows[:: -(-len(rows) // _IMAGES_A_MESSAGE)]  # rows are in order of category
            tiles = [
                {
                    "category": analysis.board.categories[labels[row]],
                    "picture": thumbnails.url(cell.board.validation_files[row], _THUMBNAIL),
                }
                for row in spread
            ]
            messages.append({"text": text, "count": len(rows), "tiles": tiles})
        galleries.append({"cell": cell, "messages": messages, "distinct": len(sharing)})
    return galleries


def _result_rows(analysis: GameAnalysis) -> list[dict[str, str]]:
    """Each encoder's results on the validation images, before training and under each loss."""
    channel = {"vocab_size": analysis.settings.vocab_size, "length": analysis.settings.length}
    before = select(analysis.epochs, epoch=0, loss=analysis.losses[0], **channel)
    untrained = over_seeds(before, list(_COLUMNS), ["encoder"]).assign(loss="untrained")
    means = pd.concat([untrained, select(analysis.means, group="validation", **channel)])
    return [
        {"Encoder": encoder, "Agents": agents}
        | {title: bracketed(one(rows, measure=measure)) for measure, title in _COLUMNS.items()}
        for encoder in analysis.encoders.values()
        for agents, rows in select(means, encoder=encoder).groupby("loss", sort=False)
    ]


def _correlation_rows(analysis: GameAnalysis) -> list[dict[str, str]]:
    return [
        {
            "Encoder": row.encoder,
            "Loss": row.loss,
            "TOPSIM with": NAMES[row.topsim_with],
            "Runs": f"{row.n:,}",
            "r here": "undefined: too few runs, or no variation"
            if pd.isna(row.r)
            else bracketed(pd.Series({"mean": row.r, "low": row.low, "high": row.high})),
            "r in the paper": f"{row.published:.2f}",
        }
        for row in analysis.correlations.itertuples()
    ]


def _methods(analysis: GameAnalysis) -> str:
    game, groups, record = analysis.settings, analysis.board.groups, analysis.played[0][1]
    versions = ", ".join(f"{name} {record['versions'][name]}" for name in ("mechground", "torch"))
    seeds = ", ".join(map(str, analysis.final["seed"].unique()))
    penalty = (
        " Under ce+rsa, one minus each of the three RSA values, on soft ranks of strength "
        f"{game.rank_strength:g}, was added to the loss but not to the speaker's reward."
    )
    return (
        f"We played the referential game of Kouwenhoven et al. on {len(groups['train'].labels):,} "
        f"training and {len(groups['validation'].labels):,} validation "
        f"{'synthetic ' if analysis.game.synthetic else ''}images in "
        f"{len(analysis.board.categories)} categories, seen through the frozen encoder "
        f"{analysis.encoders[analysis.board.encoder]}, with {game.distractors} "
        f"distractor{'s' if game.distractors > 1 else ''} of the same category drawn anew for each "
        f"batch. The agents were GRUs of size {game.hidden} with embeddings of size "
        f"{game.embedding}, a vocabulary of {game.vocab_size} and messages of up to {game.length} "
        f"symbols; the listener's cosines had a temperature of {game.temperature:g}. They were "
        f"trained for {game.epochs} epochs in batches of {game.batch} with Adam, at "
        f"{game.speaker_lr:g} for the speaker and {game.listener_lr:g} for the listener; the "
        "speaker by REINFORCE with a running baseline and an entropy bonus of "
        f"{game.entropy:g}.{penalty * ('ce+rsa' in analysis.losses)} Accuracy is "
        "the expectation over all possible distractors, with a greedy speaker. Each kind of noise "
        f"had {len(groups['noise'].labels)} standard normal inputs. Intervals are Student's, over "
        f"the seeds {seeds}, for one fixed sample and split of the images. Runs used "
        f"{record['device']} ({versions})."
    )


def write_game_report(
    game: Game, played: Sequence[tuple[Cell, dict[str, Any]]], thumbnails: Thumbnails, command: str
) -> Report:
    analysis = GameAnalysis(game, played)
    findings, verdicts = game_findings(analysis), game_verdicts(analysis)
    summary = analysis.summary()
    summary["verdicts"] = {verdict.claim.key: verdict.record() for verdict in verdicts}
    name = game.folder.resolve().name
    notes = list(game.notes)
    if undefined := sum(run["topsim_undefined"] is not None for run in summary["runs"]):
        reasons = sorted({run["topsim_undefined"] for run in summary["runs"]} - {None})
        notes.append(f"TOPSIM is undefined in {undefined} of the runs: {' or '.join(reasons)}.")
    facts = (
        f"{analysis.encoders[analysis.board.encoder]} · vocabulary {analysis.settings.vocab_size} "
        f"· length {analysis.settings.length} · seeds: {analysis.final['seed'].nunique()}"
    )
    with replacing(game.folder, "game") as new:
        write_json(new / "summary.json", summary)
        tables = {"epochs.csv": analysis.epochs, "final.csv": analysis.final}
        for file, table in tables.items():
            write_csv(new / file, table.assign(data="synthetic") if game.synthetic else table)
        page = write_plain_page(
            Path(__file__).with_name("game.html"),
            new,
            list(game_sections(analysis)),
            game.synthetic,
            earlier=game.folder,
            name=name,
            facts=facts,
            findings=findings,
            verdicts=verdicts,
            general_rule=GENERAL_RULE,
            notes=notes,
            correlations=_correlation_rows(analysis),
            galleries=_gallery(analysis, thumbnails),
            methods=_methods(analysis),
            references=_REFERENCES,
            commands=[command],
            results=_result_rows(analysis),
            sheets={file: inline_file((new / file).read_bytes()) for file in tables},
            glossary=Glossary([_TERMS], shared=False),
        )
        thumbnails.write(new)
    heading = f"{name}{' (synthetic data)' if game.synthetic else ''}: {facts}"
    said = [*findings, *(verdict.finding() for verdict in verdicts)]
    return Report(game.folder / page.name, summary, {heading: said})
