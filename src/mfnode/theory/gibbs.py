"""The optimum without particles: Theorem 6(ii)'s nu_t ∝ prior exp(-2 h_t / sigma^2), on a quadrature grid."""

from collections import deque
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from mfnode.dynamics.measure import Data
from mfnode.dynamics.network import Network
from mfnode.dynamics.prior import AnyPrior
from mfnode.dynamics.randomness import Purpose
from mfnode.errors import UserError
from mfnode.theory.hamiltonian import Hamiltonian

MOST_PARAMS = 3
_RESIDUAL = 1e-12  # the relative entropy of a fixed point to its own Gibbs measure
_MOST_MOVES = 300
_REMEMBERED = 8  # moves


class NotFound(UserError):
    """No optimum could be found and checked. The text says why, and what to change."""


@dataclass(frozen=True)
class Support:
    """Fixed points that carry the prior's mass. A control on them is its log weights [1, n, G]."""

    network: Network
    data: Data
    sigma: float
    points: Tensor  # [1, n, G, p]
    log_prior: Tensor  # [G], or [n, G] where each layer has its own points
    device: torch.device | str = "cpu"  # of the sweeps. The weights stay on the CPU

    def cost(self, log_weight: Tensor) -> float:
        return float(self.network.cost(*self._placed, self._weight(log_weight)))

    def entropy(self, log_weight: Tensor) -> float:
        """Ent of (6), integrated over t."""
        return self.integral(log_weight.exp() * (log_weight - self.log_prior))

    def objective(self, log_weight: Tensor) -> float:
        """J^sigma of (8)."""
        return self.cost(log_weight) + self.sigma**2 / 2 * self.entropy(log_weight)

    def integral(self, masses: Tensor) -> float:
        return float(masses.sum()) * self.network.horizon / self.points.shape[1]

    def hamiltonian(self, log_weight: Tensor) -> Hamiltonian:
        return Hamiltonian(self.network, *self._placed, self._weight(log_weight))

    def response(self, hamiltonian: Hamiltonian) -> Tensor:
        """The log weights of the Gibbs measure of h."""
        return self.tilted(hamiltonian.value(self._placed[0]).cpu())

    def tilted(self, h: Tensor) -> Tensor:
        """The same, from the values of h at the points."""
        return torch.log_softmax(self.log_prior - 2 / self.sigma**2 * h, -1)

    @cached_property
    def _placed(self) -> tuple[Tensor, Data]:
        return self.points.to(self.device), self.data.to(self.device)

    def _weight(self, log_weight: Tensor) -> Tensor:
        return log_weight.clamp(min=-60).exp().to(self._placed[0])


def support_on(
    network: Network, data: Data, sigma: float, layers: int, points: Tensor, log_mass: Tensor
) -> Support:
    stacked = points.T.to(data.xi.dtype).expand(1, layers, -1, -1).contiguous().mT
    return Support(network, data, sigma, stacked, torch.log_softmax(log_mass, 0))


def axes(prior: AnyPrior, reach: float, count: int) -> list[Tensor]:
    """For each parameter, `count` points within `reach` standard deviations of the prior's mean."""
    draws = prior.draws(0, Purpose.PROBE, [0], 2**14)[0]
    unit = torch.linspace(-reach, reach, count, dtype=torch.float64)
    return [centre + spread * unit for centre, spread in zip(draws.mean(0), draws.std(0), strict=True)]


def grid(
    network: Network, data: Data, prior: AnyPrior, sigma: float, layers: int, lines: list[Tensor]
) -> Support:
    points = torch.stack(torch.meshgrid(*lines, indexing="ij"), -1).flatten(0, -2)
    return support_on(network, data, sigma, layers, points, -prior.value(points))


def on_faces(log_weight: Tensor, count: int, params: int) -> float:
    """The most mass that a layer has on the faces of a grid."""
    index = torch.cartesian_prod(*[torch.arange(count)] * params).view(-1, params)
    return float(log_weight[..., ((index == 0) | (index == count - 1)).any(1)].exp().sum(-1).max())


def fixed_point(support: Support, start: Tensor | None = None) -> Tensor:
    """The log weights that are their own Gibbs measure, found by descending J^sigma from `start` or the prior.

    In the Fisher metric the gradient of J^sigma is the log weights less their response. At low noise a few
    directions are thousands of times stiffer than the rest, so the moves are those of L-BFGS in that metric.
    """
    log_weight = support.log_prior.expand(support.points.shape[:3]) if start is None else start
    objective, gradient = support.objective(log_weight), _gradient(support, log_weight)
    history: deque[tuple[Tensor, Tensor]] = deque(maxlen=_REMEMBERED)
    for _ in range(_MOST_MOVES):
        weight = log_weight.exp()
        if support.integral(weight * gradient) < _RESIDUAL:
            return log_weight
        move = -_quasi_newton(weight, gradient, history)
        promised = support.sigma**2 / 2 * support.integral(weight * _centred(weight, gradient) * move)
        rounding = 1e-14 * (abs(objective) + support.sigma**2)
        for length in (0.4**shortened for shortened in range(40)):
            moved = torch.log_softmax(log_weight + length * move, -1)
            lower = support.objective(moved)
            if lower <= objective + 0.2 * length * promised + rounding:
                break
        else:
            break
        next_gradient = _gradient(support, moved)
        history.append((moved - log_weight, next_gradient - gradient))
        log_weight, objective, gradient = moved, lower, next_gradient
    raise NotFound("The Gibbs fixed point did not converge. Raise training.sigma or prior.kappa.")


def _gradient(support: Support, log_weight: Tensor) -> Tensor:
    return log_weight - support.response(support.hamiltonian(log_weight))


def _centred(weight: Tensor, values: Tensor) -> Tensor:
    return values - (weight * values).sum(-1, keepdim=True)


def _quasi_newton(weight: Tensor, gradient: Tensor, history: deque[tuple[Tensor, Tensor]]) -> Tensor:
    """The two loops of L-BFGS, with the covariance under `weight` as the inner product."""

    def dot(lowered: Tensor, other: Tensor) -> float:
        return float(torch.dot(lowered.flatten(), other.flatten()))

    direction, undone = gradient.clone(), []
    for move, change in reversed(history):
        lowered = weight * _centred(weight, move)
        if (curvature := dot(lowered, change)) > 1e-30:
            share = dot(lowered, direction) / curvature
            direction.sub_(change, alpha=share)
            undone.append((move, change, curvature, share))
    for move, change, curvature, share in reversed(undone):
        direction.add_(move, alpha=share - dot(weight * _centred(weight, change), direction) / curvature)
    return direction
