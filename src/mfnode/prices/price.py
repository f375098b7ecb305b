"""What a piece of work is expected to take."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

INTERPRETER = 9e8  # bytes of Python with its libraries, and of the bounded buffers


class Gradient(NamedTuple):
    """Seconds for the drift of one step."""

    each: float  # for each system
    overhead: float  # for each call


@dataclass(frozen=True)
class Price:
    """Seconds on one CPU core, good to a factor of about three, and bytes."""

    seconds: float = 0.0
    memory: float = 0.0
    disk: float = 0.0

    def __str__(self) -> str:
        sizes = f"memory {self.memory / 1e9:.2g} GB, disk {self.disk / 1e6:,.0f} MB"
        return f"time about {duration(self.seconds)} on one core, {sizes}"


def total(prices: Iterable[Price]) -> Price:
    """Of work that is done one piece after another."""
    whole = Price()
    for price in prices:
        whole = Price(whole.seconds + price.seconds, max(whole.memory, price.memory), whole.disk + price.disk)
    return whole


def duration(seconds: float) -> str:
    if seconds < 99:
        return f"{seconds:.2g} s"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"
