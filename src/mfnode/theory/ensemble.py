"""Independent particle systems that are trained towards the stationary law of (19), at a pace of their own.

The scheme is the underdamped one. It has the same stationary law, a bias of second order in its step and none
for a linear force, and it needs only the square root of the steps where the data's pull is far stiffer than the
prior's. The step and the friction are read off the particles. Of `training`, only `sigma` and `noise` are used.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mfnode.dynamics.fields import components_outermost
from mfnode.dynamics.measure import Data
from mfnode.dynamics.schemes import State
from mfnode.errors import Diverged
from mfnode.spec import Spec
from mfnode.spec.run import InitKeys
from mfnode.spec.shape import Shape
from mfnode.spec.training import TrainingKeys
from mfnode.training.build import Built
from mfnode.training.devices import choose_device
from mfnode.training.trainer import Trainer

_SHARE = 0.35  # of the longest stable step
_STEP_OVERHEAD = 1e7  # operations


class Pace(NamedTuple):
    step: float
    relaxation: float  # the time in which the slowest mode of the clouds shrinks by e

    def relaxations(self, steps: int) -> float:
        return steps * self.step / self.relaxation


class Look(NamedTuple):
    """What is seen of each system. All but the cost are averaged over the layers."""

    cost: np.ndarray  # [systems]
    potential: np.ndarray  # [systems]: the mean of U
    mean: np.ndarray  # [systems, p]
    variance: np.ndarray  # [systems, p]


def work_of_step(spec: Spec, shape: Shape, systems: int, particles: int, samples: int) -> float:
    """Operations, by a count that is the same on every machine."""
    sweeps = spec.network.evaluations * max(samples, 16) * (shape.params + 8 * shape.state)
    return _STEP_OVERHEAD + systems * particles * (sweeps + 200 * spec.network.layers * shape.params)


@dataclass
class Ensemble:
    built: Built
    data: Data  # a row for each system
    theta: Tensor  # [systems, n, N2, p]
    seed: int = 0
    work: float = 0.0  # operations so far

    def __post_init__(self) -> None:
        self.device = choose_device(self.built.spec)
        self.data = self.data.to(self.device, self.built.dtype)
        self.theta = components_outermost(self.theta.to(self.device, self.built.dtype))
        self._prior = self.built.prior.to(self.theta)
        self._temperature = self.built.spec.training.sigma**2 / 2
        self._caution = 1.0  # falls whenever a step has proved too long

    def look(self, theta: Tensor) -> Look:
        """At these systems' particles, or at others on the same data."""
        variance, mean = torch.var_mean(theta.double(), 2)
        potential = self._prior.value(theta).double().mean((1, 2))
        cost = self.built.network.cost(theta, self.data)
        return Look(*(seen.cpu().numpy() for seen in (cost, potential, mean.mean(1), variance.mean(1))))

    def work_of_step(self) -> float:
        systems, _, particles, _ = self.theta.shape
        return work_of_step(self.built.spec, self.built.shape, systems, particles, self.data.xi.shape[1])

    def stiffness(self) -> float:
        """The largest slope of the force (15) in any system, by power iteration on differences."""

        def force(theta: Tensor) -> Tensor:
            return self.built.network.drift(theta, self.data) + self._temperature * self._prior.gradient(
                theta
            )

        def size(values: Tensor) -> Tensor:
            return values.square().mean((1, 2, 3), keepdim=True).sqrt().clamp(min=1e-30)

        # The stiffest moves are of one particle or of a whole cloud, so the first guess has some of both.
        noise = torch.from_numpy(np.random.default_rng(0).standard_normal(self.theta.shape)).to(self.theta)
        direction, here = noise + noise[:, :, :1], force(self.theta)
        nudge = 1e-3 * size(self.theta)
        for _ in range(8):
            direction = (force(self.theta + nudge * direction / size(direction)) - here) / nudge
        return max(float(size(direction).max()), self._temperature * float(self.built.gaussian.kappa.max()))

    def pace(self) -> Pace:
        stiffness = self.stiffness()
        if not math.isfinite(stiffness):
            raise Diverged("the force is not finite")
        # A stationary cloud of variance v sits in a well of curvature sigma^2 / (2 v).
        widest = float(self.theta.var(2).mean((0, 1)).max())
        softest = min(stiffness, self._temperature / max(1e-30, widest))
        return Pace(self._caution * _SHARE * 2 / math.sqrt(stiffness), 4 / 3 / math.sqrt(softest))

    def run(self, pace: Pace, steps: int, looks: int = 1) -> list[Look]:
        """Train on from rest, and look at the systems at evenly spaced times, of which the end is one.

        A step that proves too long is halved, twice at most.
        """
        for shorter in (1, 2):
            try:
                return self._run(pace.step / shorter, pace.relaxation, steps * shorter, looks)
            except Diverged:
                self._caution /= 2
        return self._run(pace.step / 4, pace.relaxation, steps * 4, looks)

    def _run(self, step: float, relaxation: float, steps: int, looks: int) -> list[Look]:
        self.seed += 1
        self.work += steps * self.work_of_step()
        own = self.built.spec
        training = TrainingKeys(
            sigma=own.training.sigma,
            noise=own.training.noise,
            scheme="underdamped",
            step=step,
            time=steps * step,
            friction=max(2 / relaxation, 8 / (steps * step)),  # a short run must still come to rest
        )
        network = own.network.model_copy(update={"particles": self.theta.shape[2], "blocks": 1})
        spec = own.model_copy(
            update={"seed": self.seed, "network": network, "training": training, "init": InitKeys()}
        )
        trainer = Trainer(replace(self.built, spec=spec), range(len(self.theta)), self.data, self.device)
        trainer.move_to(State(self.theta.clone()), 0)
        seen = []
        for look in range(1, looks + 1):
            trainer.step(steps * look // looks - trainer.taken)
            seen.append(self.look(trainer.state.theta))
        self.theta = trainer.state.theta
        return seen
