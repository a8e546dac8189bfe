"""Where work runs: in processes on this machine, or on a Ray cluster.

Both give a future for `work(device)`, whose output goes to a log file. Work whose
process dies is started again; all of it resumes from what is on disk.
"""

import contextlib
import logging
import os
import queue
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol

import loky
import psutil

from mechground.core.errors import Conflict, MechgroundError, first_line, unknown
from mechground.core.memory import keep_freed_memory
from mechground.core.progress import log

EXECUTORS = ("local", "ray")
_RETRIES = 2


class Submit(Protocol):
    def __call__(self, file: Path, work: Callable[[str], Any], memory_bytes: int = 0) -> Future: ...


def failure_reason(error: BaseException) -> str:
    """The message of a job's error. A `Conflict` stops the whole study, so it is raised again."""
    cause = getattr(error, "cause", None) or error  # Ray wraps it
    if isinstance(cause, Conflict):
        raise Conflict(str(cause))
    return str(cause) if isinstance(cause, MechgroundError) else first_line(cause)


def _logged(file: Path, function: Callable[..., Any], *arguments: Any) -> Any:
    keep_freed_memory()
    file.parent.mkdir(parents=True, exist_ok=True)
    with (
        file.open("a", 1, "utf-8", "backslashreplace") as stream,
        contextlib.redirect_stderr(stream),
    ):
        log.handlers, log.propagate = [logging.StreamHandler(stream)], False
        log.setLevel(logging.INFO)
        try:
            return function(*arguments)
        except MechgroundError:
            raise
        except Exception as error:
            traceback.print_exc()
            raise MechgroundError(
                f"{type(error).__name__}: {first_line(error)}. See {file}."
            ) from None


def _end_with(parent: int) -> None:
    """An orphan would go on training, and keep its run locked."""

    def watch() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)  # on Windows, os.getppid() outlives the parent
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _devices(device: str, workers: int | None) -> list[str]:
    if device == "cpu":
        return ["cpu"] * (workers or loky.cpu_count())
    import torch

    from mechground.core.devices import choose_device

    chosen = choose_device(device)
    if chosen.type == "cpu":
        return _devices("cpu", workers)
    every = chosen.type == "cuda" and chosen.index is None
    found = [f"cuda:{n}" for n in range(torch.cuda.device_count())] if every else [device]
    return [found[n % len(found)] for n in range(workers or len(found))]


@contextlib.contextmanager
def _local(device: str, workers: int | None) -> Iterator[Submit]:
    """Each worker is a pool of one, so that its death takes no other's work with it."""
    devices, free, stopping = _devices(device, workers), queue.LifoQueue[int](), threading.Event()
    # One thread each, so that no number depends on how many workers there are.
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    environment = threads | {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}  # torch's import would count
    pools: dict[int, Any] = {}
    for slot in reversed(range(len(devices))):
        free.put(slot)

    def call(*arguments: Any) -> Any:
        slot = free.get()
        try:
            for _ in range(1 + _RETRIES):
                if stopping.is_set():
                    break
                if slot not in pools:
                    pools[slot] = loky.ProcessPoolExecutor(
                        1, initializer=_end_with, initargs=(os.getpid(),), env=environment
                    )
                try:
                    return pools[slot].submit(_logged, *arguments, devices[slot]).result()
                except BrokenExecutor:
                    del pools[slot]
            raise MechgroundError("Its process kept dying. If memory ran out, lower --workers.")
        finally:
            free.put(slot)

    dispatcher, finished = ThreadPoolExecutor(len(devices)), False
    try:
        yield lambda file, work, memory_bytes=0: dispatcher.submit(call, file, work)
        finished = True
    finally:
        stopping.set()
        dispatcher.shutdown(wait=False, cancel_futures=True)
        for pool in list(pools.values()):
            pool.shutdown(kill_workers=not finished)  # a killed worker leaks its locks


@contextlib.contextmanager
def _ray(device: str) -> Iterator[Submit]:
    """The cluster that this process has joined, or the one at RAY_ADDRESS or on this machine."""
    try:
        import ray
    except ImportError:
        raise MechgroundError("--executor ray needs Ray: pip install 'mechground[ray]'.") from None
    if device not in ("auto", "cpu", "cuda"):
        raise MechgroundError("Ray hands out the devices. Give --device auto, cpu or cuda.")
    if ours := not ray.is_initialized():
        try:
            ray.init(
                os.environ.get("RAY_ADDRESS") or "auto",
                log_to_driver=False,
                logging_level=logging.ERROR,
            )
        except ConnectionError:
            raise MechgroundError(
                "No Ray cluster was found. Start one with `ray start --head "
                "--disable-usage-stats`, or set RAY_ADDRESS."
            ) from None
    try:
        gpus = int(device != "cpu" and ray.cluster_resources().get("GPU", 0) > 0)
        if device == "cuda" and not gpus:
            raise MechgroundError("The Ray cluster has no GPU. Use --device cpu.")
        remote = ray.remote(num_cpus=1, num_gpus=gpus, max_retries=_RETRIES)(_logged)

        def submit(file: Path, work: Callable[[str], Any], memory_bytes: int = 0) -> Future:
            # Work that asks for more than any node has would wait for ever, so it gets a whole one.
            nodes = (node["Resources"].get("memory", 0) for node in ray.nodes() if node["Alive"])
            task = remote.options(memory=int(min(memory_bytes, max(nodes, default=0))))
            return task.remote(file, work, "cuda" if gpus else "cpu").future()

        yield submit
    finally:
        if ours:
            ray.shutdown()


def capacity(name: str, device: str, workers: int | None) -> int:
    """How many pieces of work keep a running executor busy just now."""
    if name == "local":
        return len(_devices(device, workers))
    import ray

    found = ray.cluster_resources()
    # One more is left waiting, which is what makes a cluster grow.
    return 1 + int((device != "cpu" and found.get("GPU")) or found.get("CPU", 0))


def executor(
    name: str, device: str, workers: int | None
) -> contextlib.AbstractContextManager[Submit]:
    if name not in EXECUTORS:
        raise unknown("executor", name, EXECUTORS)
    if workers is not None and (name == "ray" or not 1 <= workers <= 1024):
        raise MechgroundError("--workers takes 1 to 1024, and is for the local executor only.")
    return _ray(device) if name == "ray" else _local(device, workers)
