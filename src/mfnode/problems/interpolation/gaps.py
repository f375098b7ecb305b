"""Paths with gaps, [series, cell, channel] with NaN where nothing is known, as Example 3's data.

In each cell zeta holds these groups, each with one entry for each channel:

    last, age              the latest observation and how long ago it was
    next, wait             the same looking forward; only for offline input
    truth, known           the true value, and 1 where there is one
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

_AGE_UNIT = 4  # cells


def inputs(channels: int, causal: bool) -> int:
    """How many of zeta's entries phi sees."""
    return channels * (2 if causal else 4)


def hide(paths: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """The paths with cells hidden at random. Each channel's first value stays, since X starts from it."""
    first = np.isfinite(paths).cumsum(1) <= 1
    return np.where(first | (rng.random((*paths.shape[:2], 1)) >= share), paths, np.nan)


def hide_runs(path: np.ndarray, share: float, lengths: Sequence[int], rng: np.random.Generator) -> np.ndarray:
    """One path [cell, channel] with about that share hidden, in runs of these lengths. Its first values stay."""
    cells = len(path)
    lengths = np.minimum(lengths, max(1, cells // 4)).tolist()
    starts = np.flatnonzero(rng.random(cells) < 1 - (1 - share) ** (1 / np.mean(lengths)))
    edges = np.bincount(starts, minlength=2 * cells) - np.bincount(
        starts + rng.choice(lengths, len(starts)), minlength=2 * cells
    )
    is_hidden = edges.cumsum()[:cells, None] > 0
    return np.where(is_hidden & (np.isfinite(path).cumsum(0) > 1), np.nan, path)


def _latest(seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The last observation at or before each cell (NaN before the first), and the cells since then."""
    cell = np.arange(seen.shape[1])[:, None]
    at = np.maximum.accumulate(np.where(np.isfinite(seen), cell, 0), axis=1)
    return np.take_along_axis(seen, at, 1), cell - at


def _both_ways(seen: np.ndarray) -> tuple[np.ndarray, ...]:
    last, age = _latest(seen)
    coming, wait = (a[:, ::-1] for a in _latest(seen[:, ::-1]))
    return last, age, np.where(np.isnan(coming), last, coming), np.where(np.isnan(coming), 0, wait)


def encode(
    truth: np.ndarray, seen: np.ndarray, readout: ArrayLike, causal: bool
) -> tuple[np.ndarray, np.ndarray]:
    """xi and zeta. The state starts where its read-out is the first cell's observation, or zero."""
    last, age, coming, wait = _both_ways(seen)
    ahead = [] if causal else [coming, wait / _AGE_UNIT]
    zeta = np.nan_to_num(np.concatenate([last, age / _AGE_UNIT, *ahead, truth, np.isfinite(truth)], -1))
    return np.nan_to_num(seen[:, 0]) @ np.linalg.pinv(np.asarray(readout, float)).T, zeta


def encode_about(
    times: np.ndarray, truth: np.ndarray, seen: np.ndarray, start: np.ndarray, causal: bool
) -> np.ndarray:
    """zeta for one path [cell, channel] at uneven `times`, with every value measured from the fill `start`.

    Only hidden values count as known, since `start` passes through the others.
    """
    last, age, coming, wait = (array[0] for array in _both_ways(seen[None]))
    cell = np.arange(len(times))[:, None]
    since, until = times[cell] - times[cell - age], times[cell + wait] - times[cell]
    ahead = [] if causal else [coming - start, np.log1p(until)]
    hidden = np.isfinite(truth - start) & np.isnan(seen)
    behind = last - start
    if causal:  # where the start is the last value, the last change is what there is to go by
        before = np.take_along_axis(last, np.maximum(cell - age - 1, 0), 0)
        behind = np.where(age == 0, before - last, behind)
    return np.nan_to_num(
        np.concatenate([behind, np.log1p(since), *ahead, (truth - start) * hidden, hidden], -1)
    )


def decode(zeta: np.ndarray, causal: bool) -> tuple[np.ndarray, np.ndarray]:
    """The true and the observed paths that `encode` was given."""
    groups = np.split(zeta, inputs(1, causal) + 2, -1)
    truth = np.where(groups[-1] > 0, groups[-2], np.nan)
    return truth, np.where(groups[1] == 0, truth, np.nan)


def last_value(seen: np.ndarray) -> np.ndarray:
    return _latest(seen)[0]


def linear(seen: np.ndarray) -> np.ndarray:
    """Straight lines between observations, and the last value after the final one."""
    last, age, coming, wait = _both_ways(seen)
    return last + (coming - last) * age / np.maximum(age + wait, 1)
