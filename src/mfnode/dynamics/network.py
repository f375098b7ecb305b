"""The forward sweep (5) and its exact discrete adjoint (11), which gives the drift (12).

A control is particles theta [B, n, N2, p] with optional weights [B, n, N2], constant within each layer.
"""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from mfnode.dynamics.backend import Backend, Loop
from mfnode.dynamics.costs import Cost
from mfnode.dynamics.fields import Field, Pullback, constant
from mfnode.dynamics.gpu import Halving
from mfnode.dynamics.integrators import INTEGRATORS, Stages, layer, layer_adjoint
from mfnode.dynamics.measure import Data

# Numbers in one evaluation of the field, which suits the cache, and in all those that autograd keeps.
_AT_ONCE = {"cpu": (2**20, 2**25), "gpu": (2**27, 2**28)}

Slices = Iterator[tuple[slice, slice]]  # of systems and of samples


class Stage(NamedTuple):
    """One evaluation of the field, with what the adjoint pairs it with."""

    layer: int
    t: Tensor
    x: Tensor
    zeta: Tensor
    p: Tensor
    w: Tensor


class Passes(NamedTuple):
    """What the forward and the backward sweep find."""

    x: Tensor  # [B, n + 1, N1, d]
    adjoint: Tensor  # P times the sample's weight
    drift: Tensor  # grad_a h = (N2 / dt) dJ/dtheta, [B, n, N2, p]
    stages: list[Stage]


