"""Compare the printed estimates of time and memory with measurements, on seeded random specs.

Each spec runs in a fresh process, through `mfnode train` or `mfnode run`. Time is the CPU time of that process and
its descendants, so other load on the machine matters little. Memory is the largest resident set among them. The
exit status is 1 unless every estimate is within a factor of 3. It needs Linux.

    python benchmarks/estimates.py 1            30 random specs from seed 1
    python benchmarks/estimates.py --extremes   500 small runs, 100,000 replicates and 10,000 checkpoints
"""

import argparse
import ctypes
import json
import math
import os
import random
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from mfnode.prices.runs import of_run
from mfnode.spec import load_spec
from mfnode.spec.merging import merge
from mfnode.training.shapes import shape_of

MAX_RATIO = 3
PR_SET_CHILD_SUBREAPER = 36
ESTIMATE = re.compile(r"time about (\S+) (s|min|h) on one core, memory (\S+) GB")
UNIT_SECONDS = {"s": 1, "min": 60, "h": 3600}
TINY_SPEC = {
    "replicates": 2,
    "problem.dim": 1,
    "data.samples": 8,
    "data.holdout": 8,
    "network.layers": 2,
    "network.particles": 4,
    "training.time": 0.5,
    "compute.device": "cpu",
}


class Case(NamedTuple):
    family: str
    content: dict[str, Any]  # a run spec, or a workflow config if it has `studies`


class Usage(NamedTuple):
    seconds: float
    gigabytes: float


