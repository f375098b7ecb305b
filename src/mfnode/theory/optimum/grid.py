"""The optimum for p up to 3: the Gibbs fixed point on a grid that follows each layer's own law."""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor

from mfnode.dynamics.measure import Data
from mfnode.theory import gibbs
from mfnode.theory.gibbs import NotFound, Support
from mfnode.theory.optimum.law import Law, lowest, prior_moments
from mfnode.training.build import Built
from mfnode.training.devices import choose_device

_COUNTS = {1: (65, 129, 257, 1025), 2: (33, 49, 97, 193), 3: (21, 29, 41, 57)}  # points on an axis, by p
_MOST_PAIRS = 3e7  # of a point of the first grid and a sample, in one sweep. Past that, particles are quicker
_REACH = 6.5  # of the first grid, in the prior's deviations
_EDGE_MASS = 1e-6  # on a face, from which the grid is widened
_NEGLIGIBLE_MASS = 1e-6
_GOAL, _WORST = 1e-4, 2.5e-3  # relative errors of the cost


@dataclass(frozen=True)
class OnGrid:
    support: Support
    log_weight: Tensor  # [1, n, G]
    low: Tensor  # [n, p]: each layer's box
    high: Tensor
    count: int
    how: str = ""
    coarser: "OnGrid | None" = None

    @cached_property
    def cost(self) -> float:
        return self.support.cost(self.log_weight)

    @cached_property
    def objective(self) -> float:
        return self.support.objective(self.log_weight)

    @property
    def moments(self) -> tuple[Tensor, Tensor]:
        """Means and variances [n, p]."""
        weight, points = self.log_weight[0].exp()[..., None], self.support.points[0]
        mean = (weight * points).sum(1)
        return mean, (weight * (points - mean[:, None]).square()).sum(1)

    @property
    def spread(self) -> float:
        return self.support.integral(self.moments[1])

    def better_box(self) -> tuple[Tensor, Tensor] | None:
        """None if the law is clear of the faces and fills half of each axis."""
        layers, params = self.low.shape
        cube = self.log_weight.exp().view(layers, *[self.count] * params)
        marginals = torch.stack(
            [cube.movedim(1 + axis, 1).reshape(layers, self.count, -1).sum(2) for axis in range(params)], 1
        )
        holds = (marginals > _EDGE_MASS / 100).int()
        first, last = holds.argmax(2), self.count - 1 - holds.flip(2).argmax(2)
        at_low, at_high = marginals[..., 0] > _EDGE_MASS, marginals[..., -1] > _EDGE_MASS
        if not (at_low | at_high | (last - first < self.count / 2)).any():
            return None
        spacing, wider = (self.high - self.low) / (self.count - 1), self.count / 4
        first, last = (
            torch.where(at_low, -wider, first - 1),
            torch.where(at_high, self.count + wider, last + 1),
        )
        return self.low + first * spacing, self.low + last * spacing


def applies(built: Built, data: Data) -> bool:
    params, sweep = built.shape.params, data.xi.shape[1] * built.spec.network.evaluations
    return params <= gibbs.MOST_PARAMS and _COUNTS[params][0] ** params * sweep <= _MOST_PAIRS


def _support(built: Built, data: Data, low: Tensor, high: Tensor, count: int) -> Support:
    params = low.shape[1]
    unit = torch.cartesian_prod(*[torch.linspace(0, 1, count, dtype=torch.float64)] * params).view(-1, params)
    points = (low[..., None] + (high - low)[..., None] * unit.T).contiguous().mT
    log_prior = torch.log_softmax(-built.prior.value(points), -1)
    sigma, device = built.spec.training.sigma, choose_device(built.spec)
    return Support(built.network, data, sigma, points[None], log_prior, device)


def _log_prior_mass(built: Built, found: OnGrid) -> float:
    """The integral over t of the log of the prior's mass in each layer's box, which `Support` takes to be 1."""
    centre, deviation = prior_moments(built)

    def log_integral(low: Tensor, high: Tensor, count: int) -> Tensor:
        points = _support(built, found.support.data, low, high, count).points[0]
        return torch.logsumexp(-built.prior.value(points), -1) + ((high - low) / (count - 1)).log().sum(-1)

    whole = log_integral(
        (centre - 12 * deviation)[None], (centre + 12 * deviation)[None], _COUNTS[len(centre)][2]
    )
    return found.support.integral(log_integral(found.low, found.high, found.count) - whole)


@dataclass(frozen=True)
class _End:
    found: OnGrid
    objective: float


def _settle(built: Built, data: Data, mean: Tensor) -> _End:
    """The fixed point nearest to a start, on the coarsest grid, moved until it holds the law."""
    centre, deviation = prior_moments(built)
    count, variance = _COUNTS[len(centre)][0], deviation.square().expand_as(mean)
    low, high = ((centre + side * _REACH * deviation).expand_as(mean) for side in (-1, 1))
    for _ in range(24):
        support = _support(built, data, low, high, count)
        start = torch.log_softmax(
            -((support.points - mean[:, None]).square() / variance[:, None]).sum(-1) / 2, -1
        )
        found = OnGrid(support, gibbs.fixed_point(support, start), low, high, count)
        if (box := found.better_box()) is None:
            return _End(found, found.objective - support.sigma**2 / 2 * _log_prior_mass(built, found))
        mean, variance = found.moments
        variance, (low, high) = variance + ((high - low) / count).square(), box
    raise NotFound("The optimum does not fit on a grid. Raise training.sigma or prior.kappa.")


def solve(built: Built, data: Data) -> OnGrid:
    """The fixed point, on finer grids until two of them give one cost."""
    if built.shape.params > gibbs.MOST_PARAMS:
        raise NotFound(
            f"A grid needs p of at most {gibbs.MOST_PARAMS}, and this problem has {built.shape.params}."
        )
    end, how = lowest(built, partial(_settle, built, data), tolerance=1e-2)
    found = end.found
    for count in _COUNTS[built.shape.params][1:]:
        support = _support(built, data, found.low, found.high, count)
        start = support.response(found.support.hamiltonian(found.log_weight))
        found = OnGrid(support, gibbs.fixed_point(support, start), found.low, found.high, count, how, found)
        assert found.coarser
        change = abs(found.cost - found.coarser.cost)
        if change <= _GOAL * abs(found.cost):
            break
    if not change <= _WORST * abs(found.cost) + 1e-6 * support.sigma**2:
        raise NotFound("The finest grid does not resolve the optimum. Raise training.sigma or prior.kappa.")
    return found


def find(built: Built, data: Data) -> Law:
    found = solve(built, data)
    assert found.coarser
    ranked, order = found.log_weight.exp().sort(dim=-1, descending=True, stable=True)
    kept = int((ranked.cumsum(-1) < 1 - _NEGLIGIBLE_MASS).sum(-1).max()) + 1
    entropy = found.support.entropy(found.log_weight) - _log_prior_mass(built, found)
    # Two grids on one box share the tails that it cuts off, and the tolerance of the fixed point.
    shared = 1e-5 * (abs(found.cost) + found.support.sigma**2 * math.sqrt(abs(entropy)))
    return Law(
        theta=found.support.points.take_along_dim(order[..., :kept, None], 2),
        weight=ranked[..., :kept] / ranked[..., :kept].sum(-1, keepdim=True),
        cost=found.cost,
        cost_error=abs(found.cost - found.coarser.cost) + shared,
        spread=found.spread,
        spread_error=abs(found.spread - found.coarser.spread) + 1e-4 * found.spread,
        entropy=entropy,
        method=f"the Gibbs fixed point on a grid, {found.how}",
    )
