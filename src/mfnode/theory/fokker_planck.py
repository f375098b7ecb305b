"""The law of (15) on a grid, and both sides of Theorem 3's identity (13) along it."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mfnode.theory.gibbs import Support, on_faces

_MOST_STEPS = 20_000
_AT_REST = 1e-4  # the share of its first speed at which the flow is left where it is


class OffGrid(Exception):
    """A grid cannot follow this flow. The text says why."""


class Moment(NamedTuple):
    s: float
    cost: float
    objective: float  # J^sigma
    descent: float  # -dJ^sigma/ds, from differences of J^sigma in s
    dissipation: float  # the right side of (13), from the adjoint's grad_a h
    dissipated: float  # its integral from 0
    on_faces: float  # the mass that has reached the end of the grid


def flow(support: Support, lines: list[Tensor], times: Sequence[float]) -> Iterator[Moment]:
    """Start at the prior. Mass hops between neighbours at rates in detailed balance with the Gibbs measure of h."""
    layers, shape = support.points.shape[1], [len(line) for line in lines]
    widths = [float(line[1] - line[0]) for line in lines]
    half = support.sigma**2 / 2

    def cube(flat: Tensor) -> Tensor:
        return flat.reshape(layers, *shape)

    def change(log_weight: Tensor) -> tuple[Tensor, float]:
        """d weight / ds, and the longest step that keeps every weight positive."""
        gibbs, mass = cube(support.response(support.hamiltonian(log_weight))), cube(log_weight.exp())
        leaving, arriving = torch.zeros_like(mass), torch.zeros_like(mass)
        for axis, width in enumerate(widths, 1):
            size, uphill = shape[axis - 1] - 1, (gibbs.diff(dim=axis) / 2).exp()
            for here, there, rate in ((0, 1, uphill), (1, 0, 1 / uphill)):
                leaving.narrow(axis, here, size).add_(rate, alpha=half / width**2)
                arriving.narrow(axis, there, size).addcmul_(
                    rate, mass.narrow(axis, here, size), value=half / width**2
                )
        longest = 1 / float(leaving.max())
        if not longest * _MOST_STEPS > times[-1]:
            raise OffGrid("The flow is too steep for a grid. Raise training.sigma, or lower training.time.")
        return (arriving - leaving * mass).view_as(log_weight), longest

    def dissipation(log_weight: Tensor) -> float:
        score = torch.gradient(
            cube(log_weight - support.log_prior), spacing=widths, dim=list(range(1, len(shape) + 1))
        )
        velocity = support.hamiltonian(log_weight).gradient(support.points) + half * torch.stack(
            score, -1
        ).view(support.points.shape)
        return support.integral(log_weight.exp() * velocity.square().sum(-1))

    log_weight = support.log_prior.expand(1, layers, -1).contiguous()
    s, dissipated, rate = 0.0, 0.0, dissipation(log_weight)
    at_rest = _AT_REST * float(change(log_weight)[0].abs().sum())
    for time in times:
        slope, longest = change(log_weight)
        begin = s
        while s < time - 1e-12 and slope.abs().sum() > at_rest:
            ds = (time - s) / math.ceil((time - s) / min(0.9 * longest, (time - begin) / 8) - 1e-9)
            log_weight, s = (log_weight.exp() + ds * slope).log(), s + ds
            slope, longest = change(log_weight)
        s, before, rate = time, rate, dissipation(log_weight)
        dissipated += (s - begin) * (
            (before - rate) / math.log(before / rate) if before != rate else rate
        )  # exact for an exponential
        ahead, behind = (
            support.objective((log_weight.exp() + side * longest * 0.2 * slope).clamp(min=1e-300).log())
            for side in (1, -1)
        )
        descent = (behind - ahead) / (0.4 * longest)
        costs = support.cost(log_weight), support.objective(log_weight)
        yield Moment(time, *costs, descent, rate, dissipated, on_faces(log_weight, shape[0], len(shape)))
