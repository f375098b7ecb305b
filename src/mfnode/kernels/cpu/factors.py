"""Cut each node of a formula into terms (a function of the sample) (one of the particle) (one of both).

Only the last factor costs N1 N2 evaluations. A term without it separates, and its sum costs N1 + N2.
"""

from enum import IntFlag
from typing import Any, NamedTuple

from mfnode.kernels.formula import LEAVES, Formula, Graph

_FEW = 4  # terms that a product is multiplied out over


class Side(IntFlag):
    """What a node depends on."""

    NEITHER = 0
    SAMPLE = 1
    PARTICLE = 2
    BOTH = 3

    @property
    def other(self) -> "Side":
        return Side(Side.BOTH - self)


class Term(NamedTuple):
    sample: int
    particle: int  # with any constant
    pair: int | None

    def on(self, side: Side) -> int:
        return self.sample if side == Side.SAMPLE else self.particle


_LEAVES = {
    "constant": Side.NEITHER,
    "t": Side.NEITHER,
    "z": Side.SAMPLE,
    "p": Side.SAMPLE,
    "a": Side.PARTICLE,
}
MASS = "a", -1  # a leaf: the particle's weight in the mean


class Factors:
    """A formula's nodes under their own numbers, followed by those of their factors."""

    def __init__(self, formula: Formula) -> None:
        self._graph = Graph(formula.nodes, limited=False)
        self.nodes = self._graph.nodes
        self.sides: list[Side] = []
        self.zero, self.one, self._minus_one = (self.node("constant", float(n).hex()) for n in (0, 1, -1))
        self._most_terms = len(formula.nodes)
        self.terms: list[list[Term]] = []  # several, only if all of them separate
        self.summands: list[list[Term]] = []  # the same, but that any sum is opened
        for index in range(len(formula.nodes)):
            terms, summands = self._cut(index)
            self.terms.append(terms)
            self.summands.append(summands)

    def node(self, name: str, *operands: Any) -> int:
        index = self._graph.node(name, *operands)
        for name, *inputs in self.nodes[len(self.sides) :]:
            side = _LEAVES.get(name, Side.NEITHER)
            for each in () if name in LEAVES else inputs:
                side |= self.sides[each]
            self.sides.append(side)
        return index

    def _whole(self, index: int) -> Term:
        """The node as one term."""
        if self.sides[index] == Side.BOTH:
            return Term(self.one, self.one, index)
        if self.sides[index] == Side.SAMPLE:
            return Term(index, self.one, None)
        return Term(self.one, index, None)

    def _cut(self, index: int) -> tuple[list[Term], list[Term]]:
        """A node's `terms` and its `summands`."""
        name, *operands = self.nodes[index]
        terms = [self._whole(index)]
        if self.sides[index] != Side.BOTH:
            return terms, terms
        if name in ("add", "sub"):
            first, second = (self.summands[each] for each in operands)
            if len(first) + len(second) > self._most_terms:
                return terms, terms
            if name == "sub":
                second = self._scaled(second, self._whole(self._minus_one))
            summands = first + second
            separates = all(term.pair is None for term in summands)
            return summands if separates else terms, summands
        if name == "neg":
            terms = self._product(operands[0], self._minus_one)
        elif name == "mul":
            terms = self._product(*operands)
        elif name == "div" and self.sides[operands[1]] != Side.BOTH:
            terms = self._product(operands[0], self.node("div", self.one, operands[1]))
        return terms, terms

    def _product(self, a: int, b: int) -> list[Term]:
        """Two sums are never multiplied out: x^2 - 2 x a + a^2 loses the digits that (x - a)^2 keeps."""
        for total, factor in ((a, b), (b, a)):
            terms, side = self._terms(total), self.sides[factor]
            if side == Side.NEITHER or (side != Side.BOTH and len(terms) <= _FEW):
                return self._scaled(terms, self._whole(factor))
        return self._scaled([self._single(a)], self._single(b))

    def _single(self, index: int) -> Term:
        first, *more = self._terms(index)
        return self._whole(index) if more else first

    def _terms(self, index: int) -> list[Term]:
        return self.terms[index] if self.sides[index] == Side.BOTH else [self._whole(index)]

    def _scaled(self, terms: list[Term], by: Term) -> list[Term]:
        def pair(own: int | None) -> int | None:
            if own is None or by.pair is None:
                return by.pair if own is None else own
            return self.node("mul", own, by.pair)

        return [
            Term(
                self.node("mul", term.sample, by.sample),
                self.node("mul", term.particle, by.particle),
                pair(term.pair),
            )
            for term in terms
        ]
