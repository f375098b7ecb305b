"""A field as copies of one traced formula, and where each number of that formula lies in the tensors."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from mfnode.dynamics.fields import Field
from mfnode.dynamics.ridge import Ridge
from mfnode.kernels import tracing
from mfnode.kernels.choice import Signature
from mfnode.kernels.formula import Formula


class Place(NamedTuple):
    """Component `first + stride * unit` of a tensor [systems, slots, entries, components]."""

    tensor: str
    first: int
    stride: int = 0

    @property
    def following(self) -> "Place":
        return self._replace(first=self.first + 1)


@dataclass(frozen=True)
class Units:
    """A field made of `count` copies of one formula, each with its own parameters and components of phi.

    A ridge network has a unit for each component of the state, so its formula grows as d and not as d^2.
    A user's phi is one unit.
    """

    formula: Formula
    dim: int  # of the state
    widths: tuple[int, ...]  # a unit's parameters in each group. A particle holds group after group
    count: int = 1
    running: bool = False  # whether the formula's last value is the running cost

    @cached_property
    def inputs(self) -> int:
        """How many of the first components of zeta it reads."""
        places = (self.leaf(*node) for node in self.formula.nodes if node[0] == "z")
        return max((place.first + 1 for place in places if place.tensor == "zeta"), default=0)

    def parameter(self, tensor: str, index: int) -> Place:
        before = 0
        for width in self.widths:
            if index < before + width:
                return Place(tensor, self.count * before + index - before, width)
            before += width
        raise IndexError(index)

    def leaf(self, name: str, index: int) -> Place:
        """Where a leaf of the formula is read."""
        if name == "a":
            return self.parameter("a", index)
        if name == "p":
            return Place("p", index, 1)
        return Place("x", index) if index < self.dim else Place("zeta", index - self.dim - self.running)


def units_of(field: Field, signature: Signature) -> Units:
    if isinstance(field, Ridge):
        return _of_ridge(field, signature.dtype)
    formula = tracing.of_field(field, signature)
    return Units(formula, signature.state, (signature.params,), running=len(formula.values) > signature.state)


def _of_ridge(field: Ridge, dtype: torch.dtype) -> Units:
    width = field.dim + field.inputs

    def unit(t: Tensor, z: Tensor, a: Tensor, _: Tensor) -> Tensor:
        """a1_j act((a2_j, a3_j) . z + b_j), where z is the state and then the inputs."""
        inner = a[1 : 1 + width] @ z
        return a[:1] * field.act((inner + a[-1] if field.bias else inner)[None])

    z, a = (torch.full((size,), 1 / size, dtype=dtype) for size in (width, 1 + width + field.bias))
    formula = tracing.trace(unit, z[0], z, a, z[:0])
    return Units(formula, field.dim, (1, field.dim, field.inputs, int(field.bias)), count=field.dim)
