"""Training: the particle system (19), stepped by a scheme such as (20)."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice, pairwise, repeat
from operator import attrgetter

import numpy as np
import torch
from torch import Tensor

from mfnode.dynamics import gpu
from mfnode.dynamics.backend import Backend
from mfnode.dynamics.batches import Batches
from mfnode.dynamics.brownian import Brownian
from mfnode.dynamics.descent import Descender, steps_at_once
from mfnode.dynamics.measure import Data
from mfnode.dynamics.network import Network
from mfnode.dynamics.prior import AnyPrior
from mfnode.dynamics.randomness import OddNumbers, odd_numbers, uniforms
from mfnode.dynamics.schemes import Scheme, State
from mfnode.errors import Diverged

GROWTH_LIMIT = 1e4  # a run has diverged once a parameter is this many times the largest at the start, or 1
_PICKS_AT_ONCE = 2**15


@dataclass(frozen=True)
class Langevin:
    network: Network
    prior: AnyPrior
    data: Data
    scheme: Scheme
    brownian: Brownian
    edges: np.ndarray  # step l runs from tick edges[l] to tick edges[l + 1]
    tick: float
    minibatch: Tensor | None = None  # keys [B, size]; each step draws its samples with replacement
    batches: Batches = field(default_factory=Batches)
    drift_scale: float = 1.0  # anything but 1 breaks the training on purpose, as a control

    @cached_property
    def backend(self) -> Backend | None:
        cloud = self.data.xi.new_empty(0, self.brownian.params)
        return self.network.backend(cloud, self.data)

    @property
    def kernels(self) -> str:
        """What computes the drift: torch, cpu or triton."""
        return self.backend.name if self.backend else "torch"

    @property
    def odd_numbers(self) -> OddNumbers:
        return self.backend.odd_numbers if self.backend else odd_numbers

    def is_launch_bound(self, theta: Tensor) -> bool:
        """Whether a GPU would wait for Python to launch the kernels of a step."""
        samples = (self.data.xi if self.minibatch is None else self.minibatch).shape[:2].numel()
        return gpu.is_launch_bound(theta, samples * self.network.footprint(theta, self.data))

    def force(self, theta: Tensor, drift: Tensor) -> Tensor:
        """The bracket of (15)."""
        return self._pull(theta).add_(drift if self.drift_scale == 1 else drift * self.drift_scale)

    @cached_property
    def _pull(self) -> Callable[[Tensor], Tensor]:
        return self.prior.pull(self.scheme.sigma**2 / 2, self.brownian.keys.shape[1])

    def noise(self, first: int) -> Iterator[tuple[float, Tensor, Tensor]]:
        """Each step's length, its noise and the next step's, from step `first` on."""
        lengths = (np.diff(self.edges[first:]) * self.tick).tolist()
        if self.scheme.sigma == 0:
            zero = self.data.xi.new_zeros(())
            return ((h, zero, zero) for h in lengths)
        increments = self.brownian.increments(self.noise_edges(first, len(lengths)), self.odd_numbers)
        pairs = pairwise(increments) if self.scheme.looks_ahead else ((z, z) for z in increments)
        return ((h, *pair) for h, pair in zip(lengths, pairs, strict=True))

    def noise_edges(self, first: int, count: int) -> np.ndarray:
        """The edges of the increments that so many steps read. One past the end is as long as the last."""
        wanted = count + 1 + self.scheme.looks_ahead
        edges = self.edges[first : first + wanted]
        return edges if len(edges) == wanted else np.append(edges, 2 * self.edges[-1] - self.edges[-2])

    def steps(self, state: State, first: int = 0) -> Iterator[State]:
        """The state after each step, from step `first` on. No step waits for a GPU."""
        force_on = self._force_on(state.theta, next(self.samples(first)))
        for (h, z, z_next), data in zip(self.noise(first), self.samples(first), strict=False):
            state = self.scheme.step(state, force_on(state.theta, data), h, z, z_next)
            yield state

    def stepper(self, state: State, first: int) -> Callable[[int], State]:
        """A function that takes so many more steps, from step `first` on, and returns the state."""
        if at_once := steps_at_once(self, state.theta):
            return Descender(self, state.theta, first, at_once)
        steps = self.steps(state, first)
        return lambda count: deque(islice(steps, count), maxlen=1)[0]

    def _force_on(self, theta: Tensor, data: Data) -> Callable[[Tensor, Data], Tensor]:
        """The force for arguments like these, as one graph if that can save time."""

        def of_batch(theta: Tensor, data: Data) -> Tensor:
            return self.force(theta, self.network.drift(theta, data))

        def force(theta: Tensor, data: Data) -> Tensor:
            return self.batches.map(of_batch, theta, data)

        if not self.is_launch_bound(theta):
            return force
        tensors = attrgetter("xi", "zeta", "weight")
        graph = gpu.graphed(lambda theta, *rest: force(theta, Data(*rest)), theta, *tensors(data))
        return lambda theta, data: graph(theta, *tensors(data)).clone()  # a step reuses the force's memory

    def samples(self, step: int) -> Iterator[Data]:
        """Each step's samples, from this one on. Minibatches are picked further ahead the longer this goes on."""
        if (keys := self.minibatch) is None:
            yield from repeat(self.data)
            return
        systems = torch.arange(len(keys), device=keys.device)[:, None]
        weight, count = self.data.weight.new_full(keys.shape[1:], 1 / keys.shape[1]), 1
        while ticks := self.edges[step : step + count].tolist():
            for picks in torch.searchsorted(self._cumulative_weight, uniforms(keys, ticks)):
                yield Data(self.data.xi[systems, picks], self.data.zeta[systems, picks], weight)
            step, count = step + count, min(2 * count, 1 + _PICKS_AT_ONCE // keys.numel())

    @cached_property
    def _cumulative_weight(self) -> Tensor:
        # On a GPU, the order of a running sum can change from call to call. A meta tensor has no values.
        weight = self.data.weight
        cumulative = (weight.cpu() if weight.is_cuda else weight).double().cumsum(0)
        return (cumulative / cumulative[-1]).to(weight.device)

    def check(self, state: State, scale: float, good: State, good_step: int, step: int) -> None:
        """Raise if `state` has diverged. The steps since the last good state are replayed to name the first."""
        bound = GROWTH_LIMIT * max(1.0, scale)

        def sound(theta: Tensor) -> bool:
            least, most = theta.mT.aminmax()  # one pass, in the order of memory
            return -bound <= least.item() and most.item() <= bound

        if sound(state.theta):
            return
        replay = enumerate(islice(self.steps(good, good_step), step - good_step), good_step + 1)
        step = next((index for index, again in replay if not sound(again.theta)), step)
        h = (self.edges[step] - self.edges[step - 1]) * self.tick
        raise Diverged(
            f"training diverged at step {step} (s = {self.edges[step] * self.tick:g}): a parameter is not "
            f"finite or is past {bound:g}. Try a smaller training.step, such as {h / 4:g}."
        )
