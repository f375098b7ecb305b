"""A problem that meets Assumptions 1 and 5. docs/method.md derives its constants.

phi = tanh(a1) cos(w x) + tanh(a2) sin(w x), g = sqrt(1 + (x - zeta)^2) - 1,
xi ~ U[-1, 1] and zeta = 1.2 xi + 0.5.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import numpy as np
import torch
from torch import Tensor

from mfnode.dynamics.costs import Cost
from mfnode.dynamics.fields import Field, Means, average
from mfnode.dynamics.model import Model, Quadrature, plain_labels
from mfnode.problems.regression.model import uniform_nodes

if TYPE_CHECKING:
    from mfnode.problems.bounded.keys import Keys
    from mfnode.spec import Spec
    from mfnode.spec.shape import Shape


@dataclass(frozen=True)
class Waves(Field):
    frequency: float

    def mean(self, t: Tensor, x: Tensor, cloud: Tensor, weight: Tensor | None, zeta: Tensor) -> Means:
        m1, m2 = average(torch.tanh(cloud), weight).split(1, -1)
        angle = self.frequency * x
        return m1 * torch.cos(angle) + m2 * torch.sin(angle), None

    def footprint(self, x: Tensor, particles: int) -> int:
        return 1


class PseudoHuber(Cost):
    is_terminal = True

    def value(self, x: Tensor, zeta: Tensor) -> Tensor:
        return torch.sqrt(1 + (x[:, -1] - zeta)[..., 0].square()) - 1


def lipschitz(frequency: float, horizon: float) -> tuple[float, float]:
    """L of Lemma 20 and L1 of Lemma 26, for the ODE and for Euler layers."""
    w = frequency
    growth = math.exp(math.sqrt(2) * w * horizon)
    in_a = 4 / math.sqrt(27) * growth
    in_measure = growth**2 * (1 + w) + w * growth
    return max(in_a, in_measure), growth


def build(frequency: float, nodes: int, horizon: float) -> Model:
    def labelled(xi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return xi, 1.2 * xi + 0.5

    xi, weight = uniform_nodes(1, nodes)
    return Model(
        Waves(frequency),
        PseudoHuber(),
        plain_labels(2),
        sample=lambda rng, count: labelled(rng.uniform(-1, 1, (count, 1))),
        population=Quadrature(*labelled(xi), weight),
        assumptions="proved",
        proved_lipschitz=lipschitz(frequency, horizon),
    )


def from_spec(spec: "Spec", shape: "Shape", own: Mapping[str, Callable]) -> Model:
    keys = cast("Keys", spec.problem)
    model = build(keys.frequency, keys.nodes, spec.network.horizon)
    return model if spec.network.integrator == "euler" else replace(model, proved_lipschitz=None)
