"""Kriging in time: the mean of a Gaussian process whose covariance has the greatest likelihood.

The covariance sums noise, a rough part, a smooth part and perhaps a cycle. With the rough part alone and a long
memory, the fill is straight lines. Times are in typical steps, and values have a spread of about 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

_NEAR = 128  # observations in a stretch, and on each side of it
_FAR, _REACH = 96, 1500  # so many more, scattered over so many on each side, show a slow cycle
_LEVEL = 100.0  # the variance of a series' unknown level
# The logarithm of each parameter: where the search starts, and its bounds
_SEARCH = {
    "noise": (-4, -16, 2),
    "rough": (-1.5, -16, 8),
    "rough_time": (3, -1, 14),
    "smooth": (-1, -16, 10),
    "smooth_time": (2.5, 0.3, 14),
    "shared": (-3, -10, 2),
    "cycle": (-1.5, -16, 3),
    "cycle_life": (2.5, -1, 9),  # in periods
    "overtones": (-0.5, -5, 2.5),
    "detuning": (0, -8, 8),
}


class Observed(NamedTuple):
    times: np.ndarray
    values: np.ndarray  # less `profile`
    profile: np.ndarray  # what other series do at these times, which this one follows by an unknown factor

    def at(self, index: np.ndarray) -> "Observed":
        return Observed(*(array[index] for array in self))

    def around(self, stretch: int) -> "Observed":
        """The observations in and near a stretch of `_NEAR`, and a scatter of those further off."""
        count, first = len(self.times), stretch * _NEAR
        if count <= 3 * _NEAR:
            return self
        scatter = (
            np.arange(_FAR) * 0.6180339887 % 1
        )  # by the golden ratio, so as to fall in step with no cycle
        low, high = max(0, first - _REACH), min(count, first + _REACH)
        near = np.arange(max(0, first - _NEAR), min(count, first + 2 * _NEAR))
        return self.at(np.union1d(near, (low + scatter * (high - low)).astype(int)))


@dataclass(frozen=True)
class Covariance:
    logs: tuple[float, ...] = tuple(start for start, _, _ in _SEARCH.values())
    period: float | None = None

    def __getitem__(self, name: str) -> float:
        return float(np.exp(self.logs[list(_SEARCH).index(name)]))

    @property
    def tuned_period(self) -> float | None:
        return self.period and self.period * self["detuning"] ** 0.01

    def at(self, lag: np.ndarray) -> np.ndarray:
        far = lag / self["smooth_time"]
        total = self["rough"] * np.exp(-lag / self["rough_time"]) + self["smooth"] * (1 + far) * np.exp(-far)
        if period := self.tuned_period:
            ratio, wave = 1 / (1 + 1 / self["overtones"]), np.cos(2 * np.pi * lag / period)
            harmonics = (
                (1 - ratio) * (wave - ratio) / (1 - 2 * ratio * wave + ratio**2)
            )  # sum of ratio^k cos(k .)
            total += self["cycle"] * harmonics * np.exp(-lag / (period * self["cycle_life"]))
        return total + self["noise"] * (lag == 0)

    def between(self, one: Observed, other: Observed) -> np.ndarray:
        lag = np.abs(one.times[:, None] - other.times)
        if lag.max(initial=0) < lag.size and np.array_equal(steps := lag.astype(int), lag):
            in_time = self.at(np.arange(steps.max() + 1.0))[steps]  # on an even grid, few lags differ
        else:
            in_time = self.at(lag)
        return in_time + self["shared"] * np.outer(one.profile, other.profile) + _LEVEL


def filled(covariance: Covariance, seen: Observed, wanted: Observed, causal: bool) -> np.ndarray:
    """The mean at the `wanted` times, given the observations about them, or only the earlier ones if `causal`."""
    from scipy.linalg import solve_triangular

    mean = np.empty(len(wanted.times))
    stretches = np.searchsorted(seen.times, wanted.times) // _NEAR * (len(seen.times) > 3 * _NEAR)
    for stretch in np.unique(stretches):
        near = seen.around(stretch)
        root = _root(covariance.between(near, near))
        surprises = solve_triangular(root, near.values - near.values[0], lower=True)
        here = np.flatnonzero(stretches == stretch)
        for part in np.array_split(here, 1 + len(here) // 4096):
            weights = solve_triangular(root, covariance.between(near, wanted.at(part)), lower=True)
            if causal:  # a surprise depends only on the observations up to its own
                weights *= near.times[:, None] < wanted.times[part]
            mean[part] = near.values[0] + surprises @ weights
    return mean


def _root(matrix: np.ndarray) -> np.ndarray:
    return np.linalg.cholesky(matrix + 1e-12 * matrix[0, 0] * np.eye(len(matrix)))


class Likelihood:
    """Of a few blocks of observations, which are taken as independent."""

    def __init__(self, blocks: Sequence[Observed]) -> None:
        self.blocks = blocks
        lags = [np.abs(block.times[:, None] - block.times).ravel() for block in blocks]
        self.lags, which = np.unique(np.concatenate(lags), return_inverse=True)
        self.which = np.split(which, np.cumsum([len(each) for each in lags])[:-1])

    def _cost(self, covariance: Covariance) -> tuple[float, np.ndarray]:
        """Minus the log-likelihood, and its gradient in `logs`."""
        from scipy.linalg.lapack import dtrtri

        at_lags, cost, to_shared = covariance.at(self.lags), 0.0, 0.0
        to_lags = np.zeros(len(self.lags))
        for (_, values, profile), which in zip(self.blocks, self.which, strict=True):
            shared = covariance["shared"] * np.outer(profile, profile)
            root = _root(at_lags[which].reshape(shared.shape) + shared + _LEVEL)
            whitening = dtrtri(root, lower=True)[0]
            surprises = whitening @ (values - values[0])
            cost += surprises @ surprises / 2 + np.log(root.diagonal()).sum()
            weights = surprises @ whitening
            to_matrix = (whitening.T @ whitening - np.outer(weights, weights)) / 2
            to_lags += np.bincount(which, to_matrix.ravel(), len(self.lags))
            to_shared += (to_matrix * shared).sum()
        nudged = (
            replace(covariance, logs=tuple(logs)) for logs in covariance.logs + 1e-6 * np.eye(len(_SEARCH))
        )
        gradient = np.array([(each.at(self.lags) - at_lags) @ to_lags / 1e-6 for each in nudged])
        gradient[list(_SEARCH).index("shared")] = to_shared
        # A weak prior about the start keeps a short series from extremes.
        apart = np.subtract(covariance.logs, Covariance().logs) / 4
        return float(cost + apart @ apart / 2), gradient + apart / 4

    def climbed(self, start: Covariance, steps: int) -> tuple[float, Covariance]:
        """Minus the log-likelihood after so many steps up from `start`, and the covariance there."""
        from scipy.optimize import minimize

        count = sum(len(block.times) for block in self.blocks)

        def cost(logs: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self._cost(replace(start, logs=tuple(logs)))
            return 10 * value / count, 10 * gradient / count  # scaled, so that the first step is of size 1

        bounds = [limits for _, *limits in _SEARCH.values()]
        found = minimize(cost, start.logs, jac=True, bounds=bounds, options={"maxfun": steps, "ftol": 1e-5})
        return found.fun * count / 10, replace(start, logs=tuple(found.x.tolist()))


def blocks_of(series: Sequence[Observed]) -> list[Observed]:
    """Blocks spread over the series, with about as many observations in all as settle a covariance."""
    places = [(each, stretch) for each in series for stretch in range(1, max(2, len(each.times) // _NEAR), 3)]
    typical = min(3 * _NEAR, sum(len(each.times) for each in series) / len(series))
    count = min(len(places), 48, max(2, int(6 * _NEAR / typical)))
    chosen = ((np.arange(count) + 0.5) * len(places) / count).astype(int)
    return [each.around(stretch) for each, stretch in (places[at] for at in chosen)]


def likely_periods(seen: Observed) -> list[float]:
    """The periodogram's main peaks, and the lag at which the series' changes best repeat."""
    grid = seen.times[0] + np.arange(min(2**15, int(seen.times[-1] - seen.times[0]) + 1))
    if len(grid) < 16:
        return []
    even = np.interp(grid, seen.times, seen.values)
    even -= np.polynomial.Polynomial.fit(grid, even, 2)(grid)
    size = 16 * len(grid)
    power, frequency = (
        np.abs(np.fft.rfft(even * np.hanning(len(grid)) ** 0.5, size)) ** 2,
        np.fft.rfftfreq(size),
    )
    is_peak = (power >= np.roll(power, 1)) & (power >= np.roll(power, -1)) & (frequency > 2.5 / len(grid))
    periods = [
        1 / frequency[np.argmax(is_peak * power * frequency**tilt + 1e-300 * frequency)]
        for tilt in (0.5, 1, 2)
    ]
    repeats = np.fft.irfft(np.abs(np.fft.rfft(np.diff(even), 2 * len(grid))) ** 2)[: len(grid) // 3]
    periods.append(3.0 + np.argmax(repeats[3:]))
    distinct: list[float] = []
    for period in reversed(periods):
        if all(abs(period / other - 1) > 0.02 for other in distinct):
            distinct.append(float(period))
    return distinct
