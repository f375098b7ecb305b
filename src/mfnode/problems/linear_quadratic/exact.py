"""The linear-quadratic problem by hand: its optimum, and the exact errors of scheme (20) with Euler layers.

With omega = 2 r + sigma^2 kappa / 2, a particle obeys

    theta_i <- theta_i - h (omega theta_i + 2 C' (dt C mean(theta) + e)) + sigma sqrt(h) Z_i,

where C = [M^(n-1-k) B] carries each layer's mean to X_T, and e = M^n mean(xi) - mean(zeta). So it is linear in
independent Gaussians: its start, each tick of its noise, the cloud's means of those, and the sample's e.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mfnode.problems.linear_quadratic.keys import Keys
from mfnode.spec import Spec


class Optimum(NamedTuple):
    mean: np.ndarray  # [n, p]
    variance: float
    cost: float
    entropy: float


class _Response(NamedTuple):
    """theta_i(S) = sum over inputs j of (own[j] z_ij + shared[j] mean(z_j)) + to_data e"""

    own: np.ndarray  # [inputs, n p, p]
    shared: np.ndarray
    to_data: np.ndarray


def solution(spec: Spec) -> "Solution | None":
    prior = spec.prior
    is_plain = isinstance(prior.kappa, float) and prior.mean == 0 and not prior.factory
    is_solved = is_plain and spec.network.integrator == "euler" and spec.training.sigma > 0
    return Solution(spec) if is_solved else None


@dataclass
class Solution:
    spec: Spec

    def __post_init__(self) -> None:
        problem, network = self.spec.problem, self.spec.network
        assert isinstance(problem, Keys)
        self.r, self.kappa, self.sigma = problem.r, self.spec.prior.kappas[0], self.spec.training.sigma
        self.n, self.p, self.dt = network.layers, len(problem.B[0]), network.horizon / network.layers
        self.omega = 2 * self.r + self.sigma**2 * self.kappa / 2
        one = np.eye(len(problem.A))
        powers = [np.linalg.matrix_power(one + self.dt * np.array(problem.A), k) for k in range(self.n + 1)]
        self.C = np.hstack([power @ problem.B for power in powers[-2::-1]])
        self.e = powers[-1] @ problem.xi_mean - problem.zeta_mean
        self.Sigma = problem.xi_std**2 * powers[-1] @ powers[-1].T + problem.zeta_std**2 * one
        samples = self.spec.data.train_size
        self.per_sample = 0.0 if samples == "population" else 1 / samples
        self.stiffness = self.omega * np.eye(self.n * self.p) + 2 * self.dt * self.C.T @ self.C

    @property
    def has_errors(self) -> bool:
        """Whether `coupled_error` and `cost_error` apply: to scheme (20), started from the prior."""
        training, init = self.spec.training, self.spec.init
        is_papers = training.scheme == "euler_maruyama" and training.noise == "shared"
        is_changed = training.minibatch or training.anneals or training.drift_scale != 1
        return is_papers and init.is_prior and not is_changed

    def optimum(self) -> Optimum:
        m = -np.linalg.solve(self.stiffness, 2 * self.C.T @ self.e)
        v, volume = self.sigma**2 / (2 * self.omega), self.n * self.dt * self.p
        square, miss = self.dt * m @ m, self.dt * self.C @ m + self.e
        cost = miss @ miss + np.trace(self.Sigma) + self.r * (square + volume * v)
        entropy = (self.kappa * square + volume * (self.kappa * v - 1 - np.log(self.kappa * v))) / 2
        return Optimum(m.reshape(self.n, self.p), v, float(cost), float(entropy))

    def _response(self) -> _Response:
        training, one = self.spec.training, np.eye(self.n * self.p)
        every_layer = np.tile(np.eye(self.p), (self.n, 1))
        alone, together, to_data = 1.0, one, np.zeros_like(self.C.T)
        own, mean = [], []
        noise = self.sigma * np.sqrt(training.tick) * every_layer
        for ticks in np.diff(training.edges())[::-1]:
            h = ticks * training.tick
            own += [alone * noise] * ticks
            mean += [together @ noise] * ticks
            to_data = to_data - 2 * h * together @ self.C.T
            alone, together = alone * (1 - h * self.omega), together @ (one - h * self.stiffness)
        start = every_layer / np.sqrt(self.kappa)
        each = np.array([*own, alone * start])
        return _Response(each, np.array([*mean, together @ start]) - each, to_data)

    def coupled_error(self, reference: "Solution") -> float:
        """What `distances.coupled` has as its mean, against a run with at least as many particles and samples."""
        a, b = self._response(), reference._response()
        small, large = self.spec.network.particles, reference.spec.network.particles
        own = a.own - b.own
        noise = (
            own**2
            + a.shared * (a.shared + 2 * own) / small
            + b.shared * (b.shared - 2 * a.shared - 2 * own) / large
        )
        apart = a.to_data - b.to_data
        nested = np.trace(apart @ self.Sigma @ apart.T) * reference.per_sample
        extra = np.trace(a.to_data @ self.Sigma @ a.to_data.T) * (self.per_sample - reference.per_sample)
        return float(self.dt * (noise.sum() + np.square(apart @ self.e).sum() + nested + extra))

    def cost_error(self) -> float:
        """E |J(theta_S) - J*|^2. J is a quadratic in the cloud's Gaussian mean, plus its chi-squared spread."""
        own, shared, to_data = self._response()
        particles, total = self.spec.network.particles, own + shared
        m = to_data @ self.e
        covariance = (
            np.einsum("jap,jbp->ab", total, total) / particles
            + self.per_sample * to_data @ self.Sigma @ to_data.T
        )
        quadratic = self.dt**2 * self.C.T @ self.C + self.r * self.dt * np.eye(len(m))
        miss = self.dt * self.C @ m + self.e
        slope, curved = 2 * self.dt * (self.C.T @ miss + self.r * m), quadratic @ covariance
        unit, freedom = self.r * self.dt * np.square(own).sum() / self.p / particles, self.p * (particles - 1)
        mean = (
            miss @ miss + np.trace(self.Sigma) + self.r * self.dt * m @ m + np.trace(curved) + unit * freedom
        )
        variance = slope @ covariance @ slope + 2 * np.trace(curved @ curved) + 2 * unit**2 * freedom
        return float((mean - self.optimum().cost) ** 2 + variance)
