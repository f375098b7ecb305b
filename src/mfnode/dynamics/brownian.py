"""The particles' Brownian motions, on a grid of ticks that every step is made of."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mfnode.dynamics.randomness import OddNumbers, normals, odd_numbers

_AT_ONCE = {"cpu": 2**18, "gpu": 2**24}


@dataclass(frozen=True)
class Brownian:
    keys: Tensor  # [B, N2], one stream for each particle
    params: int
    dtype: torch.dtype
    layers: int = 1  # 1: a particle's layers share its motion, as in the paper. n: each has its own

    def ticks_at_once(self) -> int:
        each = self.keys.numel() * self.layers * self.params
        return min(1024, max(1, _AT_ONCE["cpu" if self.keys.is_cpu else "gpu"] // each))

    def _ticks(self, ticks: range, source: OddNumbers) -> Tensor:
        """[ticks, B, layers, N2, p]"""
        z = normals(self.keys, ticks, self.layers * self.params, self.dtype, source)
        return z.unflatten(2, (self.layers, self.params)).mT

    def increments(self, edges: np.ndarray, source: OddNumbers = odd_numbers) -> Iterator[Tensor]:
        """(B[edges[l + 1]] - B[edges[l]]) / sqrt(h_l) for each step l: [B, layers, N2, p].

        Ticks are drawn many at a time, and a step adds its own in order.
        """
        at_once, last = self.ticks_at_once(), int(edges[-1])
        blocks = (range(first, min(first + at_once, last)) for first in range(int(edges[0]), last, at_once))
        ticks = (tick for block in blocks for tick in self._ticks(block, source))
        for count in np.diff(edges).tolist():
            total = next(ticks)
            for _ in range(count - 1):
                total += next(ticks)
            yield total if count == 1 else total * count**-0.5

    def stacked(self, edges: np.ndarray, source: OddNumbers = odd_numbers) -> Tensor:
        """All the `increments` in one tensor."""
        if edges[-1] - edges[0] == len(edges) - 1:
            return self._ticks(range(int(edges[0]), int(edges[-1])), source)
        return torch.stack([z.mT for z in self.increments(edges, source)]).mT
