"""The first route to nu* that applies and passes its own checks."""

import torch

from mfnode import problems
from mfnode.dynamics.measure import Data
from mfnode.theory.gibbs import NotFound
from mfnode.theory.optimum import gaussian, grid, particles
from mfnode.theory.optimum.law import Apart, Law
from mfnode.training.build import Built
from mfnode.training.sample import in_memory

_WITHOUT_SAMPLING = gaussian, grid


def needs_particles(built: Built, data: Data) -> bool:
    """Whether no other route can even be tried."""
    return not any(route.applies(built, data) for route in _WITHOUT_SAMPLING)


def find(built: Built, data: Data) -> Law:
    """nu* for one system's data, in float64. It raises `NotFound` if no route passes its checks."""
    for route in _WITHOUT_SAMPLING:
        try:
            if route.applies(built, data):
                return route.find(built, data)
        except Apart:
            raise
        except NotFound:
            continue
    return particles.find(built, data)


def of_spec(built: Built) -> Law:
    """nu* for the training data of the spec's first replicate."""
    spec, data = built.spec, in_memory(built, range(1))
    solution = problems.solution(spec) if spec.data.train_size == "population" else None
    if solution is None:
        return find(built, data)
    mean, variance, cost, _ = solution.optimum()
    root = variance**0.5 * torch.eye(mean.shape[1], dtype=torch.float64).expand(len(mean), -1, -1)
    return gaussian.Normal(built, data, torch.from_numpy(mean), root).law(
        cost, 1e-12 * cost, "the closed form"
    )
