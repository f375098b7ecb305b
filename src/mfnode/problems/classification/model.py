"""Example 2 with cross-entropy. The state's last components are the logits, and zeta is one-hot.

The built-in law is a disc inside a ring, which no straight line separates.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np
import torch
from torch import Tensor

from mfnode.dynamics.costs import Cost
from mfnode.dynamics.model import Model
from mfnode.dynamics.ridge import Ridge

if TYPE_CHECKING:
    from mfnode.problems.classification.keys import Keys
    from mfnode.spec import Spec
    from mfnode.spec.shape import Shape


class CrossEntropy(Cost):
    is_terminal = True

    def value(self, x: Tensor, zeta: Tensor) -> Tensor:
        logits = x[:, -1, :, -zeta.shape[-1] :].contiguous()
        return -(zeta * torch.log_softmax(logits, -1)).sum(-1)

    def read_out(self, x: Tensor, zeta: Tensor) -> Tensor:
        return super().read_out(x, zeta).softmax(-1)


def for_table(state: int, bias: bool, activation: str | Callable) -> Model:
    field = Ridge(state, bias=bias, activation=activation)
    return Model(field, CrossEntropy(), field.labels)


def build(state: int, bias: bool, activation: str | Callable) -> Model:
    def sample(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        label, angle = rng.integers(2, size=count), rng.uniform(0, 2 * np.pi, count)
        radius = 0.5 + label + 0.2 * rng.standard_normal(count)
        point = radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], 1)
        return np.pad(point, ((0, 0), (0, state - 2))), np.eye(2)[label]

    return replace(for_table(state, bias, activation), sample=sample)


def from_spec(spec: "Spec", shape: "Shape", own: Mapping[str, Callable]) -> Model:
    keys = cast("Keys", spec.problem)
    activation = own.get("activation", keys.activation)
    if spec.data.file:
        return for_table(shape.state, keys.bias, activation)
    return build(shape.state, keys.bias, activation)
