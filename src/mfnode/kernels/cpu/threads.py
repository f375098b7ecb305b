"""Run a compiled worker `(arguments, scratch, counter, grain)` on as many threads as torch has."""

import ctypes
import os
import struct
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch

_WORK_FOR_A_THREAD = 150_000  # in units of about a nanosecond. With less, waking it costs more than it saves
_MOST_SCRATCH_KEPT = 2**26  # bytes that a thread holds on to between calls
_own = threading.local()


@cache
def _callable(address: int) -> Callable[..., None]:
    """It releases Python's lock."""
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64)(address)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), "mfnode")


if hasattr(os, "register_at_fork"):  # a child has none of the pool's threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


def _scratch(size: int) -> torch.Tensor:
    """At least so many bytes for this thread. Unlike NumPy's, torch's memory starts on a cache line."""
    scratch = getattr(_own, "scratch", None)
    if scratch is None or len(scratch) < size:
        scratch = torch.zeros(size, dtype=torch.uint8, device="cpu")
    if size <= _MOST_SCRATCH_KEPT:
        _own.scratch = scratch
    return scratch


def available(work: int) -> int:
    return max(1, min(torch.get_num_threads(), work // _WORK_FOR_A_THREAD))


def run(address: int, arguments: Sequence[int], tasks: int, work: int, scratch_bytes: int = 0) -> None:
    workers = max(1, min(available(work), tasks))
    packed, counter = struct.pack(f"{len(arguments)}q", *arguments), (ctypes.c_int64 * 1)()
    grain = max(1, tasks // (16 * workers))

    def worker() -> None:
        scratch = _scratch(scratch_bytes)
        _callable(address)(packed, scratch.data_ptr(), counter, grain)

    others = [_pool().submit(worker) for _ in range(workers - 1)]
    try:
        worker()
    finally:
        _wait_for(others)


def _wait_for(workers: list) -> None:
    """Even after Ctrl-C, since the caller then frees the memory that they write to."""
    for index, worker in enumerate(workers):
        try:
            if not worker.cancel():  # one that has not started would find no task left
                worker.result()
        except BaseException:
            _wait_for(workers[index + worker.done() :])
            raise