def draw_log_uniform(rng: random.Random, low: int, high: int) -> int:
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def draw_spec(rng: random.Random, max_size: int, step_count: int) -> dict[str, Any]:
    """Return a spec of `step_count` steps, with at most `max_size` samples and particles."""
    kind = rng.choice(["regression", "regression", "classification", "linear_quadratic"])
    problem = {"kind": kind} | ({"dim": rng.choice([1, 2, 4, 8])} if kind == "regression" else {})
    return {
        "seed": rng.randrange(1000),
        "replicates": draw_log_uniform(rng, 2, 8),
        "problem": problem,
        "data.samples": draw_log_uniform(rng, 4, max_size),
        "data.holdout": rng.choice([0, draw_log_uniform(rng, 4, max_size)]),
        "network.layers": draw_log_uniform(rng, 2, min(16, max_size // 4)),
        "network.particles": draw_log_uniform(rng, 4, max_size),
        "network.integrator": rng.choice(["euler", "euler", "heun", "rk4"]),
        "training.step": 1 / 64,
        "training.time": step_count / 64,
        "training.checkpoint_every": max(1, step_count // rng.choice([1, 4, 16])),
        "training.scheme": rng.choice(["euler_maruyama", "leimkuhler_matthews", "underdamped"]),
        "training.traced": rng.choice([0, 0, 0, 2]),
        "compute.dtype": rng.choice(["float32", "float32", "float64"]),
        "compute.device": "cpu",
    }


def make_sweep(spec: dict[str, Any], run_count: int) -> dict[str, Any]:
    """Return a config of `run_count` runs. Each level of a sweep is a pair of coupled runs."""
    study = {"kind": "sweep", "key": "seed", "levels": list(range(run_count // 2))}
    return {"base": merge({}, spec), "studies": [study]}


def draw_case(rng: random.Random, family: str) -> Case:
    match family:
        case "runs":
            spec = draw_spec(rng, 16, draw_log_uniform(rng, 8, 32)) | {"replicates": 2}
            return Case(family, make_sweep(spec, draw_log_uniform(rng, 8, 64)))
        case "replicates":
            spec = draw_spec(rng, 16, draw_log_uniform(rng, 2, 16))
            return Case(family, spec | {"replicates": draw_log_uniform(rng, 4000, 40_000)})
        case "checkpoints":
            spec = draw_spec(rng, 16, draw_log_uniform(rng, 2000, 10_000))
            return Case(family, spec | {"training.checkpoint_every": 1})
    while True:  # reject specs that would take the benchmark too long, or that would time only the imports
        spec = draw_spec(rng, 2048, draw_log_uniform(rng, 16, 4000))
        spec["compute.kernels"] = rng.choice(["auto", "auto", "auto", "torch"])
        spec["network.blocks"] = rng.choice([1, 1, 1, 4])
        spec["training.minibatch"] = rng.choice([None, None, None, max(1, spec["data.samples"] // 4)])
        if 0.5 < of_run(loaded := load_spec(merge({}, spec)), shape_of(loaded)).seconds < 12:
            return Case(family, spec)


def draw_cases(seed: int) -> list[Case]:
    rng = random.Random(seed)
    counts = {"runs": 4, "replicates": 6, "checkpoints": 6, "general": 14}
    return [draw_case(rng, family) for family, count in counts.items() for _ in range(count)]


def make_extreme_cases() -> list[Case]:
    return [
        Case("runs", make_sweep(TINY_SPEC, 500)),
        Case("replicates", TINY_SPEC | {"replicates": 100_000}),
        Case("checkpoints", TINY_SPEC | {"training.time": 500, "training.checkpoint_every": 1}),
    ]


def measure_case(case: Case) -> tuple[Usage, Usage]:
    """Return the estimate that `case` prints and its measured usage. Call it in a process with no other children."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # the fork server is orphaned at exit
    is_workflow = "studies" in case.content
    arguments = ["run", "--cores", "1"] if is_workflow else ["train", "config.yaml", "-o", "run.nc"]
    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile("w+") as log:
        Path(directory, "config.yaml").write_text(json.dumps(merge({}, case.content)))
        command = [sys.executable, "-m", "mfnode", *arguments]
        process = subprocess.Popen(
            command, cwd=directory, stdout=log, stderr=log, env=os.environ | one_thread
        )
        seconds, kilobytes = 0.0, 0
        with suppress(ChildProcessError):
            while True:
                pid, status, usage = os.wait4(-1, 0)
                seconds, kilobytes = (
                    seconds + usage.ru_utime + usage.ru_stime,
                    max(kilobytes, usage.ru_maxrss),
                )
                if pid == process.pid:
                    process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        output = log.read()
    if process.returncode or not (printed := ESTIMATE.search(output)):
        raise RuntimeError(f"{json.dumps(case.content)} failed:\n{output[-2000:]}")
    estimate = Usage(float(printed[1]) * UNIT_SECONDS[printed[2]], float(printed[3]))
    return estimate, Usage(seconds, kilobytes * 1024 / 1e9)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("seed", type=int, nargs="?", default=1)
    parser.add_argument("--extremes", action="store_true", help="measure the three extreme cases instead")
    parser.add_argument("--workers", type=int, default=2, help="cases measured at the same time")
    parser.add_argument("--verbose", action="store_true", help="print every spec, not only those that fail")
    options = parser.parse_args()
    cases = make_extreme_cases() if options.extremes else draw_cases(options.seed)
    time_ratios, memory_ratios, failure_count = [], [], 0
    print(f"{'':12} {'estimated':>10} {'measured':>10} ratio {'estimated':>10} {'measured':>10} ratio")
    with ProcessPoolExecutor(options.workers) as pool:
        for case, (estimate, actual) in zip(cases, pool.map(measure_case, cases), strict=True):
            time_ratios.append(time_ratio := estimate.seconds / actual.seconds)
            memory_ratios.append(memory_ratio := estimate.gigabytes / actual.gigabytes)
            is_accurate = all(1 / MAX_RATIO <= ratio <= MAX_RATIO for ratio in (time_ratio, memory_ratio))
            failure_count += not is_accurate
            print(
                f"{case.family:12} {estimate.seconds:8.1f} s {actual.seconds:8.1f} s {time_ratio:5.2f} "
                f"{estimate.gigabytes:7.2f} GB {actual.gigabytes:7.2f} GB {memory_ratio:5.2f}",
                json.dumps(case.content) if options.verbose or not is_accurate else "",
                flush=True,
            )
    for name, ratios in (("time", time_ratios), ("memory", memory_ratios)):
        print(f"Estimated over measured {name}: {min(ratios):.2f} to {max(ratios):.2f}")
    print(f"{len(cases) - failure_count} of {len(cases)} are within a factor of {MAX_RATIO}.")
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