@dataclass(frozen=True)
class Network:
    field: Field
    state_cost: Cost
    horizon: float = 1.0
    integrator: str = "euler"
    halving: Halving = dataclasses.field(default_factory=lambda: Halving("samples"), compare=False)

    @property
    def stages(self) -> Stages:
        return INTEGRATORS[self.integrator]

    def depths(self, theta: Tensor) -> Tensor:
        """The t of each layer's stages: [n, stages]."""
        dt = self.horizon / theta.shape[1]
        depths = tuple(tuple((k + c) * dt for c, _ in self.stages) for k in range(theta.shape[1]))
        return constant(depths, theta.dtype, theta.device)

    def forward(
        self, theta: Tensor, data: Data, weight: Tensor | None = None, tape: list | None = None
    ) -> tuple[Tensor, Tensor | float]:
        """X at the nodes, and each sample's running cost. A `tape` is given what the adjoint needs."""
        if tape is None and (loop := self.loop(theta, data)):
            return loop.forward(self, theta, data, weight)
        layers, times = theta.shape[1], self.depths(theta)
        dt = self.horizon / layers
        nodes = [data.xi]
        running: Tensor | float = 0.0

        def slope_at(k: int, stage: int, point: Tensor) -> Tensor:
            nonlocal running
            t, mass, zeta = times[k, stage], None if weight is None else weight[:, k], data.zeta_at(k, layers)
            (slope, f), pullback = self.field.linearise(t, point, theta[:, k], mass, zeta)
            if f is not None:
                _, b = self.stages[stage]
                running = running + f * (b * dt)
            if tape is not None:
                tape.append((t, point, zeta, pullback))
            return slope

        for k in range(layers):
            nodes.append(layer(self.stages, dt, nodes[k], partial(slope_at, k)))
        return torch.stack([x.mT for x in nodes], 1).mT, running

    def solve(
        self, theta: Tensor, data: Data, weight: Tensor | None = None, source: Tensor | None = None
    ) -> Passes:
        """Both sweeps. A `source` stands in for the state cost's gradient at the nodes."""
        tape: list[tuple[Tensor, Tensor, Tensor, Pullback]] = []
        x, _ = self.forward(theta, data, weight, tape)
        adjoint = self.state_cost.gradient(x, data.zeta, data.weight) if source is None else source.clone()
        drift, stages = torch.zeros_like(theta), []
        dt = self.horizon / theta.shape[1]

        def to_x_at(k: int, stage: int, p: Tensor) -> Tensor:
            (t, point, zeta, pullback), (_, b) = tape.pop(), self.stages[stage]
            w = data.weight if b == 1 else data.weight * b
            to_x, to_a = pullback(p, w)
            drift[:, k].add_(to_a)
            stages.append(Stage(k, t, point, zeta, p, w))
            return to_x

        for k in reversed(range(theta.shape[1])):
            adjoint[:, k].add_(layer_adjoint(self.stages, dt, adjoint[:, k + 1], partial(to_x_at, k)))
        return Passes(x, adjoint, drift, stages)

    def drift(self, theta: Tensor, data: Data) -> Tensor:
        """grad_a h of (12) at every particle, in bounded memory."""
        loop = self.loop(theta, data)

        def whole(theta: Tensor, data: Data) -> Tensor:
            return loop.drift(self, theta, data) if loop else self.solve(theta, data).drift

        def summed(slices: Slices) -> Tensor:
            parts = list(slices)
            if len(parts) == 1:
                return whole(theta, data)
            drift = torch.zeros_like(theta)
            for systems, samples in parts:
                drift[systems] += whole(theta[systems], data.part(systems, samples))
            return drift

        return whole(theta, data) if loop and loop.bounds_its_memory else self._in_slices(summed, theta, data)

    def pullback(self, theta: Tensor, data: Data, cotangent: Tensor) -> tuple[Tensor, Tensor]:
        """The gradients in xi and in theta of the sum of `cotangent` times X, both [B, n + 1, N1, d].

        No cost enters, and nor do the samples' weights.
        """
        data = replace(data, weight=torch.zeros_like(data.weight))  # that of the running cost
        loop = self.loop(theta, data)

        def whole(theta: Tensor, data: Data, source: Tensor) -> tuple[Tensor, Tensor]:
            if loop:
                return loop.backward(self, theta, data, source)
            passes = self.solve(theta, data, source=source)
            return passes.adjoint[:, 0], passes.drift

        def summed(slices: Slices) -> tuple[Tensor, Tensor]:
            to_xi, drift = torch.zeros_like(data.xi), torch.zeros_like(theta)
            for systems, samples in slices:
                source = cotangent[systems, :, samples]
                to_xi[systems, samples], part = whole(theta[systems], data.part(systems, samples), source)
                drift[systems] += part
            return to_xi, drift

        if loop and loop.bounds_its_memory:
            to_xi, drift = whole(theta, data, cotangent)
        else:
            to_xi, drift = self._in_slices(summed, theta, data)
        _, layers, particles, _ = theta.shape
        return to_xi, drift * (self.horizon / layers / particles)

    def cost(self, theta: Tensor, data: Data, weight: Tensor | None = None) -> Tensor:
        """J of (8) without the entropy: [B], in float64."""

        def summed(slices: Slices) -> Tensor:
            total = theta.new_full(theta.shape[:1], data.label_noise, dtype=torch.float64)
            for systems, samples in slices:
                part = data.part(systems, samples)
                x, running = self.forward(theta[systems], part, None if weight is None else weight[systems])
                costs = (self.state_cost.value(x, part.zeta) + running).double() * part.weight
                # Each adds in one order on its device, whatever the threads.
                total[systems] += costs.cumsum(1)[:, -1] if costs.is_cpu else costs.sum(1)
            return total

        return self._in_slices(summed, theta, data)

    def backend(self, theta: Tensor, data: Data) -> Backend | None:
        return self.field.backend(data.xi, theta, data.zeta)

    def loop(self, theta: Tensor, data: Data) -> Loop | None:
        backend = self.backend(theta, data)
        return backend.loop(self.stages, theta.shape[2]) if backend else None

    def is_compiled(self, theta: Tensor, data: Data) -> bool:
        """Whether arguments like these go to kernels that round a system alike, whatever its neighbours."""
        backend = self.backend(theta, data)
        return backend is not None and backend.is_batch_invariant

    def footprint(self, theta: Tensor, data: Data) -> int:
        """How many numbers one evaluation of the field holds for each sample."""
        return (self.backend(theta, data) or self.field).footprint(data.xi, theta.shape[2])

    def _in_slices[Result](self, work: Callable[[Slices], Result], theta: Tensor, data: Data) -> Result:
        """`work` on slices of systems and samples that fit in memory."""
        systems, samples, d = data.xi.shape
        each, kept = _AT_ONCE["cpu" if theta.is_cpu else "gpu"]
        room = min(each, kept // (theta.shape[1] * len(self.stages)))
        fitting = max(1, room // max(self.footprint(theta, data), d))

        def slices(size: int) -> Slices:
            together = max(1, size // samples)
            for b in range(0, systems, together):
                for s in range(0, samples, size):
                    yield slice(b, b + together), slice(s, s + size)

        return self.halving.run(lambda size: work(slices(size)), max(1, min(fitting, systems * samples)))
