"""Write a study's index.html, summary.json, tables and figures. Each probe gives its part."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mechground import __version__
from mechground.core.files import plain, write_json
from mechground.core.outputs import replacing
from mechground.core.spreadsheets import write_csv
from mechground.game.sweep import Game
from mechground.probes.catalogue import BUILT_IN
from mechground.report.embedding import inline_file
from mechground.report.figure import Figure, Section
from mechground.report.findings import Finding, counted
from mechground.report.game.page import write_game_report
from mechground.report.glossary import Glossary
from mechground.report.methods import GROUNDING_PAPER
from mechground.report.pooled import LAYERS, LEARNING, RUNS, Part, Topic
from mechground.report.pooled_claims import GENERAL_RULE, Verdict, judge
from mechground.report.pooled_groups import Group, Member
from mechground.report.rendering import Report, write_plain_page
from mechground.report.view import each_view
from mechground.series.run import open_run
from mechground.stimuli.norms import load_norms
from mechground.study.jobs import Job
from mechground.study.plan import Cell
from mechground.study.tables import everything

FORMAT = 1
_VIEWS = each_view(probe.view for probe in BUILT_IN.values())


def make_groups(members: Mapping[Cell, Member]) -> list[Group]:
    by_name = defaultdict(list)
    for cell in members:
        by_name[cell.group].append(cell)
    unsaid = {("control", "none")}
    for key in ("corpus", "recipe"):
        if len(values := {(key, cell.labels[key]) for cell in members}) == 1:
            unsaid |= values
    groups = []
    for cells in by_name.values():
        labels, withheld = cells[0].labels, cells[0].resolved.withheld_words
        label = " ".join(v for key, v in labels.items() if v and (key, v) not in unsaid)
        norms = load_norms(cells[0].norms, cells[0].norms_language) if cells[0].norms else None
        runs = [members[cell] for cell in cells]
        groups.append(Group(runs, label, labels, withheld, cells[0].setting, norms))
    return groups


def gather(groups: Sequence[Group]) -> Part:
    """Every probe's part as one, with the records in the order of their groups."""
    whole, labels = Part(), [group.label for group in groups]
    for part in (probe.pooled.part(groups) for probe in BUILT_IN.values()):
        whole.figures += part.figures
        whole.cells += part.cells
        whole.files |= part.files
        for key, records in part.records.items():
            joined = [*whole.records.get(key, []), *records]
            whole.records[key] = sorted(joined, key=lambda record: labels.index(record["group"]))
        for label, keys in part.keys.items():
            whole.keys.setdefault(label, {}).update(keys)
    return whole


def judge_all(groups: Sequence[Group]) -> list[Verdict]:
    return [judge(claim, groups) for probe in BUILT_IN.values() for claim in probe.pooled.claims]


def _rows(whole: Part, topic: Topic, labels: Sequence[str] = ()) -> list[dict[str, str]]:
    """A topic's table: a row for each of `labels`, and for any other group with a cell in it."""
    cells = {(label, title): text for where, label, title, text in whole.cells if where == topic}
    return [
        {"Group": label} | {title: cells.get((label, title), "not measured") for _, title in cells}
        for label in dict.fromkeys([*labels, *(label for label, _ in cells)])
    ]


def _sections(whole: Part) -> list[Section]:
    by_topic = defaultdict[Topic, list[Figure]](list, {LEARNING: [], LAYERS: []})  # these lead
    for topic, figure in whole.figures:
        by_topic[topic].append(figure)
    return [Section(t.name, t.question, t.guide, held, []) for t, held in by_topic.items() if held]


def _finding(verdict: Verdict) -> Finding:
    each = [f"{name} ({found.verdict}): {found.detail}" for name, found in verdict.groups.items()]
    detail = "\n    ".join(each) or "No finished run bears on it."
    return Finding(verdict.claim.text, f"{verdict.verdict.capitalize()}.", detail)


