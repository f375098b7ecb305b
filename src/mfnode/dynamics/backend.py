"""What a faster implementation of a field offers. `mfnode.kernels` makes them, and nothing here needs one."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, NamedTuple

import torch
from torch import Tensor

from mfnode.dynamics.randomness import odd_numbers

if TYPE_CHECKING:
    from mfnode.dynamics.batches import Batches
    from mfnode.dynamics.fields import Means, Pullback
    from mfnode.dynamics.integrators import Stages
    from mfnode.dynamics.measure import Data
    from mfnode.dynamics.network import Network


class Backend:
    """One field's mean and pullback, for one device and dtype. The sweeps in `Network` call it for each stage."""

    name: ClassVar[str]  # which a run file records
    is_batch_invariant: ClassVar[bool] = False  # whether a system's bits are the same beside any others
    pair_operations: int | None = None  # on numbers, for each sample and particle in one mean and pullback

    def linearise(
        self, t: Tensor, x: Tensor, cloud: Tensor, weight: Tensor | None, zeta: Tensor
    ) -> tuple[Means, Pullback]:
        """The same as `Field.by_autograd`."""
        raise NotImplementedError

    def footprint(self, x: Tensor, particles: int) -> int:
        """How many numbers it holds for each sample."""
        return x.shape[-1]

    def hamiltonian(
        self, t: Tensor, x: Tensor, points: Tensor, zeta: Tensor, p: Tensor, w: Tensor
    ) -> Tensor | None:
        """The same as `Field.hamiltonian`, or None to leave it to autograd."""
        return None

    def odd_numbers(self, keys: Tensor, ticks: range, components: int, dtype: torch.dtype) -> Tensor:
        """The same bits as `randomness.odd_numbers`."""
        return odd_numbers(keys, ticks, components, dtype)

    def loop(self, stages: Stages, particles: int) -> Loop | None:
        """A way to run all the layers at once, if it has one for this integrator and so many particles."""
        return None


class Descent(NamedTuple):
    """Steps to theta - h ((theta - mean) rate + drift_scale drift) + kick: (20) for a Gaussian prior."""

    prior: Tensor  # [3, p]: the mean, the rate and the drift's scale
    lengths: Tensor  # h of each step
    kicks: Tensor  # [steps, B, 1 or n, N2, p]
    batches: Batches  # for any of the drift that torch computes


class Loop:
    """All the layers of a sweep in one call. Each method stands in for one of `Network`."""

    bounds_its_memory: ClassVar[bool]  # if not, it is given slices of the systems and samples

    def forward(
        self, network: Network, theta: Tensor, data: Data, weight: Tensor | None
    ) -> tuple[Tensor, Tensor | float]:
        raise NotImplementedError

    def backward(self, network: Network, theta: Tensor, data: Data, source: Tensor) -> tuple[Tensor, Tensor]:
        """P at the first node and grad_a h, where `source` is the cost's own gradient at each node."""
        raise NotImplementedError

    def drift(self, network: Network, theta: Tensor, data: Data) -> Tensor:
        raise NotImplementedError

    def steps_at_once(self, network: Network, theta: Tensor, data: Data) -> int:
        """How many steps to give `descend` at a time. With 0, it is of no use for these arguments."""
        raise NotImplementedError

    def descend(self, network: Network, theta: Tensor, data: Data, descent: Descent) -> Tensor:
        """theta after the steps, with the bits that `drift` and torch's own arithmetic would give it."""
        raise NotImplementedError
