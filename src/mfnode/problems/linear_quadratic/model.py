"""phi = A x + B a, f = r |a|^2, g = |x - zeta|^2, with independent Gaussian xi and zeta.

`exact` solves it by hand.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from mfnode.dynamics.costs import SquaredError
from mfnode.dynamics.fields import Field, Matrix, Means, average, constant
from mfnode.dynamics.model import Model, Quadrature, plain_labels

if TYPE_CHECKING:
    from mfnode.spec import Spec
    from mfnode.spec.shape import Shape


@dataclass(frozen=True)
class Linear(Field):
    A: Matrix
    B: Matrix
    r: float

    def mean(self, t: Tensor, x: Tensor, cloud: Tensor, weight: Tensor | None, zeta: Tensor) -> Means:
        A, B = (constant(matrix, x.dtype, x.device) for matrix in (self.A, self.B))
        running = self.r * average(cloud.square(), weight).sum(-1)
        return x @ A.T + average(cloud, weight) @ B.T, running.expand(x.shape[:2])

    def footprint(self, x: Tensor, particles: int) -> int:
        return 1


def build(
    A: Matrix,
    B: Matrix,
    r: float,
    xi_mean: Sequence[float],
    xi_std: float,
    zeta_mean: Sequence[float],
    zeta_std: float,
) -> Model:
    d = len(A)

    def from_standard(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(xi_mean) + xi_std * z[:, :d], np.asarray(zeta_mean) + zeta_std * z[:, d:]

    # J is quadratic in the data, so 4d nodes with the right mean and covariance integrate it exactly.
    nodes = np.sqrt(2 * d) * np.vstack([np.eye(2 * d), -np.eye(2 * d)])
    return Model(
        Linear(A, B, r),
        SquaredError(),
        plain_labels(len(B[0])),
        sample=lambda rng, count: from_standard(rng.standard_normal((count, 2 * d))),
        population=Quadrature(*from_standard(nodes), np.full(4 * d, 1 / (4 * d))),
    )


def from_spec(spec: "Spec", shape: "Shape", own: Mapping[str, Callable]) -> Model:
    return build(**spec.problem.model_dump(exclude={"kind"}))
