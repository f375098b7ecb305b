"""What a field's mean and its pullback compute for each sample, for each particle and for each pair of them.

A result on one side is a sum over the other. It is built from two kinds of sums, each times a factor of its
own side: slots, which add up pairs, and totals, which add up the other side alone.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from mfnode.kernels.cpu.emitter import before_a_jump
from mfnode.kernels.cpu.factors import MASS, Factors, Side
from mfnode.kernels.formula import COMPARISONS, Formula, needed

SIDES = Side.SAMPLE, Side.PARTICLE
WIDE = 4  # sums of one pair from which they are a matrix product
_LONG = 6  # terms from which a sum inside the formula is one
_CHEAP = ("add", "sub", "mul", "neg", "abs", "where", "whole", *COMPARISONS)
_COSTLY = 16  # cheap operations that any other is worth

Slot = tuple[tuple[int, int], ...]  # the sum of weight times pair, each weight a node of the other side


class Units(NamedTuple):
    """A field that is one formula, repeated. Unit u gives the rate of component u, and reads ("p", 0) there."""

    formula: Formula
    repeats: int = 1
    places: tuple[tuple[int, int], ...] = ()  # parameter c of unit u is at first + u step. Default: at c


class Result(NamedTuple):
    row: int
    slots: list[tuple[int, Slot]]  # each with its factor
    totals: list[tuple[int, int]]  # each a factor, and the node that is summed


class Product(NamedTuple):
    """Consecutive slots that sum one pair, with weights in consecutive rows of the other side's table."""

    pair: int
    first_slot: int
    first_weight: int
    size: int


class Inner(NamedTuple):
    """A pair that is a node of one side, plus the sum over consecutive rows of one table times the other's."""

    start: int
    first: dict[Side, int]
    size: int


@dataclass
class Ledger:
    """The work of one side."""

    table: list[int] = field(default_factory=list)  # its nodes that are stored, a row each
    totals: list[int] = field(default_factory=list)  # its nodes that are summed over it
    slots: list[Slot] = field(default_factory=list)  # those of the products, and then the loose ones
    products: list[Product] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)

    @property
    def loose(self) -> range:
        """The slots that are added up while the pairs are computed."""
        return range(sum(product.size for product in self.products), len(self.slots))

    def place(self, nodes: Sequence[int]) -> int:
        """The first of consecutive rows of the table that hold these nodes."""
        for first, node in enumerate(self.table):
            if node == nodes[0] and self.table[first : first + len(nodes)] == list(nodes):
                return first
        self.table += nodes
        return len(self.table) - len(nodes)


