"""Series as Example 3's data: windows with a row for each layer, in which some observations are hidden.

Every value is measured from a classical fill, so a network that is at rest gives that fill.
"""

import math
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, cast

import numpy as np

from mfnode.errors import UserError
from mfnode.problems.interpolation import gaps, smoother
from mfnode.problems.interpolation.keys import Keys
from mfnode.problems.interpolation.smoother import Path, Smoother
from mfnode.spec.run import Spec
from mfnode.tabular.reading.series import Paths
from mfnode.tabular.reading.splits import held_out, split

_ENOUGH = 4096  # rows. Shorter series are hidden afresh several times
_MOST_PASSES = 8
_MOST_TRAINED = 2**15  # rows of one series: its latest


class Hidden(NamedTuple):
    """One series with observations hidden. Each is [rows, channels], or [windows, cells, channels] once cut."""

    times: np.ndarray
    truth: np.ndarray
    seen: np.ndarray
    start: np.ndarray  # the fill that the network starts from


def channel(paths: list[Path], index: int) -> list[Path]:
    return [(times, values[:, index]) for times, values in paths]


def classical(smoothers: list[Smoother], paths: list[Path]) -> list[np.ndarray]:
    """Each series filled, with a smoother for each channel."""
    channels = [each.filled(channel(paths, index)) for index, each in enumerate(smoothers)]
    return [np.stack(fills, 1) for fills in zip(*channels, strict=True)]


def cut(array: np.ndarray, starts: np.ndarray, cells: int, beyond: float = np.nan) -> np.ndarray:
    """The windows that begin at `starts`: [windows, cells, ...]."""
    padded = np.concatenate([array, np.full((cells, *array.shape[1:]), beyond)])
    return padded[starts[:, None] + np.arange(cells)]


def zeta_of(series: Hidden, scale: Any, causal: bool) -> np.ndarray:
    truth, seen, start = (array / scale for array in series[1:])
    return gaps.encode_about(series.times, truth, seen, start, causal)


@dataclass(frozen=True)
class Side:
    """The training or the held-out rows: some series, each from a row `first` on. Earlier rows are context."""

    paths: list[Path]
    first: list[int]
    cells: int
    stride: int

    @cached_property
    def starts(self) -> list[np.ndarray]:
        """Where each series' windows begin. One holds an observation that can be hidden."""
        found = []
        for (_, values), first in zip(self.paths, self.first, strict=True):
            starts = np.arange(first, max(first + 1, len(values) - self.cells + self.stride), self.stride)
            can_hide = (np.isfinite(values) & (np.isfinite(values).cumsum(0) > 1)).max(1)
            found.append(starts[cut(can_hide, starts, self.cells, 0).any(1)])
        return found

    @property
    def windows(self) -> int:
        return sum(map(len, self.starts))

    @property
    def passes(self) -> int:
        rows = sum(len(values) - first for (_, values), first in zip(self.paths, self.first, strict=True))
        return min(_MOST_PASSES, math.ceil(_ENOUGH / max(1, rows)))

    def hidden(self, keys: Keys, smoothers: list[Smoother], rng: np.random.Generator) -> list[Hidden]:
        """Every series, once for each pass."""
        found = []
        for _ in range(self.passes):
            seen = []
            for (times, values), first in zip(self.paths, self.first, strict=True):
                part = gaps.hide_runs(values[first:], keys.hidden, keys.gap_lengths, rng)
                seen.append((times, np.concatenate([values[:first], part])))
            for path, (_, shown), start in zip(self.paths, seen, classical(smoothers, seen), strict=True):
                found.append(Hidden(*path, shown, start))
        return found

    def cut(self, arrays: list[np.ndarray], beyond: float = np.nan) -> np.ndarray:
        """The windows of an array for each of `hidden`'s series, pass after pass."""
        pairs = zip(arrays, self.starts * self.passes, strict=True)
        return np.concatenate([cut(array, starts, self.cells, beyond) for array, starts in pairs])


