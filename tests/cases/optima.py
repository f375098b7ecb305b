"""Problems whose optima are known by another route."""

import numpy as np
import torch

import mfnode


def fixed(start, target):
    def sample(rng, count):
        return np.tile(start, (count, 1)), np.tile(target, (count, 1))

    return {"sample": sample, "population": (*sample(None, 1), np.ones(1))}


def shift():
    """x' = E a and f = r |a|^2 with r = 0.01, from 0 to 1 in four dimensions."""
    return mfnode.Problem(
        params=4,
        phi=lambda t, x, a, zeta: a + 0 * x,
        running_cost=lambda t, x, a, zeta: 0.01 * a.square().sum(),
        **fixed([0.0] * 4, [1.0] * 4),
    )


def shift_optimum(sigma, kappa, r=0.01):
    """Its cost and spread at T = 1."""
    mean, variance = 1 / (1 + r + sigma**2 * kappa / 4), 1 / (4 * r / sigma**2 + kappa)
    return 4 * ((1 - mean) ** 2 + r * (mean**2 + variance)), 4 * variance


def pendulum():
    """Swing up. The control enters linearly, so the optimum's mean solves an ordinary control problem."""
    return mfnode.Problem(
        params=1,
        phi=lambda t, x, a, zeta: torch.stack([x[1], a[0] - torch.sin(x[0])]),
        running_cost=lambda t, x, a, zeta: 0.1 * a[0] ** 2,
        **fixed([0.0, 0.0], [np.pi, 0.0]),
    )


def pendulum_cost(sigma, kappa, horizon, layers):
    """By least squares on the mean, with none of the package's code."""
    from scipy.optimize import least_squares

    dt, omega = horizon / layers, 0.2 + sigma**2 * kappa / 2

    def miss(mean):
        angle = speed = 0.0
        for push in mean:
            angle, speed = angle + dt * speed, speed + dt * (push - np.sin(angle))
        return np.array([angle - np.pi, speed])

    def residuals(mean):
        return np.concatenate([miss(mean), np.sqrt(dt * omega / 2) * mean])

    fits = [least_squares(residuals, np.full(layers, start), ftol=1e-14, xtol=1e-14) for start in (-1, 0, 1)]
    mean = min(fits, key=lambda fit: fit.cost).x
    return miss(mean) @ miss(mean) + 0.1 * (dt * mean @ mean + horizon * sigma**2 / (2 * omega))


def _saturating(params):
    return mfnode.Problem(
        params=params,
        phi=lambda t, x, a, zeta: torch.tanh(a) + 0 * x,
        running_cost=lambda t, x, a, zeta: 0.01 * a.square().sum(),
        **fixed([0.0] * params, [0.7] * params),
    )


def saturating_1():
    return _saturating(1)


def saturating_6():
    """x' = E tanh(a) in each of six dimensions, which do not interact. Its optimum is not Gaussian."""
    return _saturating(6)


def saturating_cost(sigma, kappa):
    """Of one dimension at T = 1, from a scalar equation for the adjoint."""
    from scipy.optimize import brentq
    from scipy.special import softmax

    a = np.linspace(-12, 12, 48001)

    def weight(adjoint):
        return softmax(-kappa * a**2 / 2 - 2 / sigma**2 * (adjoint * np.tanh(a) + 0.01 * a**2))

    adjoint = brentq(lambda p: 2 * (weight(p) @ np.tanh(a) - 0.7) - p, -2, 2, xtol=1e-14)
    return adjoint**2 / 4 + 0.01 * weight(adjoint) @ a**2


def _two_wells(params):
    return mfnode.Problem(
        params=params,
        phi=lambda t, x, a, zeta: 2 * torch.tanh(a).mean()[None] + 0 * x,
        terminal_cost=lambda x, zeta: (x[0] ** 2 - 1) ** 2 + 0.2 * x[0] + 1,
        **fixed([0.2], [0.0]),
    )


def two_wells_1():
    """From the prior, training falls into the higher of two wells."""
    return _two_wells(1)


def two_wells_4():
    return _two_wells(4)


def linear_keys(params, state=4, r=0.02):
    """The `problem` keys of a random linear-quadratic problem."""
    rng = np.random.default_rng(params)
    return {
        "kind": "linear_quadratic",
        "A": (rng.standard_normal((state, state)) / 2).tolist(),
        "B": rng.standard_normal((state, params)).tolist(),
        "r": r,
        "xi_mean": rng.standard_normal(state).tolist(),
        "zeta_mean": (2 * rng.standard_normal(state)).tolist(),
        "xi_std": 0.05,
        "zeta_std": 0.05,
    }


def _linear(params):
    """The problem of `linear_keys`, as a user would write it."""
    keys = linear_keys(params)
    A, B, state = (
        torch.tensor(keys["A"], dtype=torch.float64),
        torch.tensor(keys["B"], dtype=torch.float64),
        4,
    )

    def from_standard(z):
        return keys["xi_mean"] + 0.05 * z[:, :state], keys["zeta_mean"] + 0.05 * z[:, state:]

    nodes = np.sqrt(2 * state) * np.vstack([np.eye(2 * state), -np.eye(2 * state)])
    return mfnode.Problem(
        params=params,
        phi=lambda t, x, a, zeta: A.to(x) @ x + B.to(x) @ a,
        running_cost=lambda t, x, a, zeta: keys["r"] * a.square().sum(),
        sample=lambda rng, count: from_standard(rng.standard_normal((count, 2 * state))),
        population=(*from_standard(nodes), np.ones(len(nodes))),
    )


def linear_2():
    return _linear(2)


def linear_20():
    return _linear(20)


def linear_80():
    return _linear(80)