class Pass:
    """The mean, or the pullback. It loads any of the `available` pairs that it needs, and these are `loaded`."""

    def __init__(self, factors: Factors, roots: dict[Side, Sequence[int]], available: set[int]) -> None:
        self.factors = factors
        self.ledgers = {side: Ledger() for side in SIDES}
        for side, of_side in roots.items():
            self.ledgers[side].results = [self._result(side, row, root) for row, root in enumerate(of_side)]
        for side in SIDES:
            self._arrange_slots(side)

        # The loop over pairs computes some nodes one by one. The others are given to it.
        one_sided = {index for index, side in enumerate(factors.sides) if side != Side.BOTH}
        long = {index for index, terms in enumerate(factors.terms) if len(terms) >= _LONG}
        self.given = one_sided | long | available
        summed = [pair for ledger in self.ledgers.values() for slot in ledger.slots for _, pair in slot]
        wanted = [pair for pair in summed if pair not in self.given]
        self.computed = needed(factors.nodes, wanted, set(self.given))
        operands = [operand for index in self.computed for operand in factors.nodes[index][1:]]
        read = sorted(self.given.intersection(summed + operands))
        self.loaded = [index for index in read if index in available]
        self.inners = {
            index: self._inner(index) for index in read if index in long and index not in available
        }
        for side in SIDES:
            self._complete_table(side, read)

    def _complete_table(self, side: Side, read: list[int]) -> None:
        """With the side's nodes that pairs read, that weigh the other's loose slots, or that scale a result."""
        ledger, other = self.ledgers[side], self.ledgers[side.other]
        weights = [weight for slot in other.loose for weight, _ in other.slots[slot]]
        scales = [factor for result in ledger.results for factor, _ in (*result.slots, *result.totals)]
        for index in read + weights + scales:
            if self.factors.sides[index] == side:
                ledger.place([index])

    def _result(self, side: Side, row: int, root: int) -> Result:
        factors, other = self.factors, self.ledgers[side.other]
        slots, totals = defaultdict(list), []
        for term in factors.summands[root]:
            weight = term.on(side.other)
            if side == Side.SAMPLE:
                weight = factors.node("mul", factors.node(*MASS), weight)
            if term.pair is not None:
                slots[term.on(side)].append((weight, term.pair))
            elif term.particle != factors.zero:
                totals.append((term.on(side), weight))
                if weight not in other.totals:
                    other.totals.append(weight)
        return Result(row, [(factor, tuple(slot)) for factor, slot in slots.items()], totals)

    def _arrange_slots(self, side: Side) -> None:
        ledger, other = self.ledgers[side], self.ledgers[side.other]
        slots = dict.fromkeys(slot for result in ledger.results for _, slot in result.slots)
        weights_of = defaultdict(list)
        for (weight, pair), *more in slots:
            if not more:
                weights_of[pair].append(weight)
        for pair, weights in weights_of.items():
            if len(weights) >= WIDE:
                ledger.products.append(Product(pair, len(ledger.slots), other.place(weights), len(weights)))
                ledger.slots += [((weight, pair),) for weight in weights]
        ledger.slots = list(dict.fromkeys([*ledger.slots, *slots]))

    def _inner(self, index: int) -> Inner:
        factors = self.factors
        terms, start = list(factors.terms[index]), factors.zero
        if bias := next((term for term in terms if term.sample == factors.one), None):
            terms.remove(bias)
            start = bias.particle
        first = {side: self.ledgers[side].place([term.on(side) for term in terms]) for side in SIDES}
        if factors.sides[start] == Side.PARTICLE:
            self.ledgers[Side.PARTICLE].place([start])
        return Inner(start, first, len(terms))

    @property
    def multiplied(self) -> list[int]:
        """The pairs that go into matrix products."""
        return sorted({product.pair for ledger in self.ledgers.values() for product in ledger.products})

    @property
    def operations(self) -> int:
        nodes, slots = self.factors.nodes, (slot for each in self.ledgers.values() for slot in each.slots)
        computed = sum(1 if nodes[index][0] in _CHEAP else _COSTLY for index in self.computed)
        return computed + sum(inner.size for inner in self.inners.values()) + sum(map(len, slots))


class Plan:
    def __init__(self, units: Units) -> None:
        formula = units.formula
        self.units, self.factors = units, Factors(formula)
        nodes, sides = self.factors.nodes, self.factors.sides
        self.mean = Pass(self.factors, {Side.SAMPLE: formula.values}, set())
        costly = {index for index in self.mean.computed if nodes[index][0] not in _CHEAP} | set(
            self.mean.inners
        )
        self.pullback = Pass(self.factors, {Side.SAMPLE: formula.to_x, Side.PARTICLE: formula.to_a}, costly)
        self.kept = self.pullback.loaded  # the pairs that the mean leaves for the pullback

        # Data and depths can lie on a threshold. Particles have a density, so a pair does so only by design.
        compared = {index for index in before_a_jump(nodes, COMPARISONS) if sides[index] != Side.BOTH}
        self.strict = compared | before_a_jump(nodes, ["round"])

        passes = self.mean, self.pullback
        self.separates = not any(ledger.slots for each in passes for ledger in each.ledgers.values())
        self.is_wide = any(each.inners or each.multiplied for each in passes)
        self.operations = units.repeats * sum(each.operations for each in passes)  # for each pair


plan_of = cache(Plan)
