"""Annealing against constant noise, for equal work, on a problem with two wells.

    python benchmarks/annealing.py

The running cost has wells at a = -1 and a = 1, and the data prefer the second. Every run takes the same steps on the
same Brownian paths, and is judged by J^sigma = J + sigma^2 / 2 Ent at the low noise `SIGMA`.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax
from scipy.stats import differential_entropy, norm

import mfnode
from mfnode.measures import estimates

SIGMA, SHIFT, PULL = 0.2, 2.0, 0.1
SCHEDULES = {
    "constant 0.2": {"sigma": SIGMA},
    "constant 0.5": {"sigma": 0.5},
    "constant 0.7": {"sigma": 0.7},
    "annealed from 1.2": {"sigma": SIGMA, "sigma_start": 1.2},
}


def wells(a):
    return (a**2 - 1) ** 2


TWO_WELLS = mfnode.Problem(
    params=1,
    phi=lambda t, x, a, zeta: a,
    running_cost=lambda t, x, a, zeta: wells(a[0]),
    terminal_cost=lambda x, zeta: PULL * (x - zeta).square().sum(),
    sample=lambda rng, count: (xi := rng.standard_normal((count, 1)), xi + SHIFT),
)


def objective(
    schedule: dict, replicates: int = 16, particles: int = 1024, time: float = 100, start: dict | None = None
) -> np.ndarray:
    """Each replicate's final J^sigma. The entropy is estimated from the spacings of its particles."""
    trainer = mfnode.Trainer(
        {
            "replicates": replicates,
            "problem": TWO_WELLS,
            "data": {"samples": 1, "holdout": 0},
            "prior": {"kappa": 1},
            "init": start or {},
            "network": {"layers": 1, "particles": particles},
            "training": {"time": time, "step": 0.01, **schedule},
        }
    )
    trainer.step(trainer.steps)
    cloud = trainer.theta[:, 0, :, 0].double().cpu().numpy()
    entropy = -differential_entropy(cloud, axis=1) - norm.logpdf(cloud).mean(1)
    return trainer.cost().cpu().numpy() + SIGMA**2 / 2 * entropy


def least() -> float:
    """The minimum of J^sigma. The optimum is a Gibbs law (Theorem 6), which here depends on its own mean alone."""
    a, spacing = np.linspace(-3, 3, 6001, retstep=True)

    def gibbs(mean: float) -> np.ndarray:
        return softmax(norm.logpdf(a) - 2 / SIGMA**2 * (wells(a) + 2 * PULL * (mean - SHIFT) * a))

    mass = gibbs(brentq(lambda mean: gibbs(mean) @ a - mean, -2, 2))
    entropy = mass @ (np.log(np.maximum(mass, 1e-300) / spacing) - norm.logpdf(a))
    return mass @ wells(a) + PULL * (mass @ a - SHIFT) ** 2 + SIGMA**2 / 2 * entropy


def main() -> None:
    def shown(values: np.ndarray) -> str:
        mean = estimates.mean(values)
        return "{:.4f} [{:.4f}, {:.4f}]".format(mean.value, *mean.interval)

    found = {name: objective(schedule) for name, schedule in SCHEDULES.items()}
    print(f"J^sigma at sigma = {SIGMA}, with 95% intervals. Its minimum is {least():.4f}.")
    for name, values in found.items():
        print(
            f"{name:18} {shown(values)}   less the annealed run's: {shown(values - found['annealed from 1.2'])}"
        )


if __name__ == "__main__":
    main()
