"""The exact assignment of a large square cost matrix: an auction finds prices, and shortest paths finish.

A row wants the column with the least cost plus price. Prices only rise, so a row looks at a shortlist
until that has become dearer than `rest`, a value that no other column is under.
"""

from collections.abc import Callable
from functools import cache
from heapq import heappop, heappush
from typing import NamedTuple

import numba
import numpy as np
from llvmlite import binding as llvm
from scipy.optimize import linear_sum_assignment

from mfnode.provenance import digest

_PHASES = 7
_MOST_BIDS = 200  # for each row, in one phase
_MOST_OPENED = 8  # whole rows for each row, in all the searches together
_LISTED = 32


class _Market(NamedTuple):
    cost: np.ndarray
    price: np.ndarray
    columns: np.ndarray  # each row's shortlist
    costs: np.ndarray  # and their entries of `cost`
    rest: np.ndarray
    seconds: np.ndarray  # scratch


@numba.njit(forceinline=True, _nrt=False)
def _relist(market: _Market, row: int) -> None:
    """List the cheapest column in each class modulo `_LISTED`. Vector registers search them side by side."""
    cost, price, seconds = market.cost[row], market.price, market.seconds
    columns, costs = market.columns[row], market.costs[row]
    costs.fill(np.inf)
    seconds.fill(np.inf)
    for first in range(0, len(cost), _LISTED):
        for at in range(min(_LISTED, len(cost) - first)):
            column = np.uint32(first + at)
            value, best, listed = cost[column] + price[column], costs[at], columns[at]
            columns[at] = column if value < best else listed
            costs[at], seconds[at] = min(best, value), min(seconds[at], max(best, value))
    rest = np.inf
    for at in range(_LISTED):
        costs[at], rest = cost[columns[at]], min(rest, seconds[at])
    market.rest[row] = rest


@numba.njit
def _auction(market: _Market, increment: float) -> None:
    """One phase of Bertsekas's auction. Whatever prices it leaves, `_complete` is exact."""
    _, price, columns, costs, rest, _ = market
    owner, waiting, left = np.full(len(price), -1), np.arange(len(price)), len(price)
    for _ in range(_MOST_BIDS * len(price)):
        if not left:
            break
        row = waiting[left - 1]
        best, second, choice = np.inf, rest[row], 0
        for at in range(_LISTED):
            column = columns[row, at]
            value = costs[row, at] + price[column]
            choice = column if value < best else choice
            best, second = min(best, value), min(second, max(best, value))
        if best > rest[row]:
            _relist(market, row)
            continue
        price[choice] += second - best + increment
        if owner[choice] < 0:
            left -= 1
        else:
            waiting[left - 1] = owner[choice]
        owner[choice] = row


@numba.njit
def _complete(market: _Market) -> np.ndarray:
    """Match each row in turn along a shortest augmenting path, which keeps every matched row at its best.

    The search queues a row's unlisted columns as one entry, `count + row`, and opens it only if it comes up.
    If that happens too often it gives up, and leaves some rows at -1.
    """
    cost, price, columns, costs, rest, _ = market
    count, opened = len(price), 0
    owner, partner, reached_from = np.full(count, -1), np.full(count, -1), np.full(count, -1)
    distance, settled, offset = np.empty(count), np.empty(count, np.bool_), np.zeros(count)
    for start in range(count):
        if opened > _MOST_OPENED * count:
            break
        distance.fill(np.inf)
        settled.fill(False)
        queue, row, whole, nearest_free = [(np.inf, 0)], start, False, np.inf
        while True:
            for at in range(count if whole else _LISTED):
                column = at if whole else int(np.int64(columns[row, at]))
                value = offset[row] + (cost[row, at] if whole else costs[row, at]) + price[column]
                if value < min(nearest_free, distance[column]) and not settled[column]:
                    distance[column], reached_from[column] = value, row
                    nearest_free = value if owner[column] < 0 else nearest_free
                    heappush(queue, (value, column))
            if whole:
                _relist(market, row)
                opened += 1
            else:
                heappush(queue, (offset[row] + rest[row], count + row))
            length, column = heappop(queue)
            while column < count and settled[column]:
                length, column = heappop(queue)
            whole = column >= count
            row = column - count if whole else owner[column]
            if row < 0:
                break
            if not whole:
                settled[column], offset[row] = True, length - cost[row, column] - price[column]
        for other in range(count):
            price[other] += max(length - distance[other], 0.0) if settled[other] else 0.0
        while column >= 0:
            row = owner[column] = reached_from[column]
            partner[row], column = column, partner[row]
    return partner


def _solve(cost: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count, lists = len(cost), (len(cost), _LISTED)
    price, columns = np.zeros(count), np.zeros(lists, np.uint32)
    market = _Market(cost, price, columns, np.empty(lists), np.empty(count), np.empty(_LISTED))
    identity = 0.0
    for row in range(count):
        _relist(market, row)
        identity += cost[row, row]
    for phase in range(_PHASES if identity else 0):
        _auction(market, identity / count / 2 / 5**phase)
    return _complete(market), price


@cache
def _compiled() -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """Numba names its cache by the function alone, and two kinds of processor that share it can swap their code."""
    held_to = numba.config.CPU_NAME, numba.config.CPU_FEATURES  # type: ignore[attr-defined]
    processor = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), *held_to
    _solve.__qualname__ = f"_solve_{digest(processor)}"
    try:
        return numba.njit("(float64[:, ::1],)", cache=True, nogil=True)(_solve)
    except Exception:  # the cache has nowhere to go, its disk is full, or it is damaged
        return numba.njit("(float64[:, ::1],)", nogil=True)(_solve)


def partners(cost: np.ndarray) -> np.ndarray:
    """Each row's column. The costs are finite and not negative, and there are at least `_LISTED` rows."""
    found, price = _compiled()(np.require(cost, float, ["C", "W"]))
    # Many ties, as from repeated points, make shortlists useless. Prices leave the best matching as it is.
    return found if found.min() >= 0 else linear_sum_assignment(cost + price)[1]
