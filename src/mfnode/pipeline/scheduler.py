"""Where Dask computes. It is chosen outside the scientific config, since no result depends on it."""

import asyncio
import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import dask
from dask.system import CPU_COUNT

from mfnode.errors import UserError

_QUIET = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
_WAIT = 600  # seconds without a worker, after which an analysis stops


def _local_cluster(workers: int) -> Any:
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs=_QUIET,
    )


def _slurm_cluster(workers: int) -> Any:
    try:
        from dask_jobqueue import SLURMCluster
    except ImportError:
        raise UserError(
            'Dask on SLURM needs dask-jobqueue. Install it with: pip install ".[slurm]"'
        ) from None
    site = dask.config.get("jobqueue.slurm")
    site_options = site.get("scheduler-options") or {}
    arguments = list(site.get("worker-extra-args") or [])
    options = {**_QUIET, **site_options}
    if not (site.get("interface") or site_options.get("interface") or site_options.get("host")):
        options["host"] = "127.0.0.1"
    if options.get("host") == "127.0.0.1":
        arguments = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", *arguments]
    cores = site.get("cores") or 1
    processes = site.get("processes") or cores
    try:
        cluster = SLURMCluster(
            cores=cores,
            processes=processes,
            memory=site.get("memory") or f"{2 * processes}GB",
            scheduler_options=options,
            worker_extra_args=arguments,
        )
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise UserError(
            f"cannot start Dask on SLURM: {error}. Check the `jobqueue.slurm` section of Dask's config."
        ) from None
    # Adapting replaces a job that reaches its time limit. A target that is not a whole number of jobs would
    # make it cancel each job for its surplus workers, and then submit another.
    job_count = math.ceil(workers / processes)
    cluster.adapt(minimum_jobs=job_count, maximum_jobs=job_count)
    if processes > 1:
        _remove_ended_jobs(cluster)
    return cluster


def _remove_ended_jobs(cluster: Any) -> None:
    """Make `cluster` remove each job that has lost all its workers, so that adapting replaces it.

    Dask does this only for a job with one worker, whose name is the job's. The others are named `<job>-<index>`.
    """
    started_jobs: set[str] = set()
    delay = dask.utils.parse_timedelta(dask.config.get("distributed.deploy.lost-worker-timeout"))

    async def poll_jobs() -> None:
        missing_jobs: set[str] = set()
        while cluster.status.name == "running":
            live_jobs = {name.rpartition("-")[0] for name in cluster.observed}
            started_jobs.update(live_jobs)
            if ended_jobs := missing_jobs - live_jobs:  # missing twice, so not a worker that is restarting
                started_jobs.difference_update(ended_jobs)
                await cluster.scale_down(ended_jobs)
            missing_jobs = started_jobs - live_jobs
            await asyncio.sleep(delay if missing_jobs else 0.5)

    cluster.loop.add_callback(poll_jobs)


def _read_positive_number(variable: str, default: float) -> float:
    """Return the value of the environment variable `variable`, or `default` if it is not set."""
    text = os.environ.get(variable) or str(default)
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise UserError(f"{variable}: {text!r} is not a positive number. Correct it, or unset it.")


def _get_default_worker_count() -> int:
    threads = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]  # OpenMP allows a list
    default = int(threads) if threads.isdecimal() and int(threads) else CPU_COUNT
    return math.ceil(_read_positive_number("MFNODE_DASK_WORKERS", default))


@contextmanager
def _giving_up_without_workers(client: Any) -> Iterator[None]:
    """Dask itself would wait for ever."""
    patience = _read_positive_number("MFNODE_DASK_WAIT", _WAIT)
    finished, gave_up = threading.Event(), threading.Event()

    def watch() -> None:
        last_seen = time.monotonic()
        while not finished.wait(min(1.0, patience)):
            if client.nthreads():
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > patience:
                gave_up.set()
                client.close()
                return

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    except BaseException:  # closing the client cancels what it was waiting for
        if not gave_up.is_set():
            raise
        raise UserError(
            f"Dask has had no worker for {patience:g} s. Check the queue and the `jobqueue.slurm` section of Dask's "
            "config, raise MFNODE_DASK_WAIT, or unset MFNODE_DASK."
        ) from None
    finally:
        finished.set()
        watcher.join()


@contextmanager
def scheduler(choice: str | None = None, workers: int | None = None) -> Iterator[None]:
    """`threads`, `local`, `slurm` or a scheduler's address. The default is $MFNODE_DASK, or else threads."""
    choice = choice or os.environ.get("MFNODE_DASK") or "threads"
    workers = workers or _get_default_worker_count()
    if choice == "threads":
        with dask.config.set(scheduler="threads" if workers > 1 else "synchronous", num_workers=workers):
            yield
        return
    from distributed import Client

    clusters = {"local": _local_cluster, "slurm": _slurm_cluster}
    if choice not in clusters and "://" not in choice:
        raise UserError(
            f"MFNODE_DASK (--dask): {choice!r} is not threads, local, slurm or an address such as tcp://host:8786."
        )
    with ExitStack() as stack:
        target = stack.enter_context(clusters[choice](workers)) if choice in clusters else choice
        try:
            client = stack.enter_context(Client(target, timeout=10))
        except (OSError, ValueError) as error:
            raise UserError(
                f"cannot reach the Dask scheduler {choice}: {error}. Check that it is running."
            ) from None
        with _giving_up_without_workers(client):
            yield
