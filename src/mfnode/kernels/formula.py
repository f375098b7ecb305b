"""A function of one sample and one particle, with its pullback, as a list of operations on numbers."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

# An operation's name and the indices of its operands. A leaf is ("constant", hex digits), ("t", 0),
# or a component of the state and inputs, the particle or the adjoint: ("z", m), ("a", c), ("p", j).
Node = tuple
LEAVES = ("constant", "t", "z", "a", "p")
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
# What a formula is made of: torch's names, with their numbers of operands. Comparisons give 0 or 1.
OPERATIONS = {
    **dict.fromkeys(("neg", "abs", "round", "sqrt", "exp", "expm1", "log", "log2", "log10", "log1p"), 1),
    **dict.fromkeys(("sin", "cos", "atan", "erf", "tanh"), 1),
    **dict.fromkeys(("add", "sub", "mul", "div", "pow", *COMPARISONS), 2),
    "where": 3,
}
MOST_NODES = 4000  # compiling this many takes most of a minute
_TOO_LARGE = f"it has more than {MOST_NODES:,} operations on numbers"


class NotAFormula(Exception):
    """The function does something that the kernels cannot. The text says what."""


class Formula(NamedTuple):
    nodes: tuple[Node, ...]  # each comes after its operands
    values: tuple[int, ...]
    to_x: tuple[int, ...]
    to_a: tuple[int, ...]

    @property
    def inputs(self) -> int:
        """How many of the first components of zeta it reads."""
        return max([0, *(m + 1 - len(self.values) for name, m, *_ in self.nodes if name == "z")])

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()[:24]


class Graph:
    """Nodes, each listed once, starting with some given ones. A user's are `limited` in number."""

    def __init__(self, nodes: Sequence[Node] = (), limited: bool = True) -> None:
        self.nodes, self._limited = list(nodes), limited
        self._index = {node: index for index, node in enumerate(nodes)}
        self.zero, self._one = self.constant(0), self.constant(1)

    def constant(self, number: float) -> int:
        return self.node("constant", float(number).hex())

    def node(self, name: str, *operands: Any) -> int:
        if name in ("add", "mul"):
            a, b = operands = tuple(sorted(operands))
            if (idle := self.zero if name == "add" else self._one) in operands:
                return b if a == idle else a
        if (node := (name, *operands)) not in self._index:
            if self._limited and len(self.nodes) > 4 * MOST_NODES:
                raise NotAFormula(_TOO_LARGE)
            self._index[node] = len(self.nodes)
            self.nodes.append(node)
        return self._index[node]

    def formula(self, *outputs: list[int]) -> Formula:
        """Only what the outputs need, numbered in the order of `needed`."""
        nodes = self.nodes
        order = needed(nodes, (root for roots in outputs for root in roots), set())
        if self._limited and len(order) > MOST_NODES:
            raise NotAFormula(_TOO_LARGE)
        new = {old: index for index, old in enumerate(order)}
        kept = (nodes[old] for old in order)
        return Formula(
            tuple(node if node[0] in LEAVES else (node[0], *map(new.get, node[1:])) for node in kept),
            *(tuple(new[root] for root in roots) for roots in outputs),
        )


def hamiltonian_of(formula: Formula) -> Formula:
    """A field that is zero, and whose pullback gives p . phi in the place of the first parameter's gradient."""
    graph = Graph(formula.nodes, limited=False)
    total = graph.zero
    for j, value in enumerate(formula.values):
        total = graph.node("add", total, graph.node("mul", graph.node("p", j), value))
    return graph.formula([graph.zero] * len(formula.values), [], [total])


def needed(nodes: Sequence[Node], roots: Iterable[int], done: set[int]) -> list[int]:
    """What the roots need and is not yet `done`, depth first, which keeps few values alive at a time."""
    order, waiting = [], list(roots)[::-1]
    while waiting:
        name, *operands = nodes[index := waiting[-1]]
        if name not in LEAVES and (missing := [operand for operand in operands if operand not in done]):
            waiting += missing[::-1]
        elif waiting.pop() not in done:
            done.add(index)
            order.append(index)
    return order
