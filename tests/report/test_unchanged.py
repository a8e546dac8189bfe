"""A report is left alone only if nothing that it is made from has changed."""

import json
from unittest.mock import Mock

import pandas as pd
import pytest

import mechground
from mechground.report import page, unchanged


@pytest.fixture
def report(run_copy, monkeypatch, no_drawing):
    """Gives the report, and whether its page was made anew."""
    monkeypatch.setattr(page, "render", render := Mock(wraps=page.render))

    def make(**options):
        render.reset_mock()
        usual = {"probes": ["gain"], "steps": "last", "device": "cpu"}
        return mechground.make_report(run_copy, **usual | options), render.called

    return make


def test_the_same_inputs_give_the_same_report_without_writing_it(report):
    first, second = report(), report()
    assert (first[1], second[1]) == (True, False)
    assert second[0] == first[0]


def test_each_kind_of_change_writes_it_anew(report, run_copy, monkeypatch, tmp_path):
    def with_options(**options):
        return report(**options)[1] and report()[1]

    def after(change):
        change()
        return report()[1] and not report()[1]

    report()
    assert with_options(probes=["gain", "distance"])
    assert with_options(steps=None)
    assert with_options(overrides={"seed": 1})
    assert with_options(norms="wordbank")

    counts, record = run_copy / "counts.parquet", max(run_copy.glob("checkpoints/*/training.json"))
    assert after(lambda: pd.read_parquet(counts).assign(cooccurrence=1).to_parquet(counts))
    more = json.loads(record.read_text()) | {"tokens_seen": 1}
    assert after(lambda: record.write_text(json.dumps(more)))
    assert after((run_copy / "report/index.html").unlink)
    assert after(lambda: (run_copy / "report/summary.json").write_text(""))
    (tmp_path / "code").mkdir()
    (tmp_path / "code/new.py").touch()
    assert after(lambda: monkeypatch.setattr(unchanged, "_PACKAGE", tmp_path / "code"))


def test_a_users_probe_is_always_drawn_again(report):
    def ones(subject, stimuli):
        return pd.DataFrame({"word": stimuli.words, "one": 1.0})

    assert [report(custom=[ones])[1] for _ in range(2)] == [True, True]