@dataclass(frozen=True)
class Series:
    spec: Spec
    paths: Paths
    # Smoothers by what they were fitted to. A copy with another spec shares them.
    _fits: dict[tuple[bytes, bool], list[Smoother]] = field(default_factory=dict)

    @property
    def notes(self) -> list[str]:
        return self.paths.notes

    @property
    def keys(self) -> Keys:
        return cast(Keys, self.spec.problem)

    @cached_property
    def sides(self) -> tuple[Side, Side]:
        """Whole series are held out, or else the latest rows of a single one. Replicates share the split."""
        each, cells = self.paths.each, self.spec.network.layers
        train = Side([], [], cells, max(1, cells // 4))
        if len(each) > 1:
            kept, held = split(len(each), self.spec, 0, least=1)
            paths, first = [each[index] for index in sorted(kept)], [len(values) for _, values in each]
            for index in held:
                first[index] = 0
        else:
            first = [max(0, len(each[0][0]) - held_out(len(each[0][0]), self.spec))]
            paths = [(each[0][0][: first[0]], each[0][1][: first[0]])]
        paths = [(times[-_MOST_TRAINED:], values[-_MOST_TRAINED:]) for times, values in paths]
        return replace(train, paths=paths, first=[0] * len(paths)), Side(each, first, cells, cells)

    @cached_property
    def smoothers(self) -> list[Smoother]:
        """Without `data.linear_start` the start is the last value, as the paper extends its observations."""
        channels, causal = range(len(self.spec.data.targets)), self.keys.input == "causal"
        if not self.spec.data.linear_start:
            return [Smoother(causal=True) for _ in channels]
        paths = self.sides[0].paths
        if (key := (pickle.dumps(paths), causal)) not in self._fits:
            self._fits[key] = [smoother.fitted(channel(paths, index), causal) for index in channels]
        return self._fits[key]

    @cached_property
    def hidden(self) -> Callable[[int, int], list[Hidden]]:
        """A function of the replicate and the side. It keeps the latest two, which are encoded and then scored."""

        @lru_cache(2)
        def hidden(replicate: int, side: int) -> list[Hidden]:
            rng = np.random.default_rng([self.spec.seed, replicate, side + 1])
            return self.sides[side].hidden(self.keys, self.smoothers, rng)

        return hidden

    def _chosen(self, replicate: int) -> np.ndarray:
        side, size = self.sides[0], self.spec.data.train_size
        count = side.windows * side.passes
        if not 0 < (count if size == "population" else size) <= count:
            raise UserError(
                f"{self.spec.data.file} gives {count} training windows of {side.cells} rows, which is too few. "
                "Lower data.samples or data.holdout, or give series with two observations or more."
            )
        order = np.random.default_rng([self.spec.seed, replicate]).permutation(count)
        return order if size == "population" else order[:size]

    def encoded(self, replicate: int) -> tuple[dict[str, Any], list[np.ndarray]]:
        """The encoding, and xi and zeta for training and then for holding out."""
        chosen, train = self._chosen(replicate), self.hidden(replicate, 0)
        scale = _scale(train)
        zetas = [self._zeta(self.sides[0], train, scale)[chosen]]
        has_held = self.sides[1].windows > 0
        zetas.append(
            self._zeta(self.sides[1], self.hidden(replicate, 1), scale) if has_held else zetas[0][:0]
        )
        state = len(self.keys.matrix(len(scale))[0])
        encoding = {
            "clock": self.paths.clock,
            "smoothers": [each.plain() for each in self.smoothers],
            "target_scaling": {"scale": scale.tolist()},
        }
        return encoding, [array for zeta in zetas for array in (np.zeros((len(zeta), state)), zeta)]

    def _zeta(self, side: Side, hidden: list[Hidden], scale: np.ndarray) -> np.ndarray:
        return side.cut([zeta_of(each, scale, self.keys.input == "causal") for each in hidden], 0.0)


def _scale(hidden: list[Hidden]) -> np.ndarray:
    """Each channel's root mean square change from one observation to the next, or the start's error if greater."""
    truth, seen, start = (np.concatenate(arrays) for arrays in list(zip(*hidden, strict=True))[1:])
    changes = np.concatenate([np.diff(each.truth, axis=0) for each in hidden])
    errors = np.where(np.isnan(seen), truth - start, np.nan)
    sizes = [np.sqrt(np.nansum(a**2, 0) / np.maximum(np.isfinite(a).sum(0), 1)) for a in (changes, errors)]
    return np.where(np.maximum(*sizes) > 0, np.maximum(*sizes), 1.0)
