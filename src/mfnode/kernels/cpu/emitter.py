"""Write the nodes of a formula as operations on tiles."""

import operator
from collections.abc import Callable, Collection, Sequence
from functools import partial

from mfnode.kernels.cpu import elementary
from mfnode.kernels.cpu.code import Code
from mfnode.kernels.cpu.tiles import Tile, intrinsic, nearest, where
from mfnode.kernels.formula import COMPARISONS, LEAVES, Node, needed

_OPERATIONS: dict[str, Callable[..., Tile]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", *COMPARISONS)},
    **{name: getattr(elementary, name) for name in elementary.NAMES},
    "div": operator.truediv,
    "pow": elementary.power,
    "sqrt": partial(intrinsic, "sqrt"),
    "round": nearest,
    "where": where,
    "whole": lambda x: x,  # which `factors` does not look into
}
# These take simple values at simple arguments, such as 3 at log10(1000), which only the C library hits exactly.
_IN_THE_C_LIBRARY = ("exp", "log", "log2", "log10", "pow", "sin", "cos")


def before_a_jump(nodes: Sequence[Node], jumps: Collection[str]) -> set[int]:
    """The nodes that operations of these names depend on. There, a rounding can change a result by 1."""
    return set(
        needed(nodes, (each for name, *operands in nodes if name in jumps for each in operands), set())
    )


class Emitter:
    """`fetch` gives the tile of a leaf or of a node in `given`. The nodes in `strict` are rounded as in torch."""

    def __init__(
        self,
        code: Code,
        nodes: Sequence[Node],
        strict: Collection[int],
        fetch: Callable[[int], Tile],
        given: Collection[int] = (),
    ) -> None:
        self._code, self._nodes, self._strict, self._fetch = code, nodes, strict, fetch
        self._done = set(given)
        self._tiles: dict[int, Tile] = {}

    def value(self, root: int) -> Tile:
        for index in [] if root in self._done else needed(self._nodes, [root], self._done):
            name, *operands = self._nodes[index]
            if name not in LEAVES:
                self._tiles[index] = self._operation(
                    name, list(map(self._known, operands)), index in self._strict
                )
        return self._known(root)

    def _known(self, index: int) -> Tile:
        if index not in self._tiles:
            name, first, *_ = self._nodes[index]
            self._tiles[index] = (
                self._code.constant(float.fromhex(first)) if name == "constant" else self._fetch(index)
            )
        return self._tiles[index]

    def _operation(self, name: str, operands: list[Tile], is_strict: bool) -> Tile:
        if is_strict and name in _IN_THE_C_LIBRARY:
            return intrinsic(name, *operands)
        with self._code.rounding_each_operation(is_strict):
            return _OPERATIONS[name](*operands)
