"""A problem of your own: a sine field that learns a noisy curve. `my_problem.yaml` runs it."""

import numpy as np
import torch

import mfnode


def phi(t, x, a, zeta):
    """The velocity that one particle a [2] gives one sample x [1], at depth t."""
    return a[0] * torch.sin(a[1] * x + 0.5)


def terminal_cost(x, zeta):
    return (x - zeta).square().sum()


def running_cost(t, x, a, zeta):
    """Optional. This one penalises speed."""
    return 0.05 * phi(t, x, a, zeta).square().sum()


def sample(rng, count):
    """Inputs xi [count, 1] and labels zeta [count, 1]. Draw from `rng` only."""
    xi = rng.uniform(-1, 1, (count, 1))
    return xi, 1.5 * xi + 0.3 * np.cos(2 * xi) + rng.normal(0, 0.1, (count, 1))


def build() -> mfnode.Problem:
    return mfnode.Problem(
        params=2, phi=phi, terminal_cost=terminal_cost, running_cost=running_cost, sample=sample
    )
