"""The price of an analysis: reading the runs, and exact transport between their clouds."""

from mfnode.errors import UserError
from mfnode.measures import MOST_PAIRS
from mfnode.prices.price import INTERPRETER, Price

_OPTIMUM_POINTS = 8192  # the most that an optimum is held against


def of_reading(disk: float) -> Price:
    return Price(0.3 + disk / 1e8, INTERPRETER + 3e8)


def of_transport(pairs: int, particles: int, others: int | None) -> Price:
    """Of so many exact solves. `others` is None against an optimum. Clouds past the limit are refused."""
    points = others or _OPTIMUM_POINTS
    entries = particles * points
    if entries > MOST_PAIRS:
        raise UserError(
            f"it needs exact distances between clouds of {particles:,} and {points:,} points, and the limit is "
            f"{MOST_PAIRS:,} pairs. Lower network.particles (times network.blocks), or its levels, to "
            f"{int(MOST_PAIRS**0.5):,} or less."
        )
    if others == particles:  # an assignment
        return Price(pairs * (2e-4 + 8e-9 * entries * particles**0.2), INTERPRETER + 24 * entries)
    return Price(pairs * (1e-3 + 2e-7 * entries), INTERPRETER + 64 * entries)
