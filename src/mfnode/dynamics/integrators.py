"""One layer of (5) by an explicit Runge-Kutta rule, and its exact adjoint.

They need only sums and multiples of a state, so it may be a tensor, or the source of a kernel that computes one.
"""

from collections.abc import Callable
from typing import Any, Protocol, Self

# Stages (c, b): evaluate at t + c dt, from X + c dt times the previous slope, and weigh the slope by b.
Stages = tuple[tuple[float, float], ...]
INTEGRATORS: dict[str, Stages] = {
    "euler": ((0.0, 1.0),),
    "heun": ((0.0, 1 / 2), (1.0, 1 / 2)),
    "rk4": ((0.0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6)),
}


class _Vector(Protocol):
    def add(self, other: Any, *, alpha: float = 1) -> Self: ...

    def mul(self, other: float) -> Self: ...


def layer[Vector: _Vector](
    stages: Stages, dt: float, x: Vector, slope_at: Callable[[int, Vector], Vector]
) -> Vector:
    """X at the layer's end. `slope_at(stage, point)` is the mean of phi there."""
    slope = end = x
    for stage, (c, b) in enumerate(stages):
        slope = slope_at(stage, x.add(slope, alpha=c * dt) if c else x)
        end = end.add(slope, alpha=b * dt)
    return end


def layer_adjoint[Vector: _Vector](
    stages: Stages, dt: float, after: Vector, to_x_at: Callable[[int, Vector], Vector]
) -> Vector:
    """P at the layer's start, by undoing the stages in reverse. `to_x_at(stage, p)` is grad_x of p . Phi there."""
    before, from_next = after, None
    for stage, (c, b) in reversed(list(enumerate(stages))):
        p = after if b == 1 else after.mul(b)
        to_x = to_x_at(stage, p if from_next is None else p.add(from_next))
        before = before.add(to_x, alpha=dt)
        from_next = to_x.mul(c * dt) if c else None
    return before
