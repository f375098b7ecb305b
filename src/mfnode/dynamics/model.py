"""What a problem hands to the algorithm."""

from dataclasses import dataclass

import numpy as np

from mfnode.dynamics.costs import Cost
from mfnode.dynamics.fields import Field
from mfnode.dynamics.prior import Prior
from mfnode.dynamics.randomness import Sampler


@dataclass(frozen=True)
class Quadrature:
    """A data law as weighted nodes."""

    xi: np.ndarray
    zeta: np.ndarray
    weight: np.ndarray
    label_noise: float = 0.0


@dataclass(frozen=True)
class Model:
    field: Field
    cost: Cost
    labels: list[str]  # one for each parameter
    sample: Sampler | None = None  # (rng, count) -> xi, zeta; None where the data are a table
    population: Quadrature | None = None
    prior: Prior | None = None
    assumptions: str = "violated"  # Assumptions 1 and 5: proved, violated or unknown
    proved_lipschitz: tuple[float, float] | None = None  # L of Lemma 20 and L1 of Lemma 26


def plain_labels(params: int) -> list[str]:
    return [f"a[{index}]" for index in range(params)]
