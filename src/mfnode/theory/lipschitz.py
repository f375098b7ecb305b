"""Sampled constants of Lemmas 20 and 26. Each is a ratio that was seen, so the true constant is no smaller."""

from typing import NamedTuple

import torch
from torch import Tensor

from mfnode.dynamics.measure import Data
from mfnode.dynamics.network import Network
from mfnode.theory.hamiltonian import Hamiltonian

_NUDGE = 1e-4
_MASS = 1e-5
_MOST_DIRECTIONS = 4
_MOVED = 4  # particles of each of the first, middle and last layers


class Sampled(NamedTuple):
    in_a: float  # of grad_a h as a moves
    in_measure: float  # of grad_a h as the control moves, per unit of W_1^T
    of_cost: float  # L1


def sample(network: Network, theta: Tensor, data: Data) -> Sampled:
    """The largest ratios about one control theta [1, n, N2, p], in float64.

    A move of W_1^T is spent best on one particle in one layer, so those are the moves tried.
    """
    _, layers, particles, params = theta.shape
    basis = torch.randn(
        params, min(params, _MOST_DIRECTIONS), dtype=theta.dtype, generator=torch.Generator().manual_seed(0)
    )
    nudges = _NUDGE * torch.linalg.qr(basis)[0].T
    frozen = Hamiltonian(network, theta, data)
    drift = frozen.gradient(theta)

    def steepest(changes: list[Tensor], move: float) -> float:
        return float(torch.linalg.matrix_norm(torch.stack(changes, -1), 2).max()) / move

    in_a, in_measure = steepest([frozen.gradient(theta + nudge) - drift for nudge in nudges], _NUDGE), 0.0
    for layer in {0, layers // 2, layers - 1}:
        for particle in drift[0, layer].norm(dim=-1).argsort(descending=True)[:_MOVED]:
            moved = theta.repeat(len(nudges), 1, 1, 1)
            moved[:, layer, particle] += nudges
            changes = (
                Hamiltonian(network, moved, data.repeated(len(nudges))).gradient(theta.expand_as(moved))
                - drift
            )
            in_measure = max(
                in_measure, steepest(list(changes), _NUDGE * network.horizon / layers / particles)
            )
    return Sampled(in_a, in_measure, float(drift.norm(dim=-1).max()))


def derivatives(network: Network, theta: Tensor, data: Data, eta: Tensor) -> tuple[Tensor, Tensor]:
    """Lemma 26(ii)'s integrals of dJ/dnu and d2J/dnu2 at theta [1, n, N2, p], for pairs of points eta [B, 2, p].

    They are the derivatives of J in the mass that every layer moves to each point.
    """
    count, (_, layers, particles, _) = len(eta), theta.shape
    points = torch.cat([theta.expand(count, -1, -1, -1), eta[:, None].expand(-1, layers, -1, -1)], 2)
    data = data.repeated(count)

    def cost(*masses: float) -> Tensor:
        weight = theta.new_tensor([(1 - sum(masses)) / particles] * particles + list(masses))
        return network.cost(points, data, weight.repeat(count, layers, 1))

    neither, first, second, both = (cost(a, b) for b in (0, _MASS) for a in (0, _MASS))
    return (first - neither) / _MASS, (both - first - second + neither) / _MASS**2
