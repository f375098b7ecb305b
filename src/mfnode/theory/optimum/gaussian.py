"""The optimum where h is quadratic in a, as when the control enters linearly and has a quadratic cost.

Under a Gaussian prior the Gibbs measure of such an h is Gaussian, at any p and any noise. Its covariance is read
off h, and its mean solves an ordinary control problem. Nothing here trusts that h is quadratic: it is tested.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from mfnode.dynamics.measure import Data
from mfnode.theory.gibbs import NotFound
from mfnode.theory.hamiltonian import Hamiltonian
from mfnode.theory.optimum.law import Law, lowest
from mfnode.training.build import Built

_MOST_PARAMS = 512
_WORTH_COMPILING = 16  # the most p d
_STORED = 2048  # points
_RESIDUAL = 1e-7  # the relative entropy of the law to its own Gibbs measure


def _standard(count: int, params: int) -> Tensor:
    """Normal draws [count, p], moved a little so that their mean is 0 and their covariance the identity."""
    half = torch.from_numpy(np.random.default_rng(0).standard_normal((count // 2, params)))
    draws = torch.cat([half, -half])
    return draws @ torch.linalg.inv(torch.linalg.cholesky(draws.T @ draws / count)).T


@dataclass(frozen=True)
class Normal:
    """In each layer, the law of mean + root z for a standard normal z."""

    built: Built
    data: Data
    mean: Tensor  # [n, p]
    root: Tensor  # [n, p, p]

    @property
    def dt(self) -> float:
        return self.built.network.horizon / len(self.mean)

    @property
    def temperature(self) -> float:
        return self.built.spec.training.sigma**2 / 2

    def at(self, z: Tensor) -> Tensor:
        return (self.mean[:, None] + z @ self.root.mT)[None]

    @cached_property
    def nodes(self) -> Tensor:
        """2p points that integrate a quadratic exactly."""
        axes = math.sqrt(self.mean.shape[1]) * self.root.mT
        return (self.mean[:, None] + torch.cat([axes, -axes], 1))[None]

    @cached_property
    def cost(self) -> float:
        return float(self.built.network.cost(self.nodes, self.data))

    @property
    def entropy(self) -> float:
        prior = self.built.gaussian
        log_volume = torch.linalg.slogdet(self.root)[1] + prior.kappa.log().sum() / 2
        return self.dt * float((prior.value(self.nodes[0]).mean(1) - log_volume - len(prior.mean) / 2).sum())

    @property
    def objective(self) -> float:
        return self.cost + self.temperature * self.entropy

    @cached_property
    def slopes(self) -> Tensor:
        """The gradient of U + 2 h / sigma^2 at the nodes: [n, 2p, p]."""
        drift = self.built.network.drift(self.nodes, self.data)
        return (drift / self.temperature + self.built.gaussian.gradient(self.nodes))[0]

    def with_best_mean(self) -> "Normal":
        unit = (self.built.gaussian.kappa * self.dt).rsqrt()  # in which the prior's curvature is 1

        def moved(flat: np.ndarray) -> "Normal":
            return replace(self, mean=self.mean + unit * torch.from_numpy(flat).view_as(self.mean))

        def in_nats(flat: np.ndarray) -> tuple[float, np.ndarray]:
            law = moved(flat)
            return law.objective / self.temperature, (self.dt * unit * law.slopes.mean(1)).flatten().numpy()

        options = {"maxcor": 40, "maxfun": 2000, "ftol": 0, "gtol": 1e-7}
        return moved(
            minimize(in_nats, np.zeros(self.mean.numel()), jac=True, method="L-BFGS-B", options=options).x
        )

    def with_gibbs_covariance(self) -> "Normal":
        ahead, behind = self.slopes.chunk(2, 1)
        precision = torch.linalg.solve(self.root.mT, ahead - behind) / (2 * math.sqrt(self.mean.shape[1]))
        factor, failed = torch.linalg.cholesky_ex((precision + precision.mT) / 2)
        if failed.any():
            raise NotFound(
                "The Gibbs measure of h cannot be normalised. Raise training.sigma or prior.kappa."
            )
        return replace(self, root=torch.linalg.inv(factor).mT)

    @property
    def residual(self) -> float:
        """Half the mean squared miss of the score, in the law's own units. It is 0 at a fixed point."""
        z = torch.linalg.solve(self.root, (self.nodes[0] - self.mean[:, None]).mT).mT
        return self.dt * float((self.slopes @ self.root - z).square().mean(1).sum()) / 2

    def has_quadratic_hamiltonian(self) -> bool:
        """Whether grad_a h is affine, along chords that reach well into the law's tails."""
        z = torch.from_numpy(np.random.default_rng(1).standard_normal((2, 32, self.mean.shape[1])))
        points = self.at(2 * torch.cat([z[0], z[1], z.mean(0)]))
        hamiltonian = Hamiltonian(self.built.network, points, self.data)
        one, other, between = hamiltonian.gradient(points).chunk(3, 2)
        return bool((one + other - 2 * between).abs().max() <= 1e-9 * one.abs().max())

    def law(self, cost: float, cost_error: float, method: str) -> Law:
        theta = self.at(_standard(max(_STORED, 4 * self.mean.shape[1]), self.mean.shape[1]))
        weight = torch.full_like(theta[..., 0], 1 / theta.shape[2])
        spread = self.dt * float(self.root.square().sum())
        return Law(theta, weight, cost, cost_error, spread, 1e-6 * spread, self.entropy, method)


def _like_prior(built: Built, data: Data, mean: Tensor) -> Normal:
    return Normal(built, data, mean, built.gaussian.kappa.rsqrt().diag().expand(len(mean), -1, -1))


def _uncompiled(built: Built) -> Built:
    """On plain torch. Compiling a long formula takes longer than the few hundred gradients that are needed here."""
    return replace(built, spec=built.spec.changed({"compute.kernels": "torch"}))


def applies(built: Built, data: Data) -> bool:
    if built.prior is not built.gaussian or built.shape.params > _MOST_PARAMS:
        return False
    mean = built.gaussian.mean.expand(built.spec.network.layers, -1)
    return _like_prior(_uncompiled(built), data, mean).has_quadratic_hamiltonian()


def _settle(built: Built, data: Data, mean: Tensor) -> Normal:
    normal = _like_prior(built, data, mean)
    for _ in range(20):
        normal = normal.with_best_mean().with_gibbs_covariance()
        if normal.residual < _RESIDUAL:
            return normal
    raise NotFound("The Gaussian fixed point did not converge. Raise training.sigma or prior.kappa.")


def find(built: Built, data: Data) -> Law:
    if built.shape.params * built.shape.state > _WORTH_COMPILING:
        built = _uncompiled(built)
    normal, how = lowest(built, partial(_settle, built, data), tolerance=1e-5)
    # At a fixed point J's slope is that of sigma^2 Ent / 2, and the residual bounds the distance still to go.
    unconverged = 4 * normal.temperature * math.sqrt(normal.residual * (abs(normal.entropy) + 1))
    law = normal.law(normal.cost, unconverged + 1e-6 * abs(normal.cost), f"the Gaussian fixed point, {how}")
    on_other_points = float(built.network.cost(law.theta, data))
    if not normal.has_quadratic_hamiltonian() or not abs(on_other_points - law.cost) <= law.cost_error:
        raise NotFound("h is not quadratic in a near the optimum.")
    return law
