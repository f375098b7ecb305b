"""The optimum at any p: train from starts that lie far apart until they agree, then average and extrapolate.

The average over training time has a bias a / N2 + b h^2. Each level doubles N2 and divides h by sqrt(2), which
halves both terms, so two levels extrapolate it away. Systems are independent, so their scatter is a valid error.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from mfnode.dynamics.measure import Data
from mfnode.dynamics.randomness import Purpose
from mfnode.errors import Diverged
from mfnode.theory.ensemble import Ensemble, Pace
from mfnode.theory.gibbs import NotFound
from mfnode.theory.optimum.law import Law, offset, prior_moments
from mfnode.training.build import Built

SYSTEMS = 8  # half start at the prior, and half far from it
LEAST_PARTICLES = 32
GOAL = 2.5e-3  # the relative error of the cost at which to stop
WORK = 1e12  # operations after which to stop, as `Ensemble` counts them
_SURE_STEPS = 1024  # a round of settling is tried whatever the work, if it is no longer
_RELAXATIONS = 24  # in the shortest window
_LOOKS = 32  # in a window. The first quarter are not used
_MOST_NUMBERS = 2**24  # in the ensemble
_REMEDY = "Raise training.sigma or prior.kappa, for example fourfold."


@dataclass(frozen=True)
class Window:
    """Each system's cost, mean of U and total variance, along a stretch of training: [looks, systems] each."""

    cost: np.ndarray
    potential: np.ndarray
    variance: np.ndarray

    @classmethod
    def of(cls, ensemble: Ensemble, pace: Pace, steps: int) -> "Window":
        looks = ensemble.run(pace, steps, _LOOKS)[_LOOKS // 4 :]
        cost, potential, _, variance = (np.array(column) for column in zip(*looks, strict=True))
        return cls(cost, potential, variance.sum(2))

    def fault(self, params: int, slack: float = 1.0) -> str | None:
        """Why these are not yet draws of one law. U shows what the cost hides, and respects the prior's symmetries."""
        tolerances = slack * GOAL * abs(self.cost.mean()), slack * 0.01 * params
        for values, tolerance in zip((self.cost, self.potential), tolerances, strict=True):
            early, late = (half.mean(0) for half in np.split(values, 2))
            each, noise = (early + late) / 2, np.std(late - early, ddof=1) / 2
            if not abs(np.mean(late - early)) <= 4 * 2 * noise / math.sqrt(SYSTEMS) + tolerance:
                return "Training does not come to rest"
            near, far = (group.mean() for group in np.split(each, 2))
            if (
                abs(near - far) > 4 * 2 * noise / math.sqrt(SYSTEMS) + tolerance
                or each.std() > 3 * noise + tolerance
            ):
                costs = self.cost.mean(0)
                return f"Starts settle apart, at costs from {costs.min():.4g} to {costs.max():.4g}"
        return None


def _starts(built: Built) -> Tensor:
    layers, params = built.spec.network.layers, built.shape.params
    draws = built.prior.draws(0, Purpose.PROBE, range(SYSTEMS), LEAST_PARTICLES)
    indices = [0] * (SYSTEMS // 2) + list(range(1, 1 + SYSTEMS // 2))
    shifts = torch.stack([offset(index, layers, params) for index in indices]) * prior_moments(built)[1]
    return draws[:, None] + shifts[:, :, None]


def _settle(ensemble: Ensemble) -> tuple[Window, Pace, int]:
    """Train for twice as long each time, until a whole window shows the systems at rest and alike."""
    steps = _LOOKS
    while True:
        pace = ensemble.pace()
        window = Window.of(ensemble, pace, steps)
        fault = window.fault(ensemble.theta.shape[3])
        if pace.relaxations(steps) < _RELAXATIONS or steps == _LOOKS:
            fault = "The data's pull is too stiff beside the prior's for training to come to rest"
        if not fault:
            return window, pace, steps
        steps *= 2
        if steps > _SURE_STEPS and ensemble.work + steps * ensemble.work_of_step() > WORK:
            raise NotFound(f"{fault}, so the optimum is not known. {_REMEDY}")


def _extrapolated(coarse: np.ndarray, fine: np.ndarray) -> tuple[float, float]:
    """The limit, with the error of averaging plus the last correction as its error."""
    correction = fine.mean(0) - coarse.mean(0)
    each = fine.mean(0) + correction
    return float(each.mean()), float(each.std(ddof=1) / math.sqrt(len(each)) + abs(correction.mean()))


def _cloud(ensemble: Ensemble, data: Data, window: Window) -> Tensor:
    """All the systems as one cloud, unless they broke a symmetry in different ways: then the first alone."""
    theta = ensemble.theta.cpu().double()
    pooled = theta.transpose(0, 1).flatten(1, 2)[None]
    is_one_law = float(ensemble.built.network.cost(pooled, data)) <= window.cost.max()
    return pooled if is_one_law else theta[:1]


def find(built: Built, data: Data) -> Law:
    # With a Brownian motion for each layer, the layers average out each other's noise.
    built = replace(built, spec=built.spec.changed({"training.noise": "per_layer"}))
    ensemble = Ensemble(built, data.repeated(SYSTEMS), _starts(built))
    try:
        fine, pace, steps = _settle(ensemble)
        while True:
            ensemble.theta = torch.cat(
                [ensemble.theta.mT] * 2, 3
            ).mT  # the noise parts each particle from its twin
            pace, steps = pace._replace(step=pace.step / math.sqrt(2)), math.ceil(steps * math.sqrt(2))
            coarse, fine = fine, Window.of(ensemble, pace, steps)
            cost, error = _extrapolated(coarse.cost, fine.cost)
            has_room = 2 * ensemble.theta.numel() <= _MOST_NUMBERS
            has_time = ensemble.work + 3 * steps * ensemble.work_of_step() <= WORK
            if error <= GOAL * abs(cost) or not (has_room and has_time):
                break
    except Diverged:
        raise NotFound(
            f"Training diverges at every step tried, so there may be no optimum. {_REMEDY}"
        ) from None
    if fault := fine.fault(built.shape.params, slack=4):
        raise NotFound(f"{fault}, so the optimum is not known. {_REMEDY}")
    horizon, theta = built.network.horizon, _cloud(ensemble, data, fine)
    spread, spread_error = _extrapolated(horizon * coarse.variance, horizon * fine.variance)
    method = (
        f"an average over training of {SYSTEMS} systems, from starts that lay far apart and came to agree, "
        f"extrapolated in the step and from {ensemble.theta.shape[2]:,} particles each"
    )
    weight = torch.full_like(theta[..., 0], 1 / theta.shape[2])
    return Law(theta, weight, cost, error, spread, spread_error, math.nan, method)
