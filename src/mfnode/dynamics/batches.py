"""Give each system the same bits, whichever others are trained beside it.

The fused kernels do so by themselves. Torch rounds an entry by its place in a tensor and by that tensor's
size, so there each system is always evaluated at one place in a batch of one size.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from mfnode.dynamics.measure import Data


@dataclass(frozen=True)
class Batches:
    first: int = 0  # the number, in the whole run, of the first system at hand
    width: int | None = None  # None: all at once

    def cover(self, count: int, device: torch.device) -> Iterator[tuple[Tensor, slice]]:
        """For each batch: which of the `count` systems at hand fill it, and which of its rows are wanted."""
        width = self.width or count
        for start in range(-(self.first % width) if self.width else 0, count, width):
            # A system that is not at hand is replaced by its nearest neighbour.
            systems = torch.arange(start, start + width, device=device).clamp(0, count - 1)
            yield systems, slice(max(0, -start), count - start)

    def map(self, function: Callable[[Tensor, Data], Tensor], theta: Tensor, data: Data) -> Tensor:
        """`function(theta, data)`, which has a row for each system."""
        if self.width is None:
            return function(theta, data)
        rows = [
            function(theta.mT[systems].contiguous().mT, data.part(systems).to())[wanted]
            for systems, wanted in self.cover(len(theta), theta.device)
        ]
        return rows[0] if len(rows) == 1 else torch.cat(rows)
