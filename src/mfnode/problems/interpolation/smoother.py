"""The classical fill of one channel of some series, which the network starts from.

It is a weighted mean of straight lines and kriging. Each series is a pair of increasing times, in typical
steps, and values with NaN where nothing is known.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from mfnode.problems.interpolation import gaps, kriging
from mfnode.problems.interpolation.kriging import Covariance, Likelihood, Observed

Path = tuple[np.ndarray, np.ndarray]
_LEAST = 12  # observations, below which lines are all that can be justified
_CYCLE_PRICE = 6.0  # the log-likelihood that a cycle must add
_KNOTS = 256  # of a stored profile
_LENGTHS = (1, 4, 16)  # of gaps, in rows, for each of which kriging has a weight
_CLEAR_GAIN = 0.5  # the share of the lines' squared error that kriging must remove to be trusted fully
_MOST_TRIED = 2048  # rows in which gaps are made to weigh kriging against lines


def lines(path: Path, causal: bool = False) -> np.ndarray:
    """Straight lines between observations, or the last value if `causal`. The ends hold their nearest value."""
    times, values = path
    seen = np.isfinite(values)
    if not seen.any():
        return values
    if causal:
        return values[seen][np.maximum(seen.cumsum() - 1, 0)]
    return np.interp(times, times[seen], values[seen])


def by_lines(times: np.ndarray, values: np.ndarray, causal: bool) -> np.ndarray:
    """`lines` for each channel of values [rows, channels]."""
    return np.column_stack([lines((times, channel), causal) for channel in values.T])


def _widths(times: np.ndarray, gap: np.ndarray, causal: bool) -> np.ndarray:
    """For each row in a gap, the time between the observations about it. With one side, twice that to it."""
    seen, at = times[~gap], times[gap]
    after = np.searchsorted(seen, at)
    ends = seen[np.maximum(after - 1, 0)], seen[np.minimum(after, len(seen) - 1)]
    return np.where(causal | (ends[0] == ends[1]), 2 * np.abs(at - ends[0]), ends[1] - ends[0])


def _profiles(paths: Sequence[Path]) -> tuple[list[np.ndarray], Path]:
    """At each series' times, the mean of the other series. And the mean of all, at a few times."""
    times = np.unique(np.concatenate([times for times, _ in paths]))
    knots = times[:: 1 + len(times) * len(paths) // 2**23]
    each = np.array([np.interp(knots, path[0], lines(path)) for path in paths])
    count, total = np.isfinite(each[:, 0]).sum(), np.nansum(each, 0)
    others = [(total - np.nan_to_num(own)) / max(1, count - np.isfinite(own[0])) for own in each]
    few = slice(None, None, 1 + len(knots) // _KNOTS)
    profiles = [np.interp(path[0], knots, other) for path, other in zip(paths, others, strict=True)]
    return profiles, (knots[few], total[few] / max(1, count))


@dataclass(frozen=True)
class Smoother:
    causal: bool = False
    shares: Sequence[float] = (
        0.0,
        0.0,
        0.0,
    )  # kriging's weight in gaps of `_LENGTHS`. The rest is the lines'
    shift: float | None = None  # if given, it is log(value + shift) that is kriged
    scale: float = 1.0
    covariance: Covariance = Covariance()  # noqa: RUF009 (it is frozen)
    profile: Sequence[Sequence[float]] | None = (
        None  # the times and mean of the series, if there were several
    )

    def plain(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def parse(cls, plain: dict[str, Any]) -> "Smoother":
        return replace(cls(**plain), covariance=Covariance(**plain["covariance"]))

    def _warped(self, paths: Sequence[Path]) -> list[Path]:
        return [(t, (v if self.shift is None else np.log(v + self.shift)) / self.scale) for t, v in paths]

    def _observed(self, paths: Sequence[Path]) -> list[Observed]:
        """Every row of each series as kriging sees it."""
        warped = self._warped(paths)
        if self.profile is None:
            profiles = [np.zeros(len(times)) for times, _ in paths]
        elif len(paths) > 2:
            profiles = _profiles(warped)[0]
        else:
            profiles = [np.interp(times, self.profile[0], self.profile[1]) for times, _ in paths]
        return [Observed(t, v - m, m) for (t, v), m in zip(warped, profiles, strict=True)]

    def filled(self, paths: Sequence[Path]) -> list[np.ndarray]:
        """Each series with its observations as they are and its gaps filled."""
        fills = [lines(path, self.causal) for path in paths]
        if not any(self.shares):
            return fills
        if self.shift is not None and any((values <= -self.shift).any() for _, values in paths):
            return replace(self, shift=None, profile=None).filled(paths)
        for fill, rows in zip(fills, self._observed(paths), strict=True):
            gap = np.isnan(rows.values)
            if gap.all() or not gap.any():
                continue
            mean = kriging.filled(self.covariance, rows.at(~gap), rows.at(gap), self.causal)
            mean = (mean + rows.profile[gap]) * self.scale
            mean = mean if self.shift is None else np.exp(mean) - self.shift
            if fill.min() >= 0 and not self.causal:
                mean = np.maximum(mean, 0)
            share = np.interp(np.log(_widths(rows.times, gap, self.causal)), np.log1p(_LENGTHS), self.shares)
            fill[gap] += share * (mean - fill[gap])
        return fills


def _likelihood(start: Smoother, paths: Sequence[Path]) -> tuple[Smoother, list[Observed], Likelihood, float]:
    """The smoother with its scale and profile, what it sees, and what its units add to minus the log-likelihood."""
    scale = float(np.nanstd(np.concatenate([values for _, values in start._warped(paths)])))
    start = replace(start, scale=scale)
    if len(paths) > 2 and not start.causal:
        start = replace(start, profile=[each.tolist() for each in _profiles(start._warped(paths))[1]])
    seen = [rows.at(np.isfinite(rows.values)) for rows in start._observed(paths)]
    blocks = kriging.blocks_of(seen)
    warped = np.concatenate([(block.values + block.profile)[1:] for block in blocks]) * scale
    units = len(warped) * np.log(scale) + (0 if start.shift is None else warped.sum())
    return start, seen, Likelihood(blocks), float(units)


def _likeliest(paths: Sequence[Path], causal: bool) -> Smoother:
    """Choose a cycle or none, and then logarithms or none, by likelihood."""
    smoother, seen, likelihood, units = _likelihood(Smoother(causal), paths)
    tried = [likelihood.climbed(Covariance(), 25)]
    for period in kriging.likely_periods(max(seen, key=lambda rows: len(rows.times))):
        cost, covariance = likelihood.climbed(Covariance(period=period), 15)
        tried.append((cost + _CYCLE_PRICE, covariance))
    cost, covariance = likelihood.climbed(min(tried, key=lambda pair: pair[0])[1], 25)
    values = np.concatenate([values[np.isfinite(values)] for _, values in paths])
    if values.min() >= 0 and values.max() > 1.5 * values.min():
        shift = 0.0 if values.min() > values.mean() / 50 else float(values.mean() / 10)
        in_logs, _, likelihood, log_units = _likelihood(Smoother(causal, shift=shift), paths)
        log_cost, log_covariance = likelihood.climbed(covariance, 25)
        if log_cost + log_units < cost + units:
            return replace(in_logs, covariance=log_covariance)
    return replace(smoother, covariance=covariance)


def _share(smoother: Smoother, paths: Sequence[Path], length: int) -> float:
    """The weight of kriging that best fills gaps which are made for the purpose, less if its gain is small.

    A small gain on average can be a loss in the few gaps that a series really has.
    """
    rng, misses, moves = np.random.default_rng(0), [], []
    paths = [(times[:_MOST_TRIED], values[:_MOST_TRIED]) for times, values in paths[:64]]
    for _ in range(int(np.clip(_MOST_TRIED // sum(len(times) for times, _ in paths), 1, 8))):
        seen = [(t, gaps.hide_runs(v[:, None], 0.15, [length], rng)[:, 0]) for t, v in paths]
        kriged = replace(smoother, shares=(1.0, 1.0, 1.0)).filled(seen)
        for (_, truth), path, fill in zip(paths, seen, kriged, strict=True):
            straight = lines(path, smoother.causal)
            misses.append(truth - straight)
            moves.append(np.where(np.isnan(truth), np.nan, fill - straight))
    miss, move = np.concatenate(misses), np.concatenate(moves)
    if not np.nansum(miss * move) > 0:
        return 0.0
    best = min(1.0, np.nansum(miss * move) / np.nansum(move**2))
    gain = 1 - np.nansum((miss - best * move) ** 2) / np.nansum(miss**2)
    return float(best * min(1.0, gain / _CLEAR_GAIN))


def fitted(paths: Sequence[Path], causal: bool) -> Smoother:
    """The smoother for series like these."""
    paths = [path for path in paths if np.isfinite(path[1]).sum() > 1]
    values = np.concatenate([[], *(values[np.isfinite(values)] for _, values in paths)])
    if len(values) < _LEAST or np.ptp(values) <= 1e-12 * np.abs(values).max():
        return Smoother(causal)
    smoother = _likeliest(paths, causal)
    return replace(smoother, shares=[_share(smoother, paths, length) for length in _LENGTHS])
