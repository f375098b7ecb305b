"""Hand many steps at a time to a backend's loop, which gives them the same bits as `Langevin.steps` does."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from mfnode.dynamics import gpu
from mfnode.dynamics.backend import Descent
from mfnode.dynamics.prior import Gaussian
from mfnode.dynamics.schemes import EulerMaruyama, LeimkuhlerMatthews, State

if TYPE_CHECKING:
    from mfnode.dynamics.langevin import Langevin

_BEFORE_A_GRAPH = 32  # steps on a GPU. Capturing a graph would not repay a shorter run
_IN_A_GRAPH = (16, 4, 1)  # steps that share one launch, and the copies in and out


def steps_at_once(langevin: Langevin, theta: Tensor) -> int:
    """How many steps its backend can take without Python. They must have the form of a `Descent`, or it is 0."""
    is_first_order = type(langevin.scheme) in (EulerMaruyama, LeimkuhlerMatthews)
    if not is_first_order or type(langevin.prior) is not Gaussian or langevin.minibatch is not None:
        return 0
    if not (loop := langevin.network.loop(theta, langevin.data)):
        return 0
    return min(loop.steps_at_once(langevin.network, theta, langevin.data), langevin.brownian.ticks_at_once())


class Descender:
    """Called with a count, it takes so many more steps and returns the state."""

    def __init__(self, langevin: Langevin, theta: Tensor, first: int, at_once: int) -> None:
        prior, loop = langevin.prior, langevin.network.loop(theta, langevin.data)
        assert loop and isinstance(prior, Gaussian)
        self.langevin, self.loop, self.theta = langevin, loop, theta
        self.first, self.step, self.at_once = first, first, at_once
        rate = prior.kappa * (langevin.scheme.sigma**2 / 2)
        self.prior = torch.stack([prior.mean, rate, torch.full_like(rate, langevin.drift_scale)])
        self.lengths = self.kicks = theta.new_empty(0)  # of the next steps
        self._gains_from_graphs = langevin.is_launch_bound(theta)
        self._graphs: dict[int, Callable[..., Tensor]] = {}  # by their number of steps

    def __call__(self, count: int) -> State:
        langevin = self.langevin
        last = min(self.step + count, len(langevin.edges) - 1)
        while self.step < last:
            if not len(self.lengths):
                # Noise is drawn further ahead the longer this goes on, so that single steps are cheap too.
                self._draw(min(self.at_once, max(last - self.step, self.step - self.first)))
            now, descend = self._next_call(min(last - self.step, len(self.lengths)))
            self.theta = descend(self.theta, self.lengths[:now], self.kicks[:now])
            self.step, self.lengths, self.kicks = self.step + now, self.lengths[now:], self.kicks[now:]
        return State(self.theta)

    def _next_call(self, most: int) -> tuple[int, Callable[[Tensor, Tensor, Tensor], Tensor]]:
        """How many steps to take now, and by which function."""
        if not self._gains_from_graphs:
            return most, self._descend
        if self.step - self.first < _BEFORE_A_GRAPH:
            return 1, self._descend
        return next(count for count in _IN_A_GRAPH if count <= most), self._by_graph

    def _descend(self, theta: Tensor, lengths: Tensor, kicks: Tensor) -> Tensor:
        descent = Descent(self.prior, lengths, kicks, self.langevin.batches)
        return self.loop.descend(self.langevin.network, theta, self.langevin.data, descent)

    def _by_graph(self, theta: Tensor, lengths: Tensor, kicks: Tensor) -> Tensor:
        if len(lengths) not in self._graphs:
            self._graphs[len(lengths)] = gpu.graphed(self._descend, theta, lengths, kicks)
        return self._graphs[len(lengths)](theta, lengths, kicks).clone()

    def _draw(self, count: int) -> None:
        langevin, theta, scheme = self.langevin, self.theta, self.langevin.scheme
        lengths = np.diff(langevin.edges[self.step : self.step + count + 1]) * langevin.tick
        self.lengths = torch.from_numpy(lengths).to(theta)
        if scheme.sigma == 0:
            self.kicks = theta.new_zeros(len(lengths), len(theta), 1, *theta.mT.shape[2:]).mT
            return
        z = langevin.brownian.stacked(langevin.noise_edges(self.step, len(lengths)), langevin.odd_numbers)
        if scheme.looks_ahead:
            z = (z[:-1] + z[1:]) / 2
        sizes = torch.from_numpy(scheme.sigma * np.sqrt(lengths)).to(theta)
        self.kicks = z.mul_(sizes.view(-1, 1, 1, 1, 1))
