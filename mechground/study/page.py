"""Write a study's index.html, summary.json, tables and figures. Each probe gives its part."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from mechground import __version__
from mechground.core.files import plain, write_json
from mechground.core.outputs import replacing
from mechground.core.progress import counted
from mechground.core.spreadsheets import write_csv
from mechground.game.page.writing import write_game_report
from mechground.game.sweep import Game
from mechground.probes.catalogue import BUILT_IN, select_probes
from mechground.report.claims import GENERAL_RULE, Verdict
from mechground.report.embedding import inline_file
from mechground.report.findings import Finding
from mechground.report.glossary import Glossary
from mechground.report.group import Group
from mechground.report.methods import GROUNDING_PAPER
from mechground.report.rendering import Report, write_plain_page
from mechground.report.thumbnails import Thumbnails
from mechground.report.view import RUNS, StudyPart, Topic
from mechground.study.groups import gather, judge_all, make_groups, notes_of, study_sections
from mechground.study.jobs import Job
from mechground.study.tables import everything

FORMAT = 1


def _rows(whole: StudyPart, topic: Topic, labels: Sequence[str] = ()) -> list[dict[str, str]]:
    """A topic's table: a row for each of `labels`, and for any other group with a cell in it."""
    cells = {(label, title): text for where, label, title, text in whole.cells if where == topic}
    return [
        {"Group": label} | {title: cells.get((label, title), "not measured") for _, title in cells}
        for label in dict.fromkeys([*labels, *(label for label, _ in cells)])
    ]


def _write_tables(out: Path, table: pd.DataFrame, whole: StudyPart, synthetic: bool) -> None:
    table.attrs = {"format": FORMAT}
    table.to_parquet(out / "table.parquet", index=False)
    write_csv(out / "table.csv", table)
    for file, (_, rows) in whole.files.items():
        write_csv(out / file, rows.assign(data="synthetic") if synthetic else rows)


def _sheets(whole: StudyPart) -> dict[str, str]:
    """The caption of each CSV file, by the file's name."""
    held = {file: what for file, (what, _) in whole.files.items()}
    return {"table.csv": "Every number in long form"} | held


def _methods(groups: Sequence[Group]) -> str:
    each = []
    for group in groups:
        recipe = group.run.manifest["recipe"]
        each.append(
            f"{group.label} ({counted(len(group.members), 'seed')}; {recipe['layers']} layers of "
            f"width {recipe['width']}; {recipe['steps']:,} steps of {recipe['batch']} windows of "
            f"{recipe['window']} tokens)"
        )
    return (
        f"We trained these groups of models from scratch, and probed every checkpoint with "
        f"mechground {__version__}: {', '.join(each)}. Intervals are 95% t intervals that treat "
        "seeds, words and contexts as crossed samples, with Satterthwaite's degrees of freedom. "
        "Those of a group with one seed hold for that seed alone. Each run's own report has the "
        "methods of its probes. "
        f"{GENERAL_RULE}"
    )


def _result_keys(
    groups: Sequence[Group], whole: StudyPart, verdicts: Sequence[Verdict]
) -> dict[str, Any]:
    return {
        "verdicts": {verdict.claim.key: verdict.record() for verdict in verdicts},
        "groups": [
            {"name": g.label, **g.design.labels, "seeds": [member.seed for member in g.members]}
            | whole.keys[g.label]
            for g in groups
        ],
        **whole.records,
    }


def write_study_report(
    name: str,
    out: Path,
    jobs: Sequence[Job],
    game: Game | None,
    failures: Mapping[str, str],
    command: str,
) -> Report:
    custom = jobs[0].custom if jobs else ()
    probes, views = [*BUILT_IN.values(), *custom], select_probes(None, custom).views
    # The folder is locked here, so the last shard to write sees what all the others finished.
    with replacing(out, "study") as new:
        statuses = [(job, job.status()) for job in jobs]
        members = {job.cell: job.results(status) for job, status in statuses if "entries" in status}
        failed = {job.cell.name: status["error"] for job, status in statuses if "error" in status}
        failed |= failures
        pending = [job.cell.name for job, status in statuses if not status]
        played = [(c, record) for c in (game.cells if game else []) if (record := c.stored())]
        unplayed = len(game.cells) - len(played) if game else 0
        synthetic = {c.corpus for c, m in members.items() if m.run.manifest["data"]["synthetic"]}
        groups = make_groups(members, views)
        whole, verdicts = gather(groups, views), judge_all(groups, views) if jobs else []
        if members:
            _write_tables(new, everything(groups, probes, synthetic), whole, bool(synthetic))

        sections = study_sections(groups, whole)
        findings = {
            f"{name}{' (synthetic data)' if synthetic else ''}": [v.finding() for v in verdicts]
        }
        findings |= {s.question: list(s.findings) for s in sections.values() if s.findings}
        if game and played:
            left = f"{unplayed:,} of {len(game.cells):,} runs are not played yet."
            noted = replace(game, notes=game.notes + ([left] if unplayed else []))
            findings |= write_game_report(noted, played, Thumbnails(), command).findings
        notes = [f"{cell} failed: {reason}" for cell, reason in failed.items()]
        if waiting := len(pending) + unplayed:
            notes.append(f"{waiting:,} runs are not done yet, so the verdicts may change.")
        if notes:
            counts = f"{len(failed)} failed, {waiting:,} to do."
            findings["Unfinished"] = [Finding("Not in this report:", counts, "\n    ".join(notes))]

        progress = {
            "format": FORMAT,
            "name": name,
            "synthetic": bool(synthetic),
            "done": len(members) + len(played),
            "failed": failed,
            "pending": pending,
            "pending_game_runs": unplayed,
            "notes": notes_of(groups),
        }
        summary = plain(progress | _result_keys(groups, whole, verdicts))
        write_json(new / "summary.json", summary)
        page = write_plain_page(
            "study.html",
            new,
            list(sections.values()),
            bool(synthetic),
            earlier=out,
            name=name,
            verdicts=verdicts,
            general_rule=GENERAL_RULE,
            notes=[*notes, *notes_of(groups)],
            groups=groups,
            runs=_rows(whole, RUNS, [group.label for group in groups]),
            listings={topic.name: (_rows(whole, topic), topic.table) for topic in sections},
            sheets={
                file: (held, inline_file((new / file).read_bytes()))
                for file, held in _sheets(whole).items()
                if members
            },
            glossary=Glossary(view.terms for view in views),
            opening_terms=Glossary(view.terms for view in views).new_in(
                *(text for verdict in verdicts for text in (*verdict.finding(), verdict.claim.rule))
            ),
            methods=_methods(groups),
            references=[GROUNDING_PAPER],
            commands=[command],
            games=len(played),
        )
    return Report(out / page.name, summary, findings)
