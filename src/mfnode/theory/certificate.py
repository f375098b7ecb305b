"""Diagnostics of one cloud against the Gibbs measure of its own h, and its entropy where an estimator holds.

Each has a blind spot, so the verdict on a run comes from `stationarity`.
"""

import math
from dataclasses import replace
from statistics import fmean

import torch
from torch import Tensor

from mfnode.dynamics.measure import Data
from mfnode.dynamics.network import Network
from mfnode.dynamics.prior import AnyPrior, Gaussian
from mfnode.dynamics.randomness import Purpose
from mfnode.measures import clouds
from mfnode.theory import gibbs
from mfnode.theory.hamiltonian import Hamiltonian
from mfnode.training.build import Built

LONG_NAMES = {
    "virial": "2 / (sigma^2 p) E[(theta - mean) . force], which is 1 at stationarity",
    "stein_p_value": "kernel Stein test of the cloud's shape about its mean, against the Gibbs measure of its own h",
    "gap": "primal-dual gap: J^sigma at that Gibbs measure less the dual value",
    "entropy_gibbs": "relative entropy of that Gibbs measure: the cloud's own only at stationarity",
    "entropy_neighbours": "nearest-neighbour estimate of the cloud's relative entropy",
}
_STEIN_PARTICLES = 256
_LEAST_EFFECTIVE_POINTS = 100


def support(
    network: Network, data: Data, prior: AnyPrior, sigma: float, layers: int, params: int
) -> gibbs.Support | None:
    """A grid for small p, else draws from the prior, if it can be drawn from."""
    if params <= gibbs.MOST_PARAMS:
        return gibbs.grid(
            network, data, prior, sigma, layers, gibbs.axes(prior, 8.0, 25 if params == 3 else 65)
        )
    if not isinstance(prior, Gaussian) and prior.prior.sample is None:
        return None
    draws = prior.draws(0, Purpose.PROBE, [0], 2**14)[0]
    return gibbs.support_on(network, data, sigma, layers, draws, torch.zeros_like(draws[:, 0]))


def neighbour_entropy(theta: Tensor, prior: AnyPrior, horizon: float) -> float:
    """Ent of (6) integrated over t, for one system [n, N2, p]. It needs the prior's normalising constant."""
    if not isinstance(prior, Gaussian) or not clouds.neighbours_apply(*theta.shape[1:]):
        return math.nan
    spread = fmean(clouds.differential_entropy(cloud) for cloud in theta.numpy())
    return horizon * float(prior.value(theta).mean() + (2 * math.pi / prior.kappa).log().sum() / 2 - spread)


def diagnostics(built: Built, theta: Tensor, data: Data) -> list[dict[str, float]]:
    """For each of the systems theta [B, n, N2, p]. What cannot be estimated is NaN."""
    _, layers, _, params = theta.shape
    points = support(built.network, data, built.prior, built.spec.training.sigma, layers, params)
    rows = []
    for index, system in enumerate(theta.split(1)):
        own = data.part(slice(index, index + 1))
        rows.append(dict.fromkeys(LONG_NAMES, math.nan) | _of_the_cloud(built, system, own))
        if points is not None:
            rows[-1] |= _of_its_gibbs_measure(replace(points, data=own), system)
    return rows


def _of_the_cloud(built: Built, theta: Tensor, data: Data) -> dict[str, float]:
    network, prior, sigma = built.network, built.prior, built.spec.training.sigma
    force = network.drift(theta, data) + sigma**2 / 2 * prior.gradient(theta)
    found = {
        "virial": 2 / sigma**2 * float(((theta - theta.mean(2, keepdim=True)) * force).mean()),
        "entropy_neighbours": neighbour_entropy(theta[0], prior, network.horizon),
    }
    if theta.shape[2] >= 16:
        # All the particles move the mean force together, which a test of independent draws would take for a miss.
        score = -2 / sigma**2 * (force - force.mean(2, keepdim=True))
        few = (0, slice(None), slice(_STEIN_PARTICLES))
        found["stein_p_value"] = clouds.stein_p_value(theta[few].numpy(), score[few].numpy())
    return found


def _of_its_gibbs_measure(points: gibbs.Support, theta: Tensor) -> dict[str, float]:
    """Nothing, where the points do not resolve that measure."""
    network, data, (_, _, particles, params) = points.network, points.data, theta.shape
    together = torch.cat([points.points.mT, theta.mT], 3).mT  # in one call, h has one constant
    h = Hamiltonian(network, theta, data).value(together)
    at_points, at_particles = h[..., :-particles], h[..., -particles:]
    response = points.tilted(at_points)
    weight = response.exp()
    outermost = points.log_prior < points.log_prior.max() - 28  # of a grid: 7.5 deviations out
    least = _LEAST_EFFECTIVE_POINTS if params > gibbs.MOST_PARAMS else 2.5**params
    if not (1 / weight.square().sum(-1).max() >= least and weight[..., outermost].sum(-1).max() < 1e-3):
        return {}
    linear = points.integral((weight * at_points).sum(-1) - at_particles.mean(-1))
    gap = points.cost(response) - float(network.cost(theta, data)) - linear
    return {"gap": gap, "entropy_gibbs": points.entropy(response)}
