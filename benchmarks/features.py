"""The time of each feature through the command, Python and the workflow, beside a peer where there is one.

    pip install -c constraints.txt -e '.[bench]' catboost
    python benchmarks/features.py [WORD ...]

Words choose the rows whose names hold them. Times are CPU seconds on one thread, with compiled code in the cache.
The command's is that of its whole process. Python's and the peer's are of a call, without its imports. The
workflow's is what the job that does the work logs, which is wall time.
"""

import logging
import os

os.environ["OMP_NUM_THREADS"] = "1"  # before the libraries read it

import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import flow
import numpy as np
import pandas as pd
import tables
import torch
import transport
import yaml
from cases import Case, arrays

import mfnode
from mfnode.pipeline.scheduler import scheduler
from mfnode.spec.merging import merge

STUDIES = Path(__file__).resolve().with_name("feature_studies.py")
SECONDS = 2  # for which a call is repeated
LONG = 20  # seconds, from which it is made only once


@dataclass(frozen=True)
class Routes:
    """The ways to do one piece of work, in a folder of its own."""

    python: Callable[[], object]
    command: str | None = None
    workflow: tuple[str, dict] | None = None  # the stage that does it, and a config
    peer: tuple[str, Callable[[], object]] | None = None


def config(study: str, spec: dict, **keys: object) -> dict:
    return {"base": spec, "studies": [{"name": "timed", "kind": f"{STUDIES}:{study}", **keys}]}


def run_spec(dim: int, samples: int, layers: int, particles: int, replicates: int = 1) -> dict:
    return {
        "replicates": replicates,
        "problem": {"dim": dim},
        "data": {"samples": samples, "holdout": 0},
        "prior": {"kappa": 3},
        "network": {"layers": layers, "particles": particles},
        "training": {"sigma": 0.6, "time": 15, "step": 0.05, "checkpoint_every": 100},
    }


def table(rows: int, columns: int, seed: int = 0) -> tuple[pd.DataFrame, np.ndarray]:
    """Friedman's first function of five columns, among others that are noise, and a category that shifts it."""
    rng = np.random.default_rng(seed)
    x, site = rng.random((rows, columns - 1)).round(4), rng.integers(4, size=rows)
    y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + x[:, 3:5] @ [10, 5] + site
    frame = pd.DataFrame(x).add_prefix("x").assign(site=np.array(["north", "east", "south", "west"])[site])
    return frame, (y + rng.standard_normal(rows)).round(3)


def optimum(spec: dict) -> Routes:
    Path("spec.yaml").write_text(yaml.safe_dump(spec))
    return Routes(partial(mfnode.optimum, spec), "optimum spec.yaml", ("reference", config("Optimum", spec)))


def pilot(dim: int) -> Routes:
    def call() -> None:
        mfnode.init("python", minutes=3, settings={"problem.dim": dim}).unlink()

    return Routes(call, f"init command --minutes 3 --set problem.dim={dim}")


def gradients(case: Case) -> Routes:
    theta, xi, zeta = (torch.from_numpy(array[0]) for array in arrays(case))
    given = case, theta.requires_grad_(), xi.requires_grad_(), zeta
    return Routes(flow.ours(*given), peer=("torchdiffeq", flow.peer(*given)))


def certify(spec: dict) -> Routes:
    mfnode.train(spec, "run.nc").close()
    return Routes(partial(mfnode.certify, "run.nc"), "certify run.nc", ("reference", config("Certify", spec)))


def fit(rows: int, columns: int) -> Routes:
    x, y = table(rows, columns)
    x.assign(y=y).to_csv("table.csv", index=False)
    peer = "CatBoost", partial(tables.boosted, x, y)
    return Routes(partial(mfnode.fit, x, y), "fit table.csv --target y -o model.nc", peer=peer)


def predict(rows: int) -> Routes:
    known, (new, _) = table(700, 7), table(rows, 7, seed=1)
    model = mfnode.fit(*known, "model.nc")
    new.to_csv("new.csv", index=False)
    peer = "CatBoost", partial(tables.boosted(*known), new)
    return Routes(partial(mfnode.predict, model, new), "predict model.nc new.csv -o out.csv", peer=peer)