def _write_tables(out: Path, groups: Sequence[Group], whole: Part, synthetic: set[str]) -> None:
    table = everything(groups, synthetic)
    table.attrs = {"format": FORMAT}
    table.to_parquet(out / "table.parquet", index=False)
    write_csv(out / "table.csv", table)
    for file, (_, rows) in whole.files.items():
        write_csv(out / file, rows.assign(data="synthetic") if synthetic else rows)


def _sheets(whole: Part) -> dict[str, str]:
    """Each file with what it holds."""
    held = {file: what for file, (what, _) in whole.files.items()}
    return {"table.csv": "Every number in long form"} | held


def _methods(groups: Sequence[Group]) -> str:
    each = []
    for group in groups:
        recipe = group.members[0].run.manifest["recipe"]
        each.append(
            f"{group.label} ({counted(len(group.members), 'seed')}; {recipe['layers']} layers of "
            f"width {recipe['width']}; {recipe['steps']:,} steps of {recipe['batch']} windows of "
            f"{recipe['window']} tokens)"
        )
    return (
        f"We trained these groups of models from scratch, and probed every checkpoint with "
        f"mechground {__version__}: {', '.join(each)}. Intervals are 95% t intervals that treat "
        "seeds, words and contexts as crossed samples, with Satterthwaite's degrees of freedom. "
        f"{GENERAL_RULE}"
    )


def _judged(groups: Sequence[Group], whole: Part, verdicts: Sequence[Verdict]) -> dict[str, Any]:
    return {
        "verdicts": {
            v.claim.key: {
                "claim": v.claim.text,
                "verdict": v.verdict,
                "rule": v.claim.rule,
                "groups": {label: found._asdict() for label, found in v.groups.items()},
            }
            for v in verdicts
        },
        "groups": [
            {"name": g.label, **g.labels, "seeds": [member.seed for member in g.members]}
            | whole.keys.get(g.label, {})
            for g in groups
        ],
        **whole.records,
    }


def write_study_report(
    name: str, out: Path, jobs: Sequence[Job], game: Game | None, game_failures: Mapping[str, str]
) -> Report:
    # Shards take turns here, so the last to write has read what all the others finished.
    with replacing(out, "study") as new:
        statuses = [(job, job.status()) for job in jobs]
        members = {
            job.cell: Member(job.cell.seed, open_run(job.run), status["tables"])
            for job, status in statuses
            if "tables" in status
        }
        failed = {job.cell.name: status["error"] for job, status in statuses if "error" in status}
        failed |= game_failures
        pending = [job.cell.name for job, status in statuses if not status]
        played = [(c, record) for c in (game.cells if game else []) if (record := c.stored())]
        unplayed = len(game.cells) - len(played) if game else 0
        synthetic = {c.corpus for c, m in members.items() if m.run.manifest["data"]["synthetic"]}
        groups = make_groups(members)
        whole, verdicts = gather(groups), judge_all(groups) if jobs else []
        if members:
            _write_tables(new, groups, whole, synthetic)

        findings = {f"{name}{' (synthetic data)' * bool(synthetic)}": [*map(_finding, verdicts)]}
        if game and played:
            left = f"{unplayed:,} of {len(game.cells):,} runs are not played yet."
            noted = replace(game, notes=game.notes + [left] * bool(unplayed))
            findings |= write_game_report(noted, played, with_pictures=True).findings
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
        }
        summary = plain(progress | _judged(groups, whole, verdicts))
        write_json(new / "summary.json", summary)
        page = write_plain_page(
            "study.html",
            new,
            _sections(whole),
            bool(synthetic),
            earlier=out,
            name=name,
            verdicts=verdicts,
            general_rule=GENERAL_RULE,
            notes=notes,
            groups=groups,
            runs=_rows(whole, RUNS, [group.label for group in groups]),
            listings={topic.name: (_rows(whole, topic), topic.table) for topic, _ in whole.figures},
            sheets={
                file: (held, inline_file((new / file).read_bytes()))
                for file, held in _sheets(whole).items()
                if members
            },
            glossary=Glossary(view.terms for view in _VIEWS),
            methods=_methods(groups),
            references=[GROUNDING_PAPER],
            games=len(played),
        )
    return Report(out / page.name, summary, findings)
