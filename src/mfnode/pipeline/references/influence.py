"""How each replicate's sample moves the optimum, to first order, and the constants of 1/N1 that follow.

Adding eps G to the objective moves a quantity F as much as adding eps F moves G. So a sample's influence on F is the
change in that sample's own cost when the optimum is tilted by F, and one tilt serves every sample. A tilt by the cost
is a change of sigma, and a tilt by a parameter's mean is a change of the prior.
"""

import math
from dataclasses import replace

import torch
import xarray as xr
from torch import Tensor

from mfnode.dynamics.measure import Data
from mfnode.dynamics.network import Network
from mfnode.errors import UserError
from mfnode.pipeline.references import Inputs
from mfnode.spec import Spec
from mfnode.theory import gibbs
from mfnode.theory.gibbs import Support
from mfnode.theory.optimum import grid
from mfnode.training.build import build
from mfnode.training.sample import in_memory

_TILT = 0.03  # of the log weights, for each standard deviation, or of 1 / sigma^2
_NEGLIGIBLE_MASS = 1e-6
_AT_ONCE = 256  # samples


def _tilts(support: Support, optimum: Tensor) -> list[tuple[float, Support, Support]]:
    """For the cost, and then for each parameter's mean: eps, and the problems with eps and -eps times it added."""
    by_cost = (replace(support, sigma=support.sigma / math.sqrt(1 + eps)) for eps in (_TILT, -_TILT))
    tilts = [(_TILT, next(by_cost), next(by_cost))]
    for a in support.points.unbind(-1):
        centred = a - (optimum.exp() * a).sum(-1, keepdim=True)
        spread = float((optimum.exp() * centred**2).sum(-1).mean().sqrt())
        lean = _TILT * centred / spread
        up, down = (
            replace(support, log_prior=(support.log_prior + side).log_softmax(-1)) for side in (-lean, lean)
        )
        tilts.append((_TILT * support.sigma**2 / 2 / spread, up, down))
    return tilts


def _few_points(support: Support, log_weight: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Points and weights with the same field as a control on a grid, which has `count` points on each axis.

    Along the axes in which phi is linear, a line of the grid acts as its centre of mass.
    """
    lines = (count**support.network.field.outer, -1)
    points, log_weight = support.points.unflatten(2, lines), log_weight.unflatten(2, lines)
    centres = (log_weight.softmax(2)[..., None] * points).sum(2)
    ranked, order = log_weight.exp().sum(2).sort(-1, descending=True)
    kept = int((ranked.cumsum(-1) < 1 - _NEGLIGIBLE_MASS).sum(-1).max()) + 1
    weight = ranked[..., :kept]
    return centres.take_along_dim(order[..., :kept, None], 2), weight / weight.sum(-1, keepdim=True)


def _each_cost(network: Network, points: Tensor, weight: Tensor, xi: Tensor, zeta: Tensor) -> Tensor:
    """The cost of each of the samples xi [N, d], zeta [N, q] under a control."""
    costs = []
    for starts, labels in zip(xi.split(_AT_ONCE), zeta.split(_AT_ONCE), strict=True):
        part = Data(starts[None], labels[None], xi.new_ones(len(starts))).to()
        x, running = network.forward(points, part, weight)
        costs.append((network.state_cost.value(x, part.zeta) + running)[0])
    return torch.cat(costs)


def make(spec: Spec, inputs: Inputs) -> xr.Dataset:
    built = build(spec)
    samples = in_memory(built, range(spec.replicates))
    law = in_memory(replace(built, spec=spec.changed({"data.samples": "population"})), range(1))
    xi, zeta = (
        torch.cat([ours[0], theirs.flatten(0, 1)])
        for ours, theirs in ((law.xi, samples.xi), (law.zeta, samples.zeta))
    )
    try:
        found = grid.solve(built, law)
        support, optimum = found.support, found.log_weight
        slopes = []
        for eps, *sides in _tilts(support, optimum):
            controls = (_few_points(side, gibbs.fixed_point(side, optimum), found.count) for side in sides)
            up, down = (_each_cost(built.network, *control, xi, zeta) for control in controls)
            slopes.append((up - down) / (2 * eps))
    except UserError as refusal:
        return xr.Dataset(attrs={"refusal": str(refusal)})

    influence, nodes = torch.stack(slopes, -1), len(law.weight)
    influence[:, 1:] /= math.sqrt(
        spec.network.horizon
    )  # so that its square is a part of Theorem 7's integral
    influence -= law.weight @ influence[:nodes]
    # A population whose labels are conditional means lacks their noise, which the samples have.
    variance = (influence[nodes:] ** 2).mean(0) if law.label_noise else law.weight @ influence[:nodes] ** 2
    by_replicate = influence[nodes:].unflatten(0, (spec.replicates, -1))
    count = by_replicate.shape[1]
    moves = torch.stack([by_replicate.mean(1), by_replicate[:, : count // 2].mean(1)], 1).numpy()
    return xr.Dataset(
        {
            "cost": (("replicate", "share", "cost_part"), moves[..., :1]),
            "mean": (("replicate", "share", "mean_part"), moves[..., 1:]),
            "cost_constant": float(variance[0]),
            "mean_constant": float(variance[1:].sum()),
        },
        {"share": [1, 0.5]},
    )
