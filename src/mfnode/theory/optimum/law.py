"""An optimum as every route gives it, and the rule by which several starts are taken to have found it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from mfnode.dynamics.randomness import Purpose
from mfnode.theory.gibbs import NotFound
from mfnode.training.build import Built

FAR = 1.5  # how far a start lies from the prior, in its deviations along every parameter
_LEAST_STARTS, _MOST_STARTS = 3, 9


@dataclass(frozen=True)
class Law:
    theta: Tensor  # [1, n, G, p]
    weight: Tensor  # [1, n, G]
    cost: float  # J, without the entropy
    cost_error: float
    spread: float  # the integral over t of the trace of the covariance
    spread_error: float
    entropy: float  # NaN where particles found the law
    method: str

    @property
    def is_exact(self) -> bool:
        """Whether it was found without sampling, so that it varies smoothly with the problem."""
        return not math.isnan(self.entropy)


class Settled(Protocol):
    @property
    def objective(self) -> float: ...


def prior_moments(built: Built) -> tuple[Tensor, Tensor]:
    """Each parameter's mean and deviation."""
    if built.prior is built.gaussian:
        return built.gaussian.mean, built.gaussian.kappa.rsqrt()
    draws = built.prior.draws(0, Purpose.PROBE, [0], 2**12)[0]
    return draws.mean(0), draws.std(0)


def offset(index: int, layers: int, params: int) -> Tensor:
    """Where a start lies, in the prior's deviations [n, p]: at the prior, then in opposite pairs about it."""
    if not index:
        return torch.zeros(layers, params, dtype=torch.float64)
    pair, side = divmod(index - 1, 2)
    signs = np.random.default_rng(pair).choice([-1.0, 1.0], params)
    along_depth = np.cos(np.pi * pair * (np.arange(layers) + 0.5) / layers)
    return torch.from_numpy(FAR * (-1) ** side * np.outer(along_depth, signs))


def lowest[Found: Settled](
    built: Built, settle: Callable[[Tensor], Found], tolerance: float
) -> tuple[Found, str]:
    """The least J^sigma that `settle` reaches from the means of several starts, and a clause that says how.

    A stationary law may be only a local minimum. Where the first starts end more than `tolerance` nats apart,
    more are tried, and the lowest counts only if it is reached twice.
    """
    spec, (centre, deviation) = built.spec, prior_moments(built)
    ends = [
        settle(centre + deviation * offset(index, spec.network.layers, len(centre)))
        for index in range(_LEAST_STARTS)
    ]

    def alike() -> list[Found]:
        least = min(end.objective for end in ends)
        within = tolerance * (spec.training.sigma**2 / 2 + abs(least) / 100)
        return [end for end in ends if end.objective - least <= within]

    if len(alike()) == len(ends):
        return ends[0], f"on which {len(ends)} starts agree"
    for index in range(_LEAST_STARTS, _MOST_STARTS):
        ends.append(settle(centre + deviation * offset(index, spec.network.layers, len(centre))))
    if len(best := alike()) < 2:
        raise Apart(
            f"{len(ends)} starts settle apart, and only one reaches the lowest regularised cost, so the optimum "
            "is not known. Raise training.sigma or prior.kappa, for example fourfold."
        )
    return best[0], f"the lowest of several local minima, which {len(best)} of {len(ends)} starts reach"


class Apart(NotFound):
    """The problem has several local minima, so another route would not do better."""
