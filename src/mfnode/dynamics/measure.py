"""The data measure M: samples with weights. A sample, a minibatch and a quadrature are all this."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Data:
    xi: Tensor  # [B, N1, d] initial states
    zeta: Tensor  # [B, N1, q] targets, or [B, N1, cells, q] paths over t
    weight: Tensor  # [N1]
    label_noise: float = 0.0  # what the cost lacks where zeta is a conditional mean

    def to(self, *args: Any, **kwargs: Any) -> "Data":
        xi, zeta, weight = (tensor.to(*args, **kwargs) for tensor in (self.xi, self.zeta, self.weight))
        # Samples innermost in memory is the layout that the sweeps work in.
        xi, zeta = (tensor.movedim(1, -1).contiguous().movedim(-1, 1) for tensor in (xi, zeta))
        return replace(self, xi=xi, zeta=zeta, weight=weight)

    def part(self, systems: slice | Tensor, samples: slice = slice(None)) -> "Data":
        xi, zeta = self.xi[systems, samples], self.zeta[systems, samples]
        return replace(self, xi=xi, zeta=zeta, weight=self.weight[samples])

    def repeated(self, times: int) -> "Data":
        """Each system's data, for `times` consecutive systems."""
        index = torch.arange(len(self.xi) * times, device=self.xi.device) // times
        return self.part(index).to() if times > 1 else self

    def zeta_at(self, layer: int, layers: int) -> Tensor:
        """What a layer sees of zeta: a path's current cell, or else all of it."""
        return self.zeta[:, :, layer * self.zeta.shape[2] // layers] if self.zeta.ndim == 4 else self.zeta
