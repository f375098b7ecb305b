"""Estimates with intervals, from independent replicates. The first axis is always the replicate."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

USUAL = 0.025  # in each tail of a 95% interval
STRICT = 3.2e-5  # in each tail beyond four standard deviations of a normal law


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float = 0.0  # standard error; 0 for what is computed without sampling
    replicates: int = 0  # 0 where the error is known and not estimated
    is_skewed: bool = False  # as a mean of squares is. Its interval is then symmetric in the logarithm

    @property
    def interval(self) -> tuple[float, float]:
        """Student's 95% interval."""
        return self.within(USUAL)

    def within(self, tail: float) -> tuple[float, float]:
        """The interval that leaves this probability on each side."""
        half = student(self.replicates, tail) * self.error if self.error else 0.0
        if self.is_skewed and self.value > 0:
            factor = math.exp(min(half / self.value, 700))
            return self.value / factor, self.value * factor
        return self.value - half, self.value + half


def student(replicates: int, tail: float = USUAL) -> float:
    from scipy.special import ndtri, stdtrit

    return float(stdtrit(replicates - 1, 1 - tail) if replicates else ndtri(1 - tail))


def jackknife(statistic: Callable[[np.ndarray], np.ndarray], samples: ArrayLike) -> Estimate:
    """`statistic` of the mean over replicates. It must broadcast over a leading axis.

    Whole replicates are left out in turn, so levels that share randomness keep their correlation.
    """
    values = np.asarray(samples, float)
    count, mean = len(values), values.mean(0)
    with np.errstate(divide="ignore", invalid="ignore"):
        left_out = statistic((count * mean - values) / (count - 1))
        return Estimate(float(statistic(mean)), float(np.sqrt((count - 1) * left_out.var())), count)


def mean(samples: ArrayLike) -> Estimate:
    return jackknife(lambda value: value, samples)


def mean_of_squares(squares: ArrayLike) -> Estimate:
    """The mean of values that are squares, such as errors. Few replicates tend to underestimate it."""
    return replace(mean(squares), is_skewed=True)


def ratio(above: ArrayLike, below: ArrayLike) -> Estimate:
    """The ratio of two means over the same replicates."""
    return jackknife(lambda means: means[..., 0] / means[..., 1], np.stack([above, below], -1))


def log_gradient(x: ArrayLike, errors: ArrayLike) -> Estimate:
    """The least-squares gradient against x of the log of the mean of errors [replicate, level]."""
    centred = np.asarray(x, float) - np.mean(np.asarray(x, float))
    return jackknife(lambda error: np.log(error) @ centred / (centred @ centred), errors)
