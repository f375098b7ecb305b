"""Matrix products over a block of pairs, in pieces whose sums stay in registers.

A block has rows and lanes: one side's entries each. A table has a row of entries for each of its nodes.
"""

from collections.abc import Callable, Iterator

from mfnode.kernels.cpu.code import Array, Code, Index, Int
from mfnode.kernels.cpu.tiles import Tile, joined, lane_sums, picked

ROWS = 4  # of a full tile

# (row, lane) -> the vector of pairs there, which those of the next rows follow up to a multiple of ROWS
Pairs = Callable[[Int, Int], Array]


def _groups(code: Code, count: int, size: int) -> Iterator[tuple[Index, int]]:
    """The first and the size of groups that cover `count`: a loop over the full ones, and then the rest."""
    full, rest = divmod(count, size)
    if full and rest == 1:  # alone, its sums would each wait for the last
        full, rest = full - 1, size + 1
    for first in code.loop(full * size, size) if full else ():
        yield first, size
    done = full * size
    for part in (rest,) if rest <= size else (rest - rest // 2, rest // 2):
        if part:
            yield done, part
        done += part


def _side_by_side(code: Code, entries: Array, columns: int) -> Tile:
    return joined([entries[column * code.lanes].vector() for column in range(columns)])


def inner(code: Code, of_rows: Array, of_lanes: Array, count: int, starts: list[Tile]) -> list[Tile]:
    """For each row, its start plus sum_m of_rows[m, row] of_lanes[m, lane]."""

    def add_term(m: Int, sums: list[Tile]) -> list[Tile]:
        numbers, vectors = of_rows[m], _side_by_side(code, of_lanes[m], len(sums[0].vectors))
        return [total + numbers[row].spread() * vectors for row, total in enumerate(sums)]

    return code.fold(count, 1, starts, add_term)


def over_rows(
    code: Code, out: Array, weights: Array, count: int, pairs: Pairs, rows: Int, lanes: Int, columns: int
) -> None:
    """out[m, lane] += sum_row weights[m, row] pairs(row, lane), for m up to `count`."""
    for lane in code.loop(lanes, columns * code.lanes):
        for first, size in _groups(code, count, 6):
            _piece_over_rows(
                code, out.below(first).shifted(lane), weights.below(first), size, pairs, rows, lane, columns
            )


def _piece_over_rows(
    code: Code, out: Array, weights: Array, size: int, pairs: Pairs, rows: Int, lane: Int, columns: int
) -> None:
    def add_rows(first: Int, sums: list[Tile]) -> list[Tile]:
        numbers = weights.shifted(first)
        stacks = [pairs(first, lane + column * code.lanes) for column in range(columns)]
        for row in range(ROWS):
            vectors = joined([stack[row * code.lanes].vector() for stack in stacks])
            sums = [total + numbers[m, row].spread() * vectors for m, total in enumerate(sums)]
        return sums

    before = [_side_by_side(code, out[m], columns) for m in range(size)]
    for m, total in enumerate(code.fold(rows, ROWS, before, add_rows)):
        for column in range(columns):
            out[m, column * code.lanes].store(total[column])


def over_lanes(
    code: Code, out: Array, weights: Array, count: int, pairs: Pairs, rows: Int, lanes: Int
) -> None:
    """out[m, row] += sum_lane weights[m, lane] pairs(row, lane), for m up to `count`."""
    for first, size in _groups(code, count, (code.registers - ROWS) // (ROWS + 1) + 1):
        for row in code.loop(rows, ROWS):
            _piece_over_lanes(
                code, out.below(first).shifted(row), weights.below(first), size, pairs, row, lanes
            )


def _piece_over_lanes(
    code: Code, out: Array, weights: Array, size: int, pairs: Pairs, first: Int, lanes: Int
) -> None:
    def add_lanes(lane: Int, sums: list[Tile]) -> list[Tile]:
        vectors, stack = joined([weights[m, lane].vector() for m in range(size)]), pairs(first, lane)
        return [total + stack[row * code.lanes].vector() * vectors for row, total in enumerate(sums)]

    by_row = code.fold(lanes, code.lanes, [joined([code.constant(0)] * size)] * ROWS, add_lanes)
    add_lane_sums(
        [out[m] for m in range(size)], [joined([total[m] for total in by_row]) for m in range(size)]
    )


def add_lane_sums(outs: list[Array], tiles: list[Tile]) -> None:
    """outs[m][row] += the sum over the lanes of vector `row` of tiles[m]. Each has 1, 2 or 4 vectors."""
    if not tiles:
        return
    rows = len(tiles[0].vectors)
    together = ROWS // rows
    for first in range(0, len(tiles), together):
        group = tiles[first : first + together]
        sums = lane_sums(joined(group + group[-1:] * (together - len(group))))
        for m, out in enumerate(outs[first : first + together]):
            out.add(picked(range(m * rows, (m + 1) * rows), sums))
