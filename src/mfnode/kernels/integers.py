"""Interval bounds that show when integer arithmetic is exact in a formula, whose numbers are all floating-point."""

from collections.abc import Iterable
from itertools import product

import torch

from mfnode.kernels.formula import COMPARISONS, Graph, NotAFormula

Interval = tuple[float, float]

_MAX_EXACT = 2**24 - 1  # float32 holds every integer up to this


class IntegerBounds:
    """The least and greatest value of each integer-valued node of `graph`."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._intervals: list[Interval | None] = []  # None for a node that may not be an exact integer

    def require_exact(self, nodes: Iterable[int], dtype: torch.dtype) -> None:
        """Raise unless each of `nodes` is always an integer that neither wraps in `dtype` nor is rounded."""
        least, greatest = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        for node in nodes:
            interval = self._get_interval(node)
            if interval is None or interval[0] < least or interval[1] > greatest:
                raise NotAFormula(f"its arithmetic in {dtype} may overflow or be rounded")

    def _get_interval(self, node: int) -> Interval | None:
        for name, *operands in self._graph.nodes[len(self._intervals) : node + 1]:
            interval = self._compute_interval(name, operands)
            self._intervals.append(interval if interval and max(map(abs, interval)) <= _MAX_EXACT else None)
        return self._intervals[node]

    def _compute_interval(self, name: str, operands: list) -> Interval | None:
        if name == "constant":
            value = float.fromhex(operands[0])
            return (value, value) if value.is_integer() else None
        if name in COMPARISONS:
            return 0, 1
        if name not in ("add", "sub", "mul", "neg", "abs", "round", "where"):
            return None
        known = [self._intervals[node] for node in (operands[1:] if name == "where" else operands)]
        if len(intervals := [interval for interval in known if interval]) < len(known):
            return None
        # Each operation takes its extremes at the ends of its operands' intervals, or at 0.
        ends = list(product(*intervals))
        match name:
            case "add":
                values = [a + b for a, b in ends]
            case "sub":
                values = [a - b for a, b in ends]
            case "mul":
                values = [a * b for a, b in ends]
            case "neg":
                values = [-a for (a,) in ends]
            case "abs":
                values = [0, *(abs(a) for (a,) in ends)]
            case _:
                values = [value for interval in intervals for value in interval]
        return min(values), max(values)
