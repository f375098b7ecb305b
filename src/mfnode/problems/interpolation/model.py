"""Example 3: follow a path from irregular observations of it.

Depth is the series' time, cut into cells. `gaps` gives the layout of zeta. A built-in path is a sum
of two sines with random frequencies and phases.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import numpy as np
import torch
from torch import Tensor

from mfnode.dynamics.costs import Cost
from mfnode.dynamics.fields import Matrix, constant
from mfnode.dynamics.model import Model
from mfnode.dynamics.ridge import Ridge
from mfnode.problems.interpolation import gaps

if TYPE_CHECKING:
    from mfnode.problems.interpolation.keys import Keys
    from mfnode.spec import Spec
    from mfnode.spec.shape import Shape


@dataclass(frozen=True)
class Tracking(Cost):
    """The integral of |L X_t - zeta2_t|^2 over the cells whose truth is known, read at each cell's end."""

    readout: Matrix
    horizon: float

    is_by_cells = True

    def read(self, x: Tensor, cells: int) -> Tensor:
        """L X at the end of each cell: [B, cells, N1, channels]."""
        stride = (x.shape[1] - 1) // cells
        return (x[:, stride::stride, :, None] * constant(self.readout, x.dtype, x.device)).sum(-1)

    def read_out(self, x: Tensor, zeta: Tensor) -> Tensor:
        return self.read(x, zeta.shape[2]).transpose(1, 2)

    def _errors(self, x: Tensor, zeta: Tensor) -> tuple[Tensor, Tensor]:
        """The errors, and the same where the truth is known and 0 elsewhere."""
        channels = len(self.readout)
        truth, known = zeta[..., -2 * channels :].transpose(1, 2).split(channels, -1)
        error = self.read(x, zeta.shape[2]) - truth
        return error, known * error

    def value(self, x: Tensor, zeta: Tensor) -> Tensor:
        error, counted = self._errors(x, zeta)
        return (counted * error).sum(-1).cumsum(1)[:, -1] * (self.horizon / zeta.shape[2])

    def at(self, x: Tensor, zeta: Tensor) -> Tensor:
        return self.value(x.expand(1, 2, 1, -1), zeta[None, None, None])[0, 0]  # a path of one cell

    def gradient(self, x: Tensor, zeta: Tensor, weight: Tensor) -> Tensor:
        gradient, cells = torch.zeros_like(x), zeta.shape[2]
        stride = (x.shape[1] - 1) // cells
        slopes = self._errors(x, zeta)[1] * (weight * (2 * self.horizon / cells))[:, None]
        for slope, row in zip(slopes.unbind(-1), constant(self.readout, x.dtype, x.device), strict=True):
            gradient[:, stride::stride].mT.add_(slope[:, :, None] * row[:, None])
        return gradient


def for_table(readout: Matrix, causal: bool, horizon: float, bias: bool, activation: str | Callable) -> Model:
    field = Ridge(len(readout[0]), gaps.inputs(len(readout), causal), bias, activation)
    return Model(field, Tracking(readout, horizon), field.labels)


def build(
    cells: int,
    hidden: float,
    readout: Matrix,
    causal: bool,
    horizon: float,
    bias: bool,
    activation: str | Callable,
) -> Model:
    def sample(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        t = np.arange(1, cells + 1) / cells
        cycles, phase = rng.uniform(0.5, 1.5, (count, 2, 1)), rng.uniform(0, 2 * np.pi, (count, 2, 1))
        paths = np.sin(2 * np.pi * cycles * t + phase).sum(1)[..., None]
        return gaps.encode(paths, gaps.hide(paths, hidden, rng), readout, causal)

    return replace(for_table(readout, causal, horizon, bias, activation), sample=sample)


def from_spec(spec: "Spec", shape: "Shape", own: Mapping[str, Callable]) -> Model:
    keys = cast("Keys", spec.problem)
    activation = own.get("activation", keys.activation)
    readout, causal = keys.matrix(max(1, len(spec.data.targets))), keys.input == "causal"
    network = (readout, causal, spec.network.horizon, keys.bias, activation)
    return for_table(*network) if spec.data.file else build(spec.network.layers, keys.hidden, *network)
