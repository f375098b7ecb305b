"""Time a whole training step against torchdiffeq and diffrax, and print a Markdown table.

Each measurement has a fresh process, held to the same cores. A time is the best of several batches.
On one core of a CPU it is CPU time, which other programs disturb less than they do the wall clock.
"""

import argparse
import multiprocessing
import os
import platform
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import astuple
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import contenders
import numpy as np
import torch
from cases import CASES, KAPPA, SIGMA, STEP, Case, arrays, random_case

PEERS = ("torchdiffeq", "diffrax")
AGREEMENT = {"float32": 1e-4, "float64": 1e-10}  # of the drifts, relative to the largest entry
_BATCH_SECONDS = 0.03
_RANDOM_SHAPES = 4
_ONLY_AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


def now() -> float:
    """`main` chooses the clock for all the processes that it starts."""
    return time.process_time() if os.environ.get("BENCHMARK_CLOCK") == "cpu" else time.perf_counter()


class Measured(NamedTuple):
    drift: np.ndarray
    first: float  # seconds to the first gradient, compiling or reading the cache included
    step: float
    memory: float  # bytes by which the process grew


def seconds(function: Callable[..., Any], *arguments: Any) -> float:
    began = now()
    function(*arguments)
    return now() - began


def best_of(run: Callable[[int], None], budget: float) -> float:
    """Seconds for one step, from the fastest of at least three batches."""
    steps = max(1, round(_BATCH_SECONDS / min(seconds(run, 1) for _ in range(2))))
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        times.append(seconds(run, steps))
    return min(times) / steps


def peak_memory() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure(name: str, case: Case, device: str, budget: float) -> Measured:
    start = arrays(case)
    before, began = peak_memory(), now()
    drift, run = getattr(contenders, name)(case, start, device)
    first = now() - began
    return Measured(drift, first, best_of(run, budget), peak_memory() - before)


def can_train() -> bool:
    """Whether the whole package can be imported here, and not only its dynamics."""
    try:
        import_module("mfnode.training.train")
    except ImportError:
        return False
    return True


def whole_run(case: Case, device: str, steps: int) -> float:
    """Seconds that `mfnode train` takes, after its imports, with a checkpoint at each end."""
    from mfnode.spec import load_spec
    from mfnode.training.train import train

    problem = {
        "regression": {"kind": "regression", "dim": case.dim},
        "interpolation": {"kind": "interpolation", "extra_states": case.dim - 1},
    }.get(case.kind, {"kind": "custom", "factory": f"{Path(__file__).with_name('cases.py')}:{case.kind}"})
    spec = {
        "replicates": case.replicates,
        "problem": problem,
        "data": {"samples": case.samples, "holdout": 0},
        "prior": {"kappa": KAPPA},
        "network": {"layers": case.layers, "particles": case.particles, "integrator": case.integrator},
        "training": {"sigma": SIGMA, "step": STEP, "time": steps * STEP, "checkpoint_every": steps},
        "compute": {"device": device, "dtype": case.dtype},
    }
    with tempfile.TemporaryDirectory() as folder:
        return seconds(train, load_spec(spec), Path(folder) / "run.nc")


def through_train(case: Case, device: str, steps: int) -> float:
    """What one more step adds to a whole run."""
    turns = [[whole_run(case, device, count) for count in (1, 1 + steps)] for _ in range(3)]
    short, long = np.min(turns, axis=0)
    return (long - short) / steps


def gain_from_threads(case: Case, threads: int, budget: float) -> float:
    """One thread's time over that of several. They take turns, so that both meet the same machine."""
    _, run = contenders.mfnode(case, arrays(case), "cpu")
    best = dict.fromkeys((1, threads), float("inf"))
    for count in (1, threads) * 8:
        torch.set_num_threads(count)
        best[count] = min(best[count], best_of(run, budget))
    return best[1] / best[threads]


def with_an_empty_cache(case: Case) -> float:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NUMBA_CACHE_DIR"] = cache
        return measure("mfnode", case, "cpu", 0).first


def memory_of_a_run(case: Case, device: str) -> float:
    whole_run(case, device, 1)
    return peak_memory()


def matmul_rate(dtype: str, device: str) -> float:
    """FLOP/s of a 1,024-square matrix product, in the faster of torch and NumPy."""
    matrix = np.random.default_rng(0).standard_normal((1024, 1024)).astype(dtype)

    def rate(a: Any) -> float:
        def run(times: int) -> None:
            for _ in range(times):
                _ = a @ a
            contenders.wait(device)

        return 2 * 1024**3 / best_of(run, 0.2)

    return max(rate(torch.from_numpy(matrix).to(device)), rate(matrix))


def apart(function: Callable[..., Any], *arguments: Any, start: str = "forkserver") -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context(start)) as pool:
        return pool.submit(function, *arguments).result()


