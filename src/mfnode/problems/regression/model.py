"""Example 2, with xi the input and zeta the label.

The built-in law is xi ~ U[-1, 1]^d and zeta_j = 2 xi_j + 0.5 sin(pi xi_{j-1}) + 0.5 + N(0, 0.3^2).
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, cast

import numpy as np
import torch

from mfnode.dynamics.costs import SquaredError
from mfnode.dynamics.model import Model, Quadrature
from mfnode.dynamics.ridge import Ridge

if TYPE_CHECKING:
    from mfnode.problems.regression.keys import Keys
    from mfnode.spec import Spec
    from mfnode.spec.shape import Shape

LABEL_STD = 0.3


def _signal(xi: np.ndarray) -> np.ndarray:
    return 2 * xi + 0.5 * np.sin(np.pi * np.roll(xi, 1, axis=1)) + 0.5


def uniform_nodes(dim: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights for U[-1, 1]^dim: Gauss-Legendre on a line, else a fixed Sobol set."""
    if dim == 1:
        nodes, weight = np.polynomial.legendre.leggauss(count)
        return nodes[:, None], weight / 2
    sobol = torch.quasirandom.SobolEngine(dim, scramble=True, seed=0).draw(count, dtype=torch.float64)
    return 2 * sobol.numpy() - 1, np.full(count, 1 / count)


def build(state: int, dim: int, bias: bool, activation: str | Callable, nodes: int) -> Model:
    """The state's last `dim` components hold the input, and any others start at zero."""

    def padded(xi: np.ndarray) -> np.ndarray:
        return np.pad(xi, ((0, 0), (state - dim, 0)))

    def sample(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        xi = rng.uniform(-1, 1, (count, dim))
        return padded(xi), _signal(xi) + LABEL_STD * rng.standard_normal((count, dim))

    xi, weight = uniform_nodes(dim, nodes)
    population = Quadrature(padded(xi), _signal(xi), weight, label_noise=dim * LABEL_STD**2)
    field = Ridge(state, bias=bias, activation=activation)
    return Model(field, SquaredError(), field.labels, sample, population)


def for_table(state: int, bias: bool, activation: str | Callable) -> Model:
    field = Ridge(state, bias=bias, activation=activation)
    return Model(field, SquaredError(), field.labels)


def from_spec(spec: "Spec", shape: "Shape", own: Mapping[str, Callable]) -> Model:
    keys = cast("Keys", spec.problem)
    activation = own.get("activation", keys.activation)
    if spec.data.file:
        return for_table(shape.state, keys.bias, activation)
    return build(shape.state, keys.dim, keys.bias, activation, shape.population or 0)
