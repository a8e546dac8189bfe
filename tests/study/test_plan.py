import ast
import re
from collections import Counter

import pytest
from helpers import ROOT

from mechground.probes.catalogue import BUILT_IN
from mechground.study.plan import read_plan
from mechground.study.scheduling import turns


@pytest.mark.parametrize(("name", "runs"), [("laptop", 23), ("paper", 60), ("game", 1)])
def test_the_shipped_studies_can_be_estimated_without_data(cli, name, runs):
    code, out, _ = cli("study", ROOT / f"training/{name}.toml", "--dry-run")
    assert (code, out.count(" GB")) == (0, runs + 1)


@pytest.mark.parametrize("name", ["laptop", "paper"])
def test_each_judged_group_of_the_shipped_studies_has_three_seeds_of_its_own_control(name):
    cells = read_plan(ROOT / f"training/{name}.toml").cells
    seeds = Counter((c.setting, c.corpus, c.resolved.control) for c in cells if not c.variant)
    judged = [(setting, corpus) for setting, corpus, control in seeds if control == "none"]
    assert len(judged) >= 3
    for setting, corpus in judged:
        control = "shuffle-within" if corpus == "childes" else "shuffle-env"
        assert seeds[setting, corpus, control] >= 3


def test_the_longest_runs_come_first_and_stay_beside_their_controls(tmp_path):
    shipped = (ROOT / "training/laptop.toml").read_text(encoding="utf-8")
    (tmp_path / "five.toml").write_text(shipped.replace("[0, 1, 2]", "[0, 1, 2, 3, 4]", 1))
    order = [
        re.sub("childes_|_laptop|seed", "", name)
        for name in turns(read_plan(tmp_path / "five.toml").cells)
    ]
    controls = ("", "_shuffle-within")
    mamba = [f"mamba2{control}_{seed}" for control in controls for seed in range(3)]
    assert order[:7] == ["gpt2_deep_0", *mamba]
    assert [name[-1] for name in order[-6:]] == list("333444")


def test_the_study_names_no_probe():
    names = {name for p in BUILT_IN.values() for name in (p.name, *(t.name for t in p.tables))}
    files = list(ROOT.glob("mechground/study/*.py"))
    for file in files:
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Constant):
                assert str(node.value).removesuffix(".csv") not in names, (file, node.value)
            elif isinstance(node, ast.ImportFrom):
                imported = {*node.module.split("."), *(alias.name for alias in node.names)}
                assert not imported & names, (file, node.module)
    assert len(files) > 10


def test_shards_part_the_cells_between_them(cli):
    def cells(*shard):
        out = cli("study", ROOT / "training/laptop.toml", "--dry-run", *shard)[1]
        return [line.split()[0] for line in out.splitlines() if "_seed" in line]

    assert sorted(c for n in range(4) for c in cells("--shard", f"{n}/4")) == sorted(cells())


def test_a_file_as_windows_saves_it_with_its_own_recipe(tmp_path):
    (tmp_path / "Mine.toml").write_text('arch = "lstm"\nlayers = 3\ncontrol = "shuffle-env"')
    text = (
        'Corpus = ["A", "b"]\r\nrecipe = "Mine.toml"\r\nSeeds = [1, 2, 1]\r\n[sources]\r\na = "x"'
    )
    (tmp_path / "s.toml").write_text(text, encoding="utf-16", newline="")
    plan = read_plan(tmp_path / "s.toml")
    assert [cell.name for cell in plan.cells][1:3] == [
        f"{c}_lstm_mine_shuffle-env_seed{s}" for c, s in ("a2", "b1")
    ]
    assert (plan.cells[0].resolved.layers, plan.sources) == (3, {"a": [tmp_path / "x"]})


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("", "", "1 to 10,000 runs"),
        ("corpus = ", "", "not valid TOML"),
        ("seeds = [1]", "", "'corpus' is missing"),
        ('corpus = "a"\nseed = 1', "", "Did you mean 'seeds'"),
        ('corpus = "a"\nseeds = [true]', "", "seeds = True. Input should be a valid integer"),
        ('corpus = "../a"', "", "no name for a folder"),
        ('corpus = "a"\narch = "mamba"', "", "Did you mean 'mamba2'"),
        ('corpus = "a"\nset.layer = 2', "", "Did you mean 'layers'"),
        ('corpus = "a"\nprobes = "gian"', "", "Did you mean 'gain'"),
        (
            'corpus = "a"\n[[grid]]\n[[grid]]\nseeds = 1\nset.layers = 2',
            "",
            "Give one of them a `name`",
        ),
        ('corpus = "a"\n[corpora.b]', "", "no grid uses [corpora.b]"),
        ('corpus = "a"\ncorpora.a.world = "selection"', "", "Did you mean 'selection-8'"),
        ('corpus = "a"\ncorpora.a.world = "playroom"', "--source a=.", "Unknown source 'a'"),
        ('[game]\nimages = "a"\nlosses = "x"', "", "Unknown loss"),
        ('corpus = "a"', "", "Add --source a=PATH"),
        ('corpus = "a"', "--source b=.", "Unknown source 'b'"),
        ('corpus = "a"', "--source a", "NAME=PATH"),
        ('corpus = "a"', "--source a=nowhere", "no such file or folder"),
        ('corpus = "a"', "--source a=. --shard 2/2", "from 0 to N - 1"),
        ('corpus = "a"', "--source a=. --executor slurm", "Unknown executor"),
        ('corpus = "a"', "--source a=. --workers 0", "1 to 1024"),
        ('corpus = "a"', "--source a=. --device banana", "Unknown device"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(cli, tmp_path, text, flags, message):
    (tmp_path / "s.toml").write_text(text)
    code, out, error = cli("study", tmp_path / "s.toml", "--out", tmp_path / "o", *flags.split())
    assert (code, out, message in error, "\n" in error) == (1, "", True, False), error
    assert not (tmp_path / "o").exists()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"notes.txt": "mine"}, "it holds notes.txt"),
        ({"study.json": '{"title": "mine"}'}, "study.json is damaged or is not mechground's"),
        ({"study.json": '{"format": 1}', "index.html": "mine"}, "index.html would be overwritten"),
    ],
)
def test_a_folder_of_someone_elses_is_refused_before_any_work(cli, tmp_path, files, message):
    (tmp_path / "s.toml").write_text('corpus = "a"')
    (out := tmp_path / "o").mkdir()
    for name, text in files.items():
        (out / name).write_text(text)
    code, _, error = cli("study", tmp_path / "s.toml", "--out", out, "--source", "a=.")
    assert (code, message in error) == (1, True), error
    assert {file.name: file.read_text() for file in out.iterdir()} == files
