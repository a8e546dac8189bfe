"""A command changes only what it can show that it wrote."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mechground import MechgroundError, export
from mechground.core.outputs import claim, record_file, replacing, require_safe_output

RELEASED = Path(__file__).parents[1] / "fixtures" / "format1" / "study"
OLD = {"index.html": "old", "summary.json": "{}", "figures/a.svg": "old", "figures/1/b.svg": "old"}
NEW = {"index.html": "new", "summary.json": "[]", "figures/a.svg": "new", "figures/c.svg": "new"}


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def held(folder):
    files = {f.relative_to(folder).as_posix(): f for f in folder.rglob("*") if f.is_file()}
    return {n: f.read_text(errors="replace") for n, f in files.items() if not n.startswith(".mech")}


def write(out, files, kind="report"):
    with replacing(out, kind) as new:
        put(new, files)


def test_our_old_files_go_and_all_else_stays(tmp_path):
    theirs = {"figures/mine.svg": "x", "results/cache/t": "x", "comparison/index.html": "x"}
    put(tmp_path, theirs)
    write(tmp_path, OLD)
    put(tmp_path, {".partial-1/new": "x", "figures/.partial-2/new": "x"})
    write(tmp_path, NEW)
    assert held(tmp_path) == NEW | theirs
    assert not (tmp_path / "figures/1").exists()


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("dataset", "dataset.json"),
        ("dataset", "notes.txt"),
        ("run", "run.json"),
        ("report", "index.html"),
        ("report", "summary.json"),
        ("game", "game.json"),
        ("study", "study.json"),
        ("export", "hooked_transformer.safetensors"),
    ],
)
def test_a_file_is_never_ours_by_its_name_alone(tmp_path, kind, name):
    put(tmp_path, {name: '{"format": 1, "mine": true}'})
    for call in (require_safe_output, claim):
        with pytest.raises(MechgroundError, match=name):
            call(tmp_path, kind)
    assert [file.name for file in tmp_path.iterdir()] == [name]


def test_a_file_that_someone_made_or_edited_is_not_overwritten(tmp_path):
    write(tmp_path, OLD)
    for name in ("figures/c.svg", "figures/a.svg", "index.html"):
        put(tmp_path, {name: "mine"})
        before = held(tmp_path)
        with pytest.raises(MechgroundError, match=Path(name).name):
            write(tmp_path, NEW)
        assert held(tmp_path) == before
        (tmp_path / name).unlink()
    put(tmp_path, {"index.html": "", "summary.json": '{"cut'})
    write(tmp_path, NEW)
    assert held(tmp_path) == NEW


@pytest.mark.parametrize(
    ("kind", "folder", "kept"),
    [
        ("dataset", "data/pictures", ()),
        ("report", "runs/room_lstm_tiny_seed0/report", ()),
        ("game", "game", ("features", "game.json", "runs")),
        ("study", ".", ("data", "game", "runs", "study.json")),
    ],
)
def test_released_folders_are_ours(tmp_path, kind, folder, kept):
    out = shutil.copytree(RELEASED / folder, tmp_path / "out")
    put(out, {"notes.txt": "mine"})
    claim(out, kind)
    write(out, {}, kind)
    assert {name.split("/")[0] for name in held(out)} == {"notes.txt", *kept}


def test_an_export_with_no_ledger_is_ours_but_a_fuller_configuration_is_not(tmp_path):
    export(RELEASED / "runs/room_gpt2_tiny_seed0", tmp_path)
    (tmp_path / ".mechground-export.json").unlink()
    require_safe_output(tmp_path, "export")
    config = tmp_path / "config.json"
    config.write_text(config.read_text().replace("{", '{"seed": 0,'))
    with pytest.raises(MechgroundError, match="not an earlier export"):
        require_safe_output(tmp_path, "export")


def test_one_kind_does_not_replace_another():
    require_safe_output(RELEASED / "runs/room_lstm_tiny_seed0", "run")
    require_safe_output(RELEASED / "runs/room_lstm_tiny_seed0", "report")
    with pytest.raises(MechgroundError, match=r"summary\.json|a page of its own"):
        require_safe_output(RELEASED, "report")


def test_an_input_is_never_replaced():
    out = RELEASED / "data/pictures"
    for source in (out, out / "scenes", out / "scenes/../dataset.json"):
        with pytest.raises(MechgroundError, match="the input"):
            require_safe_output(out, "dataset", [source])
    require_safe_output(out, "dataset", [out / "corpus.jsonl", RELEASED, None])


def test_a_claim_lets_the_retry_in(tmp_path):
    claim(tmp_path, "study")
    put(tmp_path, {"runs/a": "x", ".partial-live/new": "x", ".partial-dead/new": "x"})
    os.utime(tmp_path / ".partial-dead", (0, 0))
    write(tmp_path, NEW, "study")
    assert held(tmp_path) == NEW | {"runs/a": "x", ".partial-live/new": "x"}


def test_a_ledger_cannot_reach_outside_its_folder(tmp_path):
    put(tmp_path, {"mine": "x", "out/.mechground-report.json": '{"files": {"../mine": null}}'})
    write(tmp_path / "out", NEW)
    assert (tmp_path / "mine").exists()


def test_a_failure_leaves_no_new_folder(tmp_path):
    with pytest.raises(ZeroDivisionError), replacing(tmp_path / "out", "dataset") as new:
        put(new, {"a": str(1 / 0)})
    assert not list(tmp_path.iterdir())


class Killed(BaseException):
    """Nothing handles it, so the folder stays as a kill would leave it."""


@pytest.mark.parametrize("stop", [KeyboardInterrupt, Killed])
def test_stopping_at_any_moment_never_mixes_old_and_new(tmp_path, monkeypatch, stop):
    left = [-1]

    def counted(real):
        def call(*arguments, **options):
            left[0] -= 1
            if left[0] == 0:
                raise stop
            return real(*arguments, **options)

        return call

    for name in ("rename", "replace", "unlink"):
        monkeypatch.setattr(os, name, counted(getattr(os, name)))
    outcomes = []
    while left[0] <= 0:
        out = tmp_path / str(len(outcomes))
        write(out, OLD)
        left[0] = len(outcomes) + 1
        try:
            write(out, NEW)
        except stop:
            now = held(out)
            assert now.items() <= OLD.items() or now.items() <= NEW.items()
            assert now in (OLD, NEW) or stop is Killed
            with pytest.raises(ZeroDivisionError), replacing(out, "report"):
                raise ZeroDivisionError from None
        outcomes.append(held(out))
    assert all(outcome in (OLD, NEW) for outcome in outcomes)
    assert (outcomes[0], outcomes[-2]) == (OLD, NEW)


def test_writers_take_turns(tmp_path):
    def slowly(files):
        with replacing(tmp_path / "out", "report") as new:
            for name, text in files.items():
                put(new, {name: text})
                time.sleep(0.002)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(slowly, [OLD, NEW] * 4))
    assert held(tmp_path / "out") in (OLD, NEW)


def test_a_patch_table_is_known_by_its_ledger_and_not_by_its_header(tmp_path):
    put(tmp_path, dict.fromkeys(["ours.csv", "theirs.csv"], "layer,head,effect\n0,0,1\n"))
    record_file(tmp_path / "ours.csv", "patch")
    require_safe_output(tmp_path / "ours.csv", "patch")
    require_safe_output(tmp_path / "new.csv", "patch")
    for name in ("theirs.csv", "theirs.csv/new.csv", ".", "ours.csv", "new.xlsx"):
        with pytest.raises(MechgroundError):
            require_safe_output(tmp_path / name, "patch", [tmp_path / "ours.csv"])
