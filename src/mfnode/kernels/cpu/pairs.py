"""The work for each pair of a sample and a particle, over one block of them.

One side runs along the lanes of vectors, and the other down the rows of a tile.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from mfnode.kernels.cpu import products
from mfnode.kernels.cpu.code import Array, Code, Int
from mfnode.kernels.cpu.emitter import Emitter
from mfnode.kernels.cpu.factors import Side
from mfnode.kernels.cpu.plan import Pass, Plan, Slot
from mfnode.kernels.cpu.products import ROWS, Pairs
from mfnode.kernels.cpu.tiles import Tile, joined

_MOST_OPERATIONS = 240  # on vectors in a tile. A longer formula keeps the processor busy with fewer rows


class Room(NamedTuple):
    """The memory of one side's `Ledger`."""

    table: Array
    slots: Array
    totals: Array


@dataclass
class Block:
    code: Code
    plan: Plan
    work: Pass
    constants: dict[int, Tile]
    rooms: dict[Side, Room]
    along: Side  # the lanes
    columns: int  # vectors side by side in a tile of a product
    rows: Int  # a multiple of ROWS
    lanes: Int  # a multiple of a tile's
    kept: Array  # for `plan.kept`
    held: Array  # for the other pairs that go into products
    sums: Array  # [long sum, row, lane], for one strip
    wants_samples: Int  # 0 if nothing reads the samples' results

    def write(self) -> None:
        code, down = self.code, self.along.other
        height = self._tile_height()
        for row in code.loop(self.rows, height):
            for index in self.work.inners:
                self._long_sum(index, row, height)
            self._strip(row, height)
        over_rows = partial(products.over_rows, columns=self.columns)
        for side, multiply in ((self.along, over_rows), (down, products.over_lanes)):
            for pair, first_slot, first_weight, count in self.work.ledgers[side].products:
                out, weights = (
                    self.rooms[side].slots.below(first_slot),
                    self.rooms[side.other].table.below(first_weight),
                )
                pairs = self._looking_ahead(pair) if side == self.along else self.stored(pair)
                lanes = self.lanes * self.wants_samples if side == Side.SAMPLE else self.lanes
                multiply(code, out, weights, count, pairs, self.rows, lanes)

    def _tile_height(self) -> int:
        """The sums over lanes should leave registers for the formula."""
        height = ROWS
        sums = len(self.work.ledgers[self.along.other].loose)
        while height > 1 and (
            height * sums > self.code.registers * 5 // 8
            or height * len(self.work.computed) > _MOST_OPERATIONS
        ):
            height //= 2
        return height

    def stored(self, pair: int) -> Pairs:
        """Pairs lie in the order in which they are computed: by strips of ROWS rows, then vectors, then nodes."""
        kept = self.plan.kept
        memory, nodes = (self.kept, kept) if pair in kept else (self.held, self.work.multiplied)

        def at(row: Int, lane: Int) -> Array:
            within = row % ROWS
            corner = ((row - within) * self.lanes + lane * ROWS) * len(nodes)
            return memory[corner + (nodes.index(pair) * ROWS + within) * self.code.lanes]

        return at

    def _looking_ahead(self, pair: int) -> Pairs:
        """`stored`, which also asks for the next block's kept pairs. A product hides the wait for them."""
        kept = self.plan.kept
        following = self.rows * self.lanes * len(kept)

        def at(row: Int, lane: Int) -> Array:
            if kept:
                self.stored(kept[0])(row, lane)[following].prefetch(len(kept) * ROWS * self.code.lanes)
            return self.stored(pair)(row, lane)

        return at

    def _strip(self, row: Int, height: int) -> None:
        """Some rows, from the first lane to the last."""
        code, down = self.code, self.along.other
        ledger = self.work.ledgers[down]
        slots = [ledger.slots[slot] for slot in ledger.loose]

        def add_column(lane: Int, sums: list[Tile]) -> list[Tile]:
            column = _Column(self, row, lane, height)
            column.store_pairs()
            column.add_over_rows()
            return [sum(column.terms(slot), total) for slot, total in zip(slots, sums, strict=True)]

        zeros = [joined([code.constant(0)] * height)] * len(slots)
        sums = code.fold(self.lanes, code.lanes, zeros, add_column)
        products.add_lane_sums([self.rooms[down].slots[slot, row] for slot in ledger.loose], sums)

    def _long_sum(self, index: int, row: Int, height: int) -> None:
        """For a whole strip, in a loop of its own: beside the rest of the formula it would lack registers."""
        code, (start, first, count) = self.code, self.work.inners[index]
        for lane in code.loop(self.lanes, self.columns * code.lanes):
            columns = [_Column(self, row, lane + c * code.lanes, height) for c in range(self.columns)]
            of_rows, of_lanes = (
                columns[0].tables[side].below(first[side]) for side in (self.along.other, self.along)
            )
            starts = [joined([column.value(start)[r] for column in columns]) for r in range(height)]
            sums = products.inner(code, of_rows, of_lanes, count, starts)
            for c, column in enumerate(columns):
                for r, place in enumerate(column.places(index)):
                    place.store(sums[r][c])


class _Column:
    """The pairs of a few rows with one vector of lanes. Its tiles have a vector for each row, or one for all."""

    def __init__(self, block: Block, row: Int, lane: Int, height: int) -> None:
        self.block, self.work, self.along = block, block.work, block.along
        self.row, self.lane, self.height = row, lane, height
        self.tables = {
            self.along: block.rooms[self.along].table.shifted(lane),
            self.along.other: block.rooms[self.along.other].table.shifted(row),
        }
        plan = block.plan
        self.value = Emitter(block.code, plan.factors.nodes, plan.strict, self._fetch, self.work.given).value

    def places(self, pair: int) -> list[Array]:
        """Where each row's vector of a stored pair lies."""
        if pair in self.work.inners:
            first_row = list(self.work.inners).index(pair) * ROWS
            return [self.block.sums[first_row + r, self.lane] for r in range(self.height)]
        return self._in_block(pair)

    def _in_block(self, pair: int) -> list[Array]:
        first = self.block.stored(pair)(self.row, self.lane)
        return [first[r * self.block.code.lanes] for r in range(self.height)]

    def _fetch(self, index: int) -> Tile:
        side = self.work.factors.sides[index]
        if side == Side.NEITHER:
            return self.block.constants[index]
        if side == Side.BOTH:
            return joined([place.vector() for place in self.places(index)])
        entries = self.tables[side][self.work.ledgers[side].table.index(index)]
        if side == self.along:
            return entries.vector()
        return joined([entries[r].spread() for r in range(self.height)])

    def store_pairs(self) -> None:
        for pair in sorted({*self.block.plan.kept, *self.work.multiplied} - set(self.work.loaded)):
            tile = self.value(pair)
            for r, place in enumerate(self._in_block(pair)):
                place.store(tile[r])

    def terms(self, slot: Slot) -> list[Tile]:
        return [self.value(weight) * self.value(pair) for weight, pair in slot]

    def add_over_rows(self) -> None:
        ledger, slots = self.work.ledgers[self.along], self.block.rooms[self.along].slots.shifted(self.lane)
        for slot in ledger.loose:
            rows = [term[r] for term in self.terms(ledger.slots[slot]) for r in range(self.height)]
            slots[slot].store(sum(rows, slots[slot].vector()))
