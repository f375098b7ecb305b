"""A field's mean and pullback over a slice of samples, for one layer.

Each side's own factors go into its table. A `Block` of pairs then fills the slots, from which come the results.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

from mfnode.kernels.cpu.code import Array, Code, Index, Int, rounded_up
from mfnode.kernels.cpu.emitter import Emitter
from mfnode.kernels.cpu.factors import MASS, Side
from mfnode.kernels.cpu.pairs import Block, Room
from mfnode.kernels.cpu.plan import SIDES, Pass, Plan, Units, plan_of
from mfnode.kernels.cpu.products import ROWS
from mfnode.kernels.cpu.tiles import Tile, joined, lane_sums, picked, where
from mfnode.kernels.formula import needed

SLICE = 128  # samples worked on together, and the most particles
ROW = SLICE + 16  # from one row of scratch to the next. With a power of two, a column would crowd the cache


class Arguments(NamedTuple):
    """mean: out[j] += sum_i mass_i phi_j(t, z, a_i).

    pullback: out += grad_x of p . mean, and to_a[:, i] += grad_a of p . phi at a_i.
    Spare lanes hold copies of a real sample with p = 0, or of a real particle with no mass.
    """

    t: Any
    z: Any  # rows of scratch: the state, and then the inputs
    samples: Any
    cloud: Any  # [p, width]
    mass: Any  # [width]
    particles: Any
    width: Any
    kept: Any
    is_keeping: Any  # 0 if no pullback follows, and one block of `kept` is then used over and over
    spare: Any  # of `spare_size`
    out: Any
    p: Any = 0
    to_a: Any = 0  # [p, width]
    wants_out: Any = 1  # with 0, the products that only `out` needs are left out


class Tiling(NamedTuple):
    along: Side  # the lanes
    columns: int  # vectors side by side in a tile of a matrix product

    def multiple(self, side: Side, lanes: int) -> int:
        """What a side's entries are padded to."""
        return self.columns * lanes if side == self.along else lanes


def _chunk(plan: Plan, along: Side) -> int:
    """Particles in a block. A product reads its pairs many times, so they should stay in the first cache."""
    return SLICE // 4 if plan.is_wide and along == Side.SAMPLE else SLICE


def spare_size(plan: Plan) -> int:
    def size(work: Pass) -> int:
        rows = sum(len(each.table) + len(each.slots) + len(each.totals) for each in work.ledgers.values())
        rows += ROWS * len(work.inners)
        return rows * ROW + len(work.multiplied) * SLICE * SLICE

    return max(size(plan.mean), size(plan.pullback))


def write(code: Code, units: Units, tiling: Tiling) -> None:
    plan = plan_of(units)
    for name, work in (("mean", plan.mean), ("pullback", plan.pullback)):
        with code.function(name, len(Arguments._fields)) as arguments:
            _Layer(code, plan, work, tiling, Arguments(*arguments)).write()


