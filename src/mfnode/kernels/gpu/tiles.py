"""The shape of a program's tile. It does not depend on the number of systems, and so nor does a sum's order.

The numbers here were the fastest of some 200 tilings on an H200.
"""

from typing import NamedTuple

from mfnode.kernels.gpu.walk import Walk

_WARP = 32  # threads
_REGISTERS = 128  # of a thread's 255, for the numbers that it loads and sums
_SHORT = 50  # nodes, up to which a walk is unrolled. A longer formula gains little, and compiles for seconds
_LONG = 300  # nodes, from which a formula needs the registers for itself, and its loads matter little
_LANES = {2048: 256, 256: 32, 64: 16, 1: 8}  # from so many particles on, so many threads share a sample's sum
_FEWEST_LANES = 8


class Tile(NamedTuple):
    rows: int
    units: int
    columns: int
    warps: int
    unroll: int  # turns of the walk whose loads are started together


def lanes_for(particles: int) -> int:
    """More lanes shorten the walk, and lengthen the sum across them. Each number has binaries of its own."""
    return next(lanes for fewest, lanes in _LANES.items() if particles >= fewest)


def tile_of(walk: Walk, lanes: int) -> Tile:
    units = 1 << (walk.units.count - 1).bit_length()
    lanes = _FEWEST_LANES if walk.name == "to_a" else lanes
    warps = 8 if units > 4 or lanes > _WARP else 4
    threads = warps * _WARP
    row_groups = 1 if lanes > _WARP else 2  # the fewest sets of threads that work on different rows
    columns = min(lanes, max(_FEWEST_LANES, threads // (units * row_groups)))
    unroll = 4 if walk.dtype == "float32" and len(walk.nodes) <= _SHORT else 1
    return Tile(threads // (units * columns) * _rows_in_a_thread(walk), units, columns, warps, unroll)


def _rows_in_a_thread(walk: Walk) -> int:
    """A thread shares each column that it loads among as many rows as it can keep."""
    if len(walk.nodes) > _LONG:
        return 1
    of_a_row = len(walk.loaded(in_rows=True)) + len(walk.outputs)
    room = _REGISTERS // (1 if walk.dtype == "float32" else 2) - len(walk.loaded(in_rows=False))
    can_take_four = walk.name == "to_a" and walk.dtype == "float32" and len(walk.nodes) <= _SHORT
    return next((rows for rows in ((4, 2) if can_take_four else (2,)) if rows * of_a_row <= room), 1)
