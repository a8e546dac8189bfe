import subprocess
import sys

import pytest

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
