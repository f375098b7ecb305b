"""Wasserstein distances between two clouds [N, p]. Each function returns W_q to the power q."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from mfnode.errors import UserError
from mfnode.measures import MOST_PAIRS

_DIRECTIONS = 256
_MOST_FOR_SCIPY = 256  # points. Up to here, Numba seldom saves the time that it takes to compile


def require_solvable(count: int, other: int) -> None:
    if count * other > MOST_PAIRS:
        raise UserError(
            f"clouds of {count:,} and {other:,} points are past the limit of an exact solve, {MOST_PAIRS:,} pairs. "
            "Use fewer particles, or ask for the sliced estimate with --sliced."
        )


def _partners(cost: np.ndarray) -> np.ndarray:
    if len(cost) <= _MOST_FOR_SCIPY or not np.isfinite(cost.trace()):
        return linear_sum_assignment(cost)[1]
    from mfnode.measures.assignment import partners

    return partners(cost)


def exact(
    a: np.ndarray, b: np.ndarray, a_mass: np.ndarray | None, b_mass: np.ndarray | None, order: int = 2
) -> float:
    """Equal uniform clouds are an assignment problem. Others go to POT's network simplex."""
    a, b, apart = a.astype(float), b.astype(float), 0.0
    if order == 2:  # the means separate out, and centred clouds are matched sooner
        centres = np.average(a, 0, a_mass), np.average(b, 0, b_mass)
        a, b, apart = a - centres[0], b - centres[1], float(np.square(centres[0] - centres[1]).sum())
    if a_mass is None and b_mass is None and len(a) == len(b):
        partners = _partners(cdist(a, b, "sqeuclidean" if order == 2 else "euclidean"))
        return apart + float((np.linalg.norm(a - b[partners], axis=1) ** order).mean())
    from mfnode.measures.simplex import least_cost

    (a, u), (b, v) = _with_mass(a, a_mass), _with_mass(b, b_mass)
    return apart + least_cost(u, v, cdist(a, b, "sqeuclidean" if order == 2 else "euclidean"))


def _with_mass(points: np.ndarray, mass: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    mass = np.ones(len(points)) if mass is None else mass.astype(float)
    return points[mass > 0], mass[mass > 0] / mass.sum()


def sliced(
    a: np.ndarray, b: np.ndarray, a_mass: np.ndarray | None, b_mass: np.ndarray | None, order: int = 2
) -> float:
    """The mean over fixed random directions of the distance between projections. It is at most the exact one."""
    clouds = _with_mass(a, a_mass), _with_mass(b, b_mass)
    total = 0.0
    for direction in np.random.default_rng(0).standard_normal((_DIRECTIONS, a.shape[1])):
        lines = []
        for points, mass in clouds:
            along = points @ direction / np.linalg.norm(direction)
            rank = along.argsort()
            lines.append((along[rank], mass[rank].cumsum()))
        cuts = np.sort(np.concatenate([below for _, below in lines]))
        u, v = (along[below.searchsorted(cuts).clip(max=len(along) - 1)] for along, below in lines)
        total += np.diff(cuts, prepend=0) @ np.abs(u - v) ** order
    return total / _DIRECTIONS