def row(name: str, case: Case, peers: list[str], device: str, budget: float, rate: float) -> list[str]:
    results = {who: apart(measure, who, case, device, budget) for who in ("mfnode", *peers)}
    ours = results["mfnode"]
    gap = max(np.abs(results[peer].drift - ours.drift).max() for peer in peers) / np.abs(ours.drift).max()
    if not gap <= AGREEMENT[case.dtype]:
        sys.exit(f"{name}: the gradients differ by {gap:.2g} of their size, so the times cannot be compared.")
    steps = max(4, round(2 * budget / ours.step))
    fastest = min(results[peer].step for peer in peers)
    return [
        name,
        ", ".join(map(str, astuple(case)[:5])),
        *(f"{1e3 * result.step:.3g}" for result in results.values()),
        f"**{fastest / ours.step:.1f}**",
        f"{fastest / apart(through_train, case, device, steps):.1f}" if can_train() else "n/a",
        f"{case.flops / ours.step / rate:.0%}",
        " / ".join(f"{result.first:.1f}" for result in results.values()),
        " / ".join(f"{result.memory / 1e6:.0f}" for result in results.values()),
        f"{gap:.0e}",
    ]


def hold_to(threads: int) -> None:
    """Set the cores of the processes that will be started. XLA obeys only the affinity mask."""
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        if threads > len(cores):
            sys.exit(f"--threads: only {len(cores)} cores are available.")
        os.sched_setaffinity(0, cores[-threads:])
    for library in ("OMP", "MKL", "OPENBLAS"):
        os.environ[f"{library}_NUM_THREADS"] = str(threads)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1, help="cores that each contender may use")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    shapes = (*CASES, "random", "memory")
    parser.add_argument("--shapes", nargs="+", choices=shapes, default=shapes)
    parser.add_argument("--seed", type=int, default=time.time_ns() % 10**6, help="of the random shapes")
    parser.add_argument("--seconds", type=float, default=0.35, help="spent timing each contender and shape")
    parser.add_argument("--avx2", action="store_true", help="hold all but a few of JAX's kernels to AVX2")
    options = parser.parse_args()
    if options.threads < 1:
        parser.error("--threads must be at least 1.")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device is cuda, but torch finds no GPU here.")
    if not (peers := [peer for peer in PEERS if find_spec(peer)]):
        parser.error("no peer is installed. Run: pip install torchdiffeq diffrax")
    hold_to(options.threads)
    clock = "cpu" if (options.device, options.threads) == ("cpu", 1) else "wall"
    os.environ.update({"BENCHMARK_CLOCK": clock}, **_ONLY_AVX2 if options.avx2 else {})
    multiprocessing.set_forkserver_preload(["__main__", "mfnode.training.train", *peers])

    cases = {name: CASES[name] for name in options.shapes if name in CASES}
    if "random" in options.shapes:
        rng = np.random.default_rng(options.seed)
        cases |= {f"random {index}": random_case(rng) for index in range(1, _RANDOM_SHAPES + 1)}
    rates = {dtype: apart(matmul_rate, dtype, options.device) for dtype in {c.dtype for c in cases.values()}}
    products = ", ".join(f"{rate / 1e9:.0f} GFLOP/s in {dtype}" for dtype, rate in sorted(rates.items()))
    print(
        f"{platform.machine()} {options.device}, threads: {options.threads}, {clock} time, seed: {options.seed}."
    )
    print(f"Matrix product: {products}.\n")
    times = [f"{who} ms" for who in ("mfnode", *peers)]
    head = ["Shape", "B, N1, N2, n, d", *times, "Ratio", "Through `train`", "Share of matmul"]
    head += ["First gradient s", "Memory MB", "Gradient gap"]
    print("|", " | ".join(head), "|\n" + "|---" * len(head) + "|")
    for name, case in cases.items():
        cells = row(name, case, peers, options.device, options.seconds, rates[case.dtype])
        print("|", " | ".join(cells), "|", flush=True)
    if options.device == "cpu" and options.threads > 1 and "large" in cases:
        gain = apart(gain_from_threads, cases["large"], options.threads, options.seconds)
        print(f"\nOn `large`, {options.threads} threads are {gain:.2f} times as fast as one.")
    for name in ("tiny", "custom") if options.device == "cpu" else ():
        if name in cases:
            first = apart(with_an_empty_cache, cases[name], start="spawn")
            print(f"\nWith an empty cache, the first gradient of `{name}` takes {first:.2f} s.")
    if "memory" in options.shapes and can_train():
        peak = apart(memory_of_a_run, Case(1, 100_000, 1024, 32, 2), options.device, start="spawn")
        print(
            f"\n100,000 samples, 1,024 particles and 32 layers train in {peak / 1e9:.2f} GB of host memory."
        )


if __name__ == "__main__":
    main()
