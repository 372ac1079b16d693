"""Episode executors: the current process, a local process pool, or a Dask cluster."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    CancelledError,
    Executor,
    Future,
    ProcessPoolExecutor,
    wait,
)
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from itertools import islice
from typing import Any

from node_safety_controller.errors import InputError

CONNECT_TIMEOUT = 10.0  # s
MAX_PENDING_CLUSTER_JOBS = 1024  # jobs submitted to a cluster and not yet complete

Workers = tuple[Executor, int]  # (executor, maximum number of pending jobs)


class _InProcessExecutor(Executor):
    def submit(self, function: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(function(*args, **kwargs))
        return future


def _initialize_worker() -> None:
    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # on Ctrl-C, exit at once with no traceback
    threading.Thread(target=exit_with_parent, daemon=True).start()


@contextmanager
def create_local_workers(worker_count: int) -> Iterator[Workers]:
    if worker_count <= 1:
        yield _InProcessExecutor(), 1
        return
    context = multiprocessing.get_context("spawn")  # CUDA is not fork-safe
    pool = ProcessPoolExecutor(worker_count, context, initializer=_initialize_worker)
    try:
        yield pool, worker_count
    except BrokenProcessPool:
        raise ChildProcessError(
            f"a worker process died, possibly out of memory; reduce --jobs from {worker_count}"
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def connect_to_cluster(address: str) -> Iterator[Workers]:
    """Connect to the Dask scheduler at `address`. Dask reschedules the jobs of a lost worker."""
    from distributed import Client, KilledWorker
    from distributed.comm import get_address_host

    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # errors are reported once, below
    try:
        get_address_host(address)  # Client blocks on a malformed address
        client = Client(address, timeout=CONNECT_TIMEOUT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"--scheduler {address}: {error}; pass the address that `dask scheduler` prints"
        ) from None
    with client:
        if not client.nthreads():
            print(f"nsc: {address} has no workers yet; waiting for one", file=sys.stderr)
        try:
            yield client.get_executor(pure=False), MAX_PENDING_CLUSTER_JOBS
        except KilledWorker:
            raise ChildProcessError(
                "Dask workers died while running an episode; raise their memory limit"
            ) from None
        except CancelledError:
            raise ChildProcessError(
                f"{address}: lost the connection to the scheduler; run again to resume"
            ) from None


def run_jobs(
    workers: Workers, function: Callable[..., Any], jobs: Iterable[tuple[Any, ...]]
) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yield (arguments, function(*arguments)) for each of `jobs`, in order of completion."""
    (executor, max_pending), job_iterator = workers, iter(jobs)
    pending_jobs: dict[Future[Any], tuple[Any, ...]] = {}
    while True:
        for job in islice(job_iterator, max_pending - len(pending_jobs)):
            pending_jobs[executor.submit(function, *job)] = job
        if not pending_jobs:
            return
        for future in wait(pending_jobs, return_when=FIRST_COMPLETED).done:
            yield pending_jobs.pop(future), future.result()
