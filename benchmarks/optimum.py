"""`mfnode.optimum` against optima that are known by another route: python benchmarks/optimum.py [WORD ...]

Each case is solved by the route that `optimum` chooses. Those marked `particles` are solved by training alone,
which is what a problem with no structure gets. Words choose the cases whose names hold them.
"""

import runpy
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from mfnode import problems
from mfnode.spec import load_spec
from mfnode.theory.optimum import NotFound, grid, particles, routes
from mfnode.training.build import build
from mfnode.training.sample import in_memory

FILE = Path(__file__).parents[1] / "tests/cases/optima.py"
KNOWN = runpy.run_path(str(FILE))


def spec_of(problem: str | dict, sigma: float, kappa: float = 4, **network: float) -> dict:
    keys = {"kind": "custom", "factory": f"{FILE}:{problem}"} if isinstance(problem, str) else problem
    return {
        "problem": keys,
        "data": {"samples": "population", "holdout": 0},
        "prior": {"kappa": kappa},
        "network": network,
        "training": {"sigma": sigma},
    }


def cases() -> Iterator[tuple[str, dict, float | None]]:
    """Names, specs and exact costs. Where none is given, the grid's is taken."""
    yield "shift", spec_of("shift", 0.05, layers=1), KNOWN["shift_optimum"](0.05, 4)[0]
    yield (
        "pendulum",
        spec_of("pendulum", 0.05, 1, horizon=5, layers=25),
        KNOWN["pendulum_cost"](0.05, 1, 5, 25),
    )
    for params in (2, 20, 80):
        for sigma in (0.7, 0.05):
            exact = problems.solution(load_spec(spec_of(KNOWN["linear_keys"](params), sigma))).optimum().cost
            yield f"linear p={params} sigma={sigma}", spec_of(f"linear_{params}", sigma), exact
    for params in (1, 6):
        for sigma in (0.5, 0.05):
            spec = spec_of(f"saturating_{params}", sigma, layers=2)
            yield f"saturating p={params} sigma={sigma}", spec, params * KNOWN["saturating_cost"](sigma, 4)
    for sigma in (0.7, 0.35, 0.1):
        yield f"regression p=3 sigma={sigma}", spec_of({"dim": 1}, sigma, layers=4), None


def main(words: list[str]) -> None:
    print("| Case | Route | Exact | Found | Stated error | Miss | Miss / error | CPU seconds |")
    print("|---|---|---|---|---|---|---|---|")
    for name, spec, exact in cases():
        routes_to_try = {"chosen": routes.find, "particles": particles.find}
        for label, find in routes_to_try.items():
            if not all(word in f"{name} {label}" for word in words):
                continue
            began = time.process_time()
            built = build(load_spec(spec))
            data = in_memory(built, range(1))
            try:
                law = find(built, data)
                seconds = time.process_time() - began
                exact = grid.find(built, data).cost if exact is None else exact
            except NotFound as refusal:
                print(f"| {name} | {label} | {refusal} | {time.process_time() - began:.1f} |", flush=True)
                continue
            route = next((word for word in ("Gaussian", "grid") if word in law.method), "particles")
            miss = abs(law.cost - exact)
            print(
                f"| {name} | {route} | {exact:.6g} | {law.cost:.6g} | {law.cost_error:.1e} | {miss / exact:.4%} "
                f"| {miss / law.cost_error:.2f} | {seconds:.1f} |",
                flush=True,
            )
            if route == "particles":
                break


if __name__ == "__main__":
    main(sys.argv[1:])
