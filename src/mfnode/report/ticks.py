"""Few and short ticks, as plain text of one size, so that a small panel stays legible."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from matplotlib.ticker import Formatter, Locator, MaxNLocator

from mfnode.report.wording import number, power_of_ten


class Round(Locator):
    """At least two round values within an axis's limits, and about `most` at most."""

    def __init__(self, most: int, is_log: bool) -> None:
        self.most, self.is_log = most, is_log

    def __call__(self) -> Sequence[float]:
        assert self.axis is not None
        low, high = sorted(self.axis.get_view_interval())
        if self.is_log and len(ticks := self._logarithmic(low, high)) > 1:
            return ticks
        even = MaxNLocator(self.most, steps=[1, 2, 5, 10], min_n_ticks=2).tick_values(low, high)
        return [tick for tick in even if low <= tick <= high]

    def _logarithmic(self, low: float, high: float) -> list[float]:
        decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        for multiples in ((1,), (1, 3), (1, 2, 5)):
            ticks = [tick for k in decades for m in multiples if low <= (tick := m * 10.0**k) <= high]
            if len(ticks) > 2 or (len(ticks) == 2 and high > 20 * low):
                break
        return ticks[:: max(1, math.ceil(len(ticks) / self.most))]


class Plain(Formatter):
    """Decimals, or powers of ten where those would be long. There is no common offset to overlook.

    `names` has other numbers to show at some places. Once `crowds` is set, it tells whether some labels at some
    places would touch, and then only every second or third is kept.
    """

    def __init__(self, names: Mapping[float, float] | None = None) -> None:
        self.names = names or {}
        self.crowds: Callable[[Sequence[float], Sequence[str]], bool] = lambda places, labels: False

    def __call__(self, x: float, pos: int | None = None) -> str:
        return number(x, 6)

    def format_ticks(self, values: Sequence[float]) -> list[str]:
        labels = _labels([self.names.get(value, value) for value in values])
        stride = 1
        while stride < len(values) and self.crowds(values[::stride], labels[::stride]):
            stride += 1
        return [label * (index % stride == 0) for index, label in enumerate(labels)]


def _labels(ticks: list[float]) -> list[str]:
    if min(ticks, default=0) <= 0:  # a tick at zero may be off by rounding
        ticks = [tick * (abs(tick) > 1e-9 * max(map(abs, ticks))) for tick in ticks]
    if all(1e-3 <= abs(tick) < 1e5 for tick in ticks if tick):
        return [number(tick, 10) for tick in ticks]
    scientific = [_scientific(tick) if tick else "0" for tick in ticks]
    decimal = [
        np.format_float_positional(tick, 10, fractional=False, trim="-").replace("-", "−") for tick in ticks
    ]
    return min(scientific, decimal, key=lambda labels: max(map(len, labels)))


def _scientific(value: float) -> str:
    mantissa, exponent = f"{value:.9e}".split("e")
    return f"{number(float(mantissa), 10)}×{power_of_ten(int(exponent))}".removeprefix("1×")


def are_round(levels: np.ndarray) -> bool:
    """Whether these few levels of a sweep are worth naming as they are."""
    return len(levels) <= 8 and all(math.isclose(level, float(f"{level:.5g}")) for level in levels)