def distance(spec: dict, **other: object) -> Routes:
    runs = mfnode.train(spec, "a.nc"), mfnode.train(merge(spec, other), "b.nc")
    workflow = "analyse", config("Distance", spec, other=other)
    peer = "POT", partial(transport.with_pot, *runs)
    return Routes(partial(mfnode.distance, *runs), "distance a.nc b.nc", workflow, peer)


def rows() -> Iterator[tuple[str, str, Callable[[], Routes]]]:
    yield "optimum", "p = 3, 40 samples, 3 layers", partial(optimum, run_spec(1, 40, 3, 64))
    yield "optimum", "p = 15, 150 samples, 6 layers", partial(optimum, run_spec(3, 150, 6, 64))
    yield "init", "p = 3", partial(pilot, 1)
    yield "init", "p = 24", partial(pilot, 4)
    yield "flow", "d = 3, 50 samples, 20 particles", partial(gradients, Case(1, 50, 20, 6, 3))
    yield "flow", "d = 7, 3,000 samples, 150 particles", partial(gradients, Case(1, 3000, 150, 12, 7))
    yield "certify", "p = 3, 100 particles", partial(certify, run_spec(1, 40, 3, 100))
    yield "certify", "p = 15, 6 × 400 particles", partial(certify, run_spec(3, 150, 6, 400, 6))
    yield "fit", "700 rows, 7 columns", partial(fit, 700, 7)
    yield "fit", "40,000 rows, 15 columns", partial(fit, 40_000, 15)
    yield "predict", "100 rows", partial(predict, 100)
    yield "predict", "300,000 rows", partial(predict, 300_000)
    yield "distance", "36 pairs of 90 points", partial(distance, run_spec(1, 40, 3, 90, 3), seed=1)
    yield "distance", "24 pairs of 1,500 points", partial(distance, run_spec(2, 40, 3, 1500, 2), seed=1)
    unequal = partial(distance, run_spec(2, 40, 3, 1500, 2), network={"particles": 200})
    yield "distance", "24 pairs of 1,500 and 200 points", unequal


def of_call(call: Callable[[], object]) -> float:
    """The median of the calls after the first, unless that one is so long that its imports hardly count."""
    times: list[float] = []
    while sum(times[1:]) < SECONDS and sum(times[:1]) < LONG:
        began = time.process_time()
        call()
        times.append(time.process_time() - began)
    return statistics.median(times[1:] or times)


def of_command(words: str) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run([sys.executable, "-m", "mfnode", *words.split()], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"mfnode {words} failed:\n{done.stderr}")
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def of_job(stage: str, config: dict) -> float:
    Path("config.yaml").write_text(yaml.safe_dump(config))
    of_command(f"run --cores 1 --until {stage}")
    return float(re.findall(r"Took (\S+) s", Path(f"results/logs/{stage}_timed.log").read_text())[-1])


def cells(routes: Routes) -> list[str]:
    python = of_call(routes.python)
    command = routes.command and of_command(routes.command)
    workflow = routes.workflow and of_job(*routes.workflow)
    times = [f"{float(f'{seconds:.2g}'):g}" if seconds else "" for seconds in (command, python, workflow)]
    if not routes.peer:
        return [*times, "", ""]
    name, theirs = routes.peer[0], of_call(routes.peer[1])
    return [*times, f"{name} {float(f'{theirs:.2g}'):g}", f"{theirs / python:.2g}"]


def main(words: list[str]) -> None:
    logging.getLogger("mfnode").setLevel(logging.ERROR)
    print(
        "| Feature | Input | Command | Python | Workflow | Peer | Peer over Python |",
        "|---" * 7 + "|",
        sep="\n",
    )
    for feature, size, routes in rows():
        if all(word in f"{feature} {size}" for word in words):
            with tempfile.TemporaryDirectory() as folder, chdir(folder), scheduler("threads", 1):
                print(f"| `{feature}` | {size} | {' | '.join(cells(routes()))} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
