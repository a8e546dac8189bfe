import subprocess
import sys
import time
from functools import partial

import pytest

from mechground.study import executors

WORKER = """
import sys, time
from mechground.study.executors import _end_with
_end_with(int(sys.argv[1]))
print(flush=True)
time.sleep(600)
"""


def test_a_worker_ends_with_the_study_even_if_its_parent_id_stays_the_same():
    """As on Windows. Here the study is a process beside the worker, and nobody has reaped it."""
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as study:
        command = [sys.executable, "-c", WORKER, str(study.pid)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as worker:
            try:
                assert worker.stdout.readline()
                with pytest.raises(subprocess.TimeoutExpired):
                    worker.wait(0.3)
                study.kill()
                assert worker.wait(60) == 1
            finally:
                worker.kill()


@pytest.mark.parametrize(("workers", "expected"), [(3, 3), (None, 5)])
def test_there_is_a_worker_for_each_core_unless_told(monkeypatch, workers, expected):
    monkeypatch.setattr("loky.cpu_count", lambda: 5)
    assert executors.capacity("local", "cpu", workers) == expected


def test_two_workers_work_at_once(tmp_path):
    def meet(own, other, device):
        (tmp_path / own).touch()
        for _ in range(1200):
            if (tmp_path / other).exists():
                return True
            time.sleep(0.05)
        return False

    with executors.executor("local", "cpu", 2) as submit:
        futures = [submit(tmp_path / f"{n[0]}.log", partial(meet, *n)) for n in ("ab", "ba")]
        assert [future.result() for future in futures] == [True, True]
