"""The ridge family of Examples 2 and 3: phi_j = a1_j act(a2_j . x + a3_j . u + b_j)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from mfnode.dynamics.constants import constants_on
from mfnode.dynamics.fields import Field, Means

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "softplus": lambda x: torch.nn.functional.softplus(x, threshold=40),
}


@dataclass(frozen=True)
class Ridge(Field):
    """A particle is (a1, a2, a3, b), matrices by rows. The input u is the first `inputs` entries of zeta."""

    dim: int
    inputs: int = 0
    bias: bool = True
    activation: str | Callable[[Tensor], Tensor] = "tanh"

    @property
    def labels(self) -> list[str]:
        rows = range(self.dim)
        return [
            *(f"a1[{j}]" for j in rows),
            *(f"a2[{j},{m}]" for j in rows for m in rows),
            *(f"a3[{j},{m}]" for j in rows for m in range(self.inputs)),
            *(f"b[{j}]" for j in rows if self.bias),
        ]

    @property
    def outer(self) -> int:  # type: ignore[override]
        return self.dim

    @property
    def act(self) -> Callable[[Tensor], Tensor]:
        return ACTIVATIONS[self.activation] if isinstance(self.activation, str) else self.activation

    @cached_property
    def _widths(self) -> list[int]:
        return [1, self.dim, self.inputs, int(self.bias)]

    def mean(self, t: Tensor, x: Tensor, cloud: Tensor, weight: Tensor | None, zeta: Tensor) -> Means:
        blocks = zip(cloud.split([self.dim * width for width in self._widths], -1), self._widths, strict=True)
        a1, *inner = (block.unflatten(-1, (self.dim, width)).transpose(1, 2) for block, width in blocks)
        z = torch.cat([x, zeta[..., : self.inputs], x.new_ones(*x.shape[:2], int(self.bias))], -1)
        arguments = torch.cat(inner, -1).flatten(1, 2) @ z.mT
        with constants_on(x.device):
            hidden = self.act(arguments).unflatten(1, a1.shape[1:3])  # [B, d, N2, N1]
        outer = a1.mT / cloud.shape[1] if weight is None else a1.mT * weight[:, None, None]
        return (outer @ hidden)[:, :, 0].mT, None

    def columns(self) -> np.ndarray:
        """Entry [j, m] is where a particle holds the weight that output j gives to entry m of (x, u, 1)."""
        ends = self.dim * np.cumsum(self._widths)
        _, *inner = np.split(np.arange(ends[-1]), ends[:-1])
        return np.hstack([block.reshape(self.dim, -1) for block in inner])
