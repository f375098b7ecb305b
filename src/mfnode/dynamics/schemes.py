"""One step in training time s. A scheme is one class, and a pure function of its state, the force and the noise.

The force is grad_a h + (sigma^2 / 2) grad U of (15), and a step reuses its memory. `z` is the step's
Brownian increment over sqrt(h). Each operation rounds once, so a result does not depend on how
torch divides it among threads. A spec reads a scheme's facts, so this file does not import torch.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor


class State(NamedTuple):
    """What a scheme carries from step to step: the particles `theta`, and the tensors that it `keeps`, by name."""

    theta: Tensor  # [B, n, N2, p]
    kept: Mapping[str, Tensor] = {}  # what the scheme `keeps`, each shaped like theta. Empty before a step


@dataclass(frozen=True)
class Scheme:
    """Subclass it and define `step`. `self.sigma` is the noise level of the step at hand."""

    sigma: float
    friction: float = 1.0

    name: ClassVar[str]  # in `training.scheme`
    order: ClassVar[int] = 1  # of the stationary bias in h
    keeps: ClassVar[tuple[str, ...]] = ()  # its state besides theta, which is stored and resumed
    looks_ahead: ClassVar[bool] = False  # whether it reads `z_next`

    def stable_step(self, stiffness: float) -> float:
        """The step from which a force of this slope makes the scheme blow up."""
        return 2 / stiffness

    def step(self, state: State, force: Tensor, h: float, z: Tensor, z_next: Tensor) -> State:
        """The state after a step of length h. Tensors are [B, n, N2, p], and the B systems must not mix."""
        raise NotImplementedError


class EulerMaruyama(Scheme):
    """The paper's scheme (20)."""

    name = "euler_maruyama"
    order = 1

    def step(self, state: State, force: Tensor, h: float, z: Tensor, z_next: Tensor) -> State:
        return State(force.mul_(-h).add_(state.theta).add_(z * (self.sigma * math.sqrt(h))))


class LeimkuhlerMatthews(EulerMaruyama):
    """(20) with the mean of this step's noise and the next's."""

    name = "leimkuhler_matthews"
    order = 2
    looks_ahead = True

    def step(self, state: State, force: Tensor, h: float, z: Tensor, z_next: Tensor) -> State:
        return super().step(state, force, h, (z + z_next) / 2, z_next)


class Underdamped(Scheme):
    """BAOAB for d theta = v ds, dv = -(force + friction v) ds + sigma sqrt(friction) dB.

    The invariant law of theta is that of (15). The closing half kick of one step and the opening one of
    the next are merged, so a step needs one gradient.
    """

    name = "underdamped"
    order = 2
    keeps = ("velocity",)

    def stable_step(self, stiffness: float) -> float:
        return 2 / math.sqrt(stiffness)

    def step(self, state: State, force: Tensor, h: float, z: Tensor, z_next: Tensor) -> State:
        kicked = force.mul_(-h).add_(state.kept["velocity"]) if state.kept else force.mul_(-h / 2)
        memory = math.exp(-self.friction * h)
        velocity = (kicked * memory).add_(z * (self.sigma * math.sqrt((1 - memory**2) / 2)))
        return State(kicked.add_(velocity).mul_(h / 2).add_(state.theta), {"velocity": velocity})


def by_name() -> dict[str, type[Scheme]]:
    """The schemes in this file."""
    classes = (value for value in globals().values() if isinstance(value, type))
    return {each.name: each for each in classes if issubclass(each, Scheme) and each is not Scheme}
