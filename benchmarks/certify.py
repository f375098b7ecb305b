"""How often `mfnode.certify` is right: python benchmarks/certify.py [--runs N] [--replicates R] [WORD ...]

A case's runs are the replicates of one call of `train`, taken R at a time. A wrong-sigma run is trained with one
sigma and judged as if it had another. Words choose the cases whose names hold them.
"""

import argparse
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import mfnode
from mfnode.spec import load_spec
from mfnode.spec.merging import merge
from mfnode.theory import stationarity
from mfnode.training.build import build

PENDULUM = {"kind": "custom", "factory": f"{Path(__file__).parents[1]}/tests/cases/optima.py:pendulum"}
LINEAR = {"problem": {"kind": "linear_quadratic"}}
PROBLEMS = {  # a spec that converges, and a step that is too long but does not blow up
    "regression": ({"data.samples": 64, "training": {"time": 16}}, 1.0),
    "linear": (LINEAR, 0.4),
    "linear, low noise": (
        merge(LINEAR, {"problem.r": 0.02, "training": {"sigma": 0.05, "time": 120, "step": 0.1}}),
        None,
    ),
    "bounded": (
        {
            "problem.kind": "bounded",
            "prior.kappa": 64,
            "data.samples": "population",
            "network": {"layers": 4, "particles": 256},
            "training": {"sigma": 0.465, "time": 1, "step": 0.02},
        },
        0.2,
    ),
    "pendulum": (
        {
            "problem": PENDULUM,
            "prior.kappa": 1,
            "data.samples": "population",
            "network": {"horizon": 5, "layers": 25, "particles": 64},
            "training": {"sigma": 0.05, "time": 60, "step": 0.005},
        },
        0.01,
    ),
}


def cases() -> Iterator[tuple[str, dict, dict]]:
    """Names, the spec that a run is judged by, and how its training differed."""
    for name, (spec, long_step) in PROBLEMS.items():
        spec = merge({}, spec)
        yield f"{name}: converged", spec, {}
        yield f"{name}: untrained", spec, {"training": {"time": 1e-9, "step": 1e-9}}
        sigma = load_spec(spec).training.sigma
        yield f"{name}: sigma x 1.41", spec, {"training.sigma": sigma * 2**0.5}
        yield (
            f"{name}: sigma / 1.41",
            spec,
            {"training": {"sigma": sigma / 2**0.5, "time": 2 * load_spec(spec).training.time}},
        )
        if long_step:
            yield f"{name}: step {long_step}", merge(spec, {"training.step": long_step}), {}


def verdicts(spec: dict, differs: dict, runs: int, replicates: int, seed: int = 1) -> Counter:
    trainer = mfnode.Trainer(merge(merge(spec, differs), {"replicates": runs * replicates, "seed": seed}))
    trainer.step(trainer.steps)
    built, theta, data = build(load_spec(spec)), trainer.state.theta, trainer.langevin.data
    each = (slice(first, first + replicates) for first in range(0, len(theta), replicates))
    return Counter(stationarity.judge(built, theta[rows], data.part(rows)).verdict for rows in each)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--replicates", type=int, default=1)
    parser.add_argument("--seed", type=int, default=2)
    given = parser.parse_args()
    words = (stationarity.STATIONARY, stationarity.UNDECIDED, stationarity.NOT_STATIONARY)
    print(f"| Runs | {' | '.join(words)} | CPU seconds |\n|---|---|---|---|---|")
    for name, spec, differs in cases():
        if all(word in name for word in given.words):
            began = time.process_time()
            counts = verdicts(spec, differs, given.runs, given.replicates, given.seed)
            cells = " | ".join(str(counts[word]) for word in words)
            print(f"| {name} | {cells} | {time.process_time() - began:.0f} |", flush=True)


if __name__ == "__main__":
    main()
