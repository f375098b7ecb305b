"""Problems for `pilot.py`. The first four were written after the pilot, and fixed before any was run."""

import numpy as np
import torch
from torch import nn

import mfnode


def harvest():
    """p = 1, d = 1: the rate at which to harvest a growing stock, so that it ends at a set level."""

    def phi(t, x, a, zeta):
        return x * (1 - torch.tanh(x)) - 2 * torch.sigmoid(2 * a[0]) * x

    def sample(rng, count):
        return rng.uniform(0.5, 2, (count, 1)), rng.normal(0.3, 0.1, (count, 1))

    return mfnode.Problem(params=1, phi=phi, sample=sample)


def unicycle():
    """p = 5, d = 3, with a running cost: drive to a point, and pay for speed and for turning."""

    def controls(x, a, zeta):
        return 2 * torch.tanh(a["speed"]), 3 * torch.tanh(a["turn"] @ (x - zeta) + a["bias"])

    def phi(t, x, a, zeta):
        speed, turn = controls(x, a, zeta)
        return torch.stack([speed * torch.cos(x[2]), speed * torch.sin(x[2]), turn])

    def effort(t, x, a, zeta):
        speed, turn = controls(x, a, zeta)
        return 0.05 * speed**2 + 0.02 * turn**2

    def sample(rng, count):
        return rng.normal(0, 0.3, (count, 3)), rng.normal((1, 0.5, 0), (0.2, 0.2, 0), (count, 3))

    return mfnode.Problem(
        params={"speed": (), "turn": (3,), "bias": ()},
        phi=phi,
        running_cost=effort,
        terminal_cost=lambda x, zeta: (x[:2] - zeta[:2]).square().sum(),
        sample=sample,
    )


def radial(d=5):
    """p = 2 d + 1 = 11, d = 5: radial basis functions that learn to move points onto a sphere."""

    def phi(t, x, a, zeta):
        offset = x - 2 * a["centre"]
        return 4 * (a["push"] + a["pull"] * offset) * torch.exp(-offset.square().mean() / 2)

    def sample(rng, count):
        xi = rng.normal(0, 1, (count, d))
        return xi, xi / np.linalg.norm(xi, axis=1, keepdims=True)

    return mfnode.Problem(params={"centre": (d,), "push": (d,), "pull": ()}, phi=phi, sample=sample)


def denoiser():
    """p = 110, d = 8: a module with a SiLU, which learns to take the noise off a sampled sine."""
    module = nn.Sequential(nn.Linear(8, 6), nn.SiLU(), nn.Linear(6, 8))

    def sample(rng, count):
        clean = np.sin(np.linspace(0, 5, 8) + rng.uniform(0, 2 * np.pi, (count, 1)))
        return clean + rng.normal(0, 0.5, (count, 8)), clean

    return mfnode.Problem.from_module(module, sample=sample)


def bounded():
    """The built-in problem of that name, as a user would write it."""

    def phi(t, x, a, zeta):
        return torch.tanh(a[0]) * torch.cos(0.25 * x) + torch.tanh(a[1]) * torch.sin(0.25 * x)

    def sample(rng, count):
        xi = rng.uniform(-1, 1, (count, 1))
        return xi, 1.2 * xi + 0.5

    def cost(x, zeta):
        return torch.sqrt(1 + (x - zeta).square().sum()) - 1

    return mfnode.Problem(params=2, phi=phi, terminal_cost=cost, sample=sample)


def linear_quadratic():
    """The built-in problem of that name, as a user would write it."""

    def phi(t, x, a, zeta):
        return torch.stack([x[1] + a[0], -x[0] - 0.5 * x[1] + 0.5 * a[0] + a[1]])

    def sample(rng, count):
        return rng.normal((1, -1), 0.5, (count, 2)), rng.normal((-1, 2), 0.3, (count, 2))

    return mfnode.Problem(
        params=2, phi=phi, running_cost=lambda t, x, a, zeta: 0.1 * a.square().sum(), sample=sample
    )
