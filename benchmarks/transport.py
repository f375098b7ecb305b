"""W2T over a run against a loop of POT's emd2, in CPU time on one core: python benchmarks/transport.py"""

import tempfile
import time
from pathlib import Path

import numpy as np
import ot

import mfnode
from mfnode.pipeline.scheduler import scheduler

SPEC = {
    "replicates": 2,
    "problem": {"dim": 1},
    "data": {"samples": 32, "holdout": 0},
    "network": {"layers": 4, "particles": 1024},
    "training": {"time": 4, "checkpoint_every": 20},
}


def with_pot(a, b):
    x, y = (run["theta"].to_numpy().astype(float) for run in (a, b))
    squared = [ot.emd2([], [], ot.dist(x[at], y[at]), numItermax=10**9) for at in np.ndindex(x.shape[:3])]
    return np.sqrt(np.reshape(squared, x.shape[:3]).mean(-1))


def timed(function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    return time.process_time() - start, result


def main():
    with tempfile.TemporaryDirectory() as folder, scheduler("threads", 1):
        run = mfnode.train(SPEC, Path(folder) / "run.nc")
        print("| Clouds | mfnode (s) | POT (s) | Ratio |\n|---|---|---|---|")
        for name, change in (
            ("independent", {"seed": 1}),
            ("coupled", {"data": {"samples": 16, "holdout": 0}}),
        ):
            other = mfnode.train(SPEC | change, Path(folder) / f"{name}.nc")
            mfnode.distance(run.isel(s=[0]), other)  # imports and compilation
            ours, found = timed(mfnode.distance, run, other)
            theirs, expected = timed(with_pot, run, other)
            np.testing.assert_allclose(found["w2t"], expected, rtol=1e-7, atol=1e-7)
            print(f"| {name} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.1f} |")


if __name__ == "__main__":
    main()
