"""Exact transport between any two sets of masses, by POT's network simplex."""

import numpy as np
import ot

from mfnode.errors import UserError


def least_cost(u: np.ndarray, v: np.ndarray, cost: np.ndarray) -> float:
    """Of moving the masses u [N] onto v [M]. It overwrites `cost` [N, M]."""
    scale = cost.max() or 1.0  # the simplex's tolerances are absolute
    cost /= scale
    value, log = ot.emd2(u, v, cost, numItermax=2**31 - 1, log=True)
    if log["warning"]:
        raise UserError(
            f"the transport solver did not converge ({log['warning']}). Use fewer particles, or --sliced."
        )
    return float(scale * value)
