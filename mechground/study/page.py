"""Write a study's index.html, summary.json, tables and figures from the runs that are done."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from mechground.core.files import atomic, plain, write_json
from mechground.core.spreadsheets import write_csv
from mechground.game.sweep import Game
from mechground.report.findings import Finding
from mechground.report.game.page import write_game_report
from mechground.report.rendering import Report, write_plain_page
from mechground.stats.pooling import interval
from mechground.study import tables
from mechground.study.figures import study_sections
from mechground.study.groups import Group, Member, make_groups
from mechground.study.jobs import Job
from mechground.study.verdicts import GENERAL_RULE, Verdict, judge, spelled

FORMAT = 1


def _group_summary(group: Group) -> dict[str, Any]:
    entry = {
        "name": group.label,
        **group.cell.labels,
        "seeds": [m.cell.seed for m in group.members],
    }
    if not group.has("gain"):
        return entry | dict.fromkeys(["gain", "gain_ci", "gain_by_seed"])
    mean, *ends = interval(group.last(group.gain))
    return entry | {
        "gain": mean,
        "gain_ci": ends,
        "gain_by_seed": [own[0, -1] for own in group.gain.seeds],
    }


def _onset_rows(onsets: pd.DataFrame) -> list[dict[str, str]]:
    titles = {
        "gain": "Gain appears",
        "aggregate heads": "Aggregate heads appear",
        "lag": "Gain lags by",
    }
    rows: dict[str, dict[str, str]] = {}
    for row in onsets.itertuples():
        cells = rows.setdefault(
            row.group, {"Group": row.group} | dict.fromkeys(titles.values(), "not measured")
        )
        text = f"{row.mean:z,.0f} ({row.low:z,.0f} to {row.high:z,.0f})".replace("-", "−")
        cells[titles[row.onset]] = "no clear rise" if pd.isna(row.low) else text
    return list(rows.values())


def _finding(verdict: Verdict) -> Finding:
    each = [f"{name} ({own.verdict}): {own.detail}" for name, own in verdict.groups.items()]
    return Finding(
        verdict.claim.text,
        f"{verdict.verdict.capitalize()}.",
        "\n    ".join(each) or "No finished run bears on it.",
    )


def _write_tables(
    out: Path, members: Sequence[Member], tests: pd.DataFrame, synthetic: set[str]
) -> None:
    table = tables.everything(members)
    if synthetic:
        table["data"] = table["corpus"].map(
            lambda name: "synthetic" if name in synthetic else "real"
        )
    with atomic(out / "table.parquet") as new:
        table.attrs = {"format": FORMAT}
        table.to_parquet(new, index=False)
    write_csv(out / "table.csv", table)
    if len(tests):
        write_csv(out / "heads.csv", tests.assign(data="synthetic") if synthetic else tests)
    else:
        (out / "heads.csv").unlink(missing_ok=True)


def write_study_report(
    name: str, out: Path, jobs: Sequence[Job], game: Game | None, game_failures: Mapping[str, str]
) -> Report:
    statuses = [job.status() for job in jobs]
    members = [
        Member.of(job, s["tables"]) for job, s in zip(jobs, statuses, strict=True) if "tables" in s
    ]
    failed = {
        job.cell.name: s["error"] for job, s in zip(jobs, statuses, strict=True) if "error" in s
    }
    failed |= game_failures
    pending = [job.cell.name for job, status in zip(jobs, statuses, strict=True) if not status]
    played = [(cell, record) for cell in (game.cells if game else []) if (record := cell.stored())]
    unplayed = len(game.cells) - len(played) if game else 0
    groups = make_groups(members)
    synthetic = {m.cell.corpus for m in members if m.run.manifest["data"]["synthetic"]}
    verdicts = judge(groups) if jobs else []
    tests, onsets, withheld = (
        f(groups) for f in (tables.head_tests, tables.onsets, tables.withheld)
    )
    if members:
        _write_tables(out, members, tests, synthetic)
    findings = {f"{name}{' (synthetic data)' * bool(synthetic)}": [_finding(v) for v in verdicts]}
    if game and played:
        if unplayed:
            game.notes.append(f"{unplayed:,} of {len(game.cells):,} runs are not played yet.")
        findings |= write_game_report(game, played, with_pictures=True).findings
    summary = plain(
        {
            "format": FORMAT,
            "name": name,
            "synthetic": bool(synthetic),
            "done": len(members) + len(played),
            "failed": failed,
            "pending": pending,
            "pending_game_runs": unplayed,
            "verdicts": {
                v.claim.key: {
                    "claim": v.claim.text,
                    "verdict": v.verdict,
                    "rule": v.claim.rule,
                    "groups": {label: own._asdict() for label, own in v.groups.items()},
                }
                for v in verdicts
            },
            "groups": [_group_summary(group) for group in groups],
            "onsets": onsets.to_dict("records"),
            "withheld": withheld.to_dict("records"),
        }
    )
    write_json(out / "summary.json", summary)
    notes = [f"{cell} failed: {reason}" for cell, reason in failed.items()]
    if waiting := len(pending) + unplayed:
        notes.append(f"{waiting:,} runs are not done yet, so the verdicts may change.")
    if notes:
        findings["Unfinished"] = [
            Finding(
                "Not in this report:",
                f"{len(failed)} failed, {waiting:,} to do.",
                "\n    ".join(notes),
            )
        ]
    page = write_plain_page(
        "study.html",
        out,
        study_sections(groups, tests, withheld),
        bool(synthetic),
        name=name,
        verdicts=verdicts,
        general_rule=GENERAL_RULE,
        notes=notes,
        groups=[(g, spelled(g.last(g.gain)) if g.has("gain") else "not measured") for g in groups],
        onsets=_onset_rows(onsets),
        has_heads=bool(len(tests)),
        games=len(played),
    )
    return Report(page, summary, findings)
