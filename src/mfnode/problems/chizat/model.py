"""A particle is one hidden unit (u, v). The labels are independent of the inputs, so there is only a sample to fit."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from mfnode.dynamics.costs import Cost
from mfnode.dynamics.model import Model
from mfnode.dynamics.pointwise import Pointwise

if TYPE_CHECKING:
    from mfnode.spec import Spec
    from mfnode.spec.shape import Shape


def phi(t: Tensor, x: Tensor, a: Tensor, zeta: Tensor) -> Tensor:
    dim = len(x)
    u, v = a[:dim], a[dim:]
    return v * torch.tanh(u @ x / dim)


class HalfMeanSquare(Cost):
    """g = |X_T - zeta|^2 / (2 D)."""

    is_terminal = True

    def value(self, x: Tensor, zeta: Tensor) -> Tensor:
        return (x[:, -1] - zeta).square().sum(-1) / (2 * x.shape[-1])


def from_spec(spec: "Spec", shape: "Shape", own: Mapping[str, Callable]) -> Model:
    def sample(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        xi, zeta = rng.standard_normal((2, count, shape.state))
        return xi, zeta

    labels = [f"{group}[{index}]" for group in "uv" for index in range(shape.state)]
    return Model(Pointwise(phi), HalfMeanSquare(), labels, sample)