class _Layer:
    def __init__(self, code: Code, plan: Plan, work: Pass, tiling: Tiling, given: Arguments) -> None:
        self.code, self.plan, self.work, self.given = code, plan, work, given
        self.tiling, self.along = tiling, tiling.along
        self.nodes, self.sides = plan.factors.nodes, plan.factors.sides
        self.unit: Index = 0
        self.first: Index = 0  # particle of the block
        self.counts = {Side.SAMPLE: given.samples}

        depth = Emitter(code, self.nodes, plan.strict, lambda _: code.array(given.t).spread())
        self.constants = {
            index: depth.value(index)
            for index, side in enumerate(self.sides)
            if side == Side.NEITHER and self.nodes[index][0] != "constant"
        }
        self.spare, self.rooms = code.array(given.spare, ROW), {}
        for side, ledger in work.ledgers.items():
            self.rooms[side] = Room(
                *(self._taken(len(each)) for each in (ledger.table, ledger.slots, ledger.totals))
            )
        self.sums = self._taken(ROWS * len(work.inners))

    def _taken(self, rows: int) -> Array:
        taken, self.spare = self.spare, self.spare.below(rows)
        return taken

    def write(self) -> None:
        """What the samples' side shares among units is done once."""
        code, ledger = self.code, self.work.ledgers[Side.SAMPLE]
        shared = [row for row, index in enumerate(ledger.table) if self._is_shared([index])]
        own = sorted(set(range(len(ledger.table))) - set(shared))
        factors = [factor for result in ledger.results for factor, _ in result.slots]
        has_totals = any(each.totals for each in self.work.ledgers.values())
        ends_once = self.work is self.plan.pullback and self._is_shared(factors) and not has_totals

        self._prepare(Side.SAMPLE, shared, begins=ends_once)
        for unit in code.loop(self.plan.units.repeats):
            self.unit = unit
            for side in SIDES:
                for row in range(len(self.work.ledgers[side].totals)):
                    self.rooms[side].totals[row].store(code.constant(0))
            self._prepare(Side.SAMPLE, own, begins=not ends_once)
            self._over_particles()
            if not ends_once:
                self._finish(Side.SAMPLE)
        if ends_once:
            self._finish(Side.SAMPLE)

    def _is_shared(self, roots: Iterable[int]) -> bool:
        reads_p = any(self.nodes[index][0] == "p" for index in needed(self.nodes, roots, set()))
        return self.plan.units.repeats > 1 and not reads_p

    def _over_particles(self) -> None:
        code, given, chunk = self.code, self.given, _chunk(self.plan, self.along)
        for first in code.loop(given.particles, chunk):
            self.first = first
            self.counts[Side.PARTICLE] = (given.particles - self.first).at_most(chunk)
            self._prepare(Side.PARTICLE, range(len(self.work.ledgers[Side.PARTICLE].table)), begins=True)
            if any(ledger.slots for ledger in self.work.ledgers.values()):
                self._prefetch(chunk)
                self._block().write()
            self._finish(Side.PARTICLE)

    def _prefetch(self, chunk: int) -> None:
        """A wide field's rows are too many for the processor to follow. The block hides the wait for them."""
        for c, (_, step) in enumerate(self.plan.units.places if self.plan.is_wide else ()):
            self._parameter(self.given.cloud, c)[step * self.given.width].prefetch(chunk)  # the next unit's
            if self.work is self.plan.pullback:
                self._parameter(self.given.to_a, c).prefetch(chunk)

    def _block(self) -> Block:
        given = self.given
        pairs_before = (self.unit * given.width + self.first) * self._padded(Side.SAMPLE)
        return Block(
            self.code,
            self.plan,
            self.work,
            self.constants,
            self.rooms,
            self.along,
            self.tiling.columns,
            rows=rounded_up(self.counts[self.along.other], ROWS),
            lanes=self._padded(self.along),
            kept=self.code.array(given.kept)[pairs_before * len(self.plan.kept) * given.is_keeping],
            held=self.spare.shaped(),
            sums=self.sums,
            wants_samples=given.wants_out,
        )

    def _padded(self, side: Side) -> Int:
        return rounded_up(self.counts[side], self.tiling.multiple(side, self.code.lanes))

    def _parameter(self, address: Int, c: int) -> Array:
        """The block's entries for the unit's parameter c, in an array like the cloud."""
        first, step = self.plan.units.places[c] if self.plan.units.places else (c, 0)
        return self.code.array(address, self.given.width)[self.unit * step + first, self.first]

    def _leaf(self, entry: Int, index: int) -> Tile:
        if self.sides[index] == Side.NEITHER:
            return self.constants[index]
        name, m = self.nodes[index]
        if (name, m) == MASS:
            return self.code.array(self.given.mass)[self.first + entry].vector()
        if name == "a":
            return self._parameter(self.given.cloud, m)[entry].vector()
        address, row = (self.given.z, m) if name == "z" else (self.given.p, self.unit + m)
        return self.code.array(address, ROW).shifted(entry)[row].vector()

    def _prepare(self, side: Side, rows: Iterable[int], begins: bool) -> None:
        """Fill these rows of a side's table. If it `begins`, also clear its slots and add up its totals."""
        code, ledger = self.code, self.work.ledgers[side]
        for entry in code.loop(self._padded(side), code.lanes):
            room = self.rooms[side]
            table, slots = room.table.shifted(entry), room.slots.shifted(entry)
            emitter = Emitter(code, self.nodes, self.plan.strict, partial(self._leaf, entry), self.constants)
            for row in rows:
                table[row].store(emitter.value(ledger.table[row]))
            if begins and ledger.slots:
                for slot in code.loop(len(ledger.slots)):
                    slots[slot].store(code.constant(0))
            if begins and ledger.totals:
                is_real = code.constant(list(range(code.lanes))) < code.as_real(self.counts[side] - entry)
                for row, index in enumerate(ledger.totals):
                    room.totals[row].add(where(is_real, emitter.value(index), 0))

    def _finish(self, side: Side) -> None:
        """Add a side's results to the arrays that take them."""
        code, ledger, room = self.code, self.work.ledgers[side], self.rooms[side]
        if not ledger.results:
            return
        totals, slot_rows = self._totals(side.other), {slot: row for row, slot in enumerate(ledger.slots)}
        for entry in code.loop(self._padded(side), code.lanes):
            table, slots = room.table.shifted(entry), room.slots.shifted(entry)

            def stored(index: int, table: Array = table) -> Tile:
                return self.constants.get(index) or table[ledger.table.index(index)].vector()

            factor = Emitter(code, self.nodes, (), stored, range(len(self.nodes))).value
            for result in ledger.results:
                terms = [factor(index) * slots[slot_rows[slot]].vector() for index, slot in result.slots]
                terms += [factor(index) * totals[summed] for index, summed in result.totals]
                if terms:
                    out = self._destination(side, result.row, entry)
                    out.store(sum(terms, out.vector()))

    def _destination(self, side: Side, row: int, entry: Int) -> Array:
        if side == Side.PARTICLE:
            return self._parameter(self.given.to_a, row)[entry]
        out = self.code.array(self.given.out, ROW).shifted(entry)
        return out[self.unit + row] if self.work is self.plan.mean else out[row]

    def _totals(self, side: Side) -> dict[int, Tile]:
        """Each total of a side, in every lane."""
        totals = {}
        for row, index in enumerate(self.work.ledgers[side].totals):
            sums = lane_sums(joined([self.rooms[side].totals[row].vector()] * ROWS))
            totals[index] = picked([0] * self.code.lanes, sums)
        return totals
