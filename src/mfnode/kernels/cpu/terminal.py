"""Add a cost's gradient at one node to P, for a slice of samples. At the last node it is P_T of (11).

In its formula ("z", m) is the state, ("a", m) is zeta, and ("p", 0) is the sample's weight.
"""

from functools import cache, partial

from mfnode.kernels.cpu.code import Code, Int
from mfnode.kernels.cpu.emitter import COMPARISONS, Emitter, before_a_jump
from mfnode.kernels.cpu.layer import ROW
from mfnode.kernels.cpu.tiles import Tile
from mfnode.kernels.formula import Formula, Graph


@cache
def squared_error(state: int, targets: int) -> Formula:
    graph = Graph(limited=False)
    twice = graph.node("add", graph.node("p", 0), graph.node("p", 0))
    errors = [
        graph.node("sub", graph.node("z", state - targets + m), graph.node("a", m)) for m in range(targets)
    ]
    to_x = [graph.zero] * (state - targets) + [graph.node("mul", error, twice) for error in errors]
    return graph.formula([], to_x, [])


def write(code: Code, formula: Formula) -> None:
    """The arguments are rows of scratch, how many of their lanes are used, and the cells in the mean."""
    nodes, strict = formula.nodes, before_a_jump(formula.nodes, ("round", *COMPARISONS))
    with code.function("terminal", 6) as (z, zeta, weight, out, lanes, cells):
        rows = {"z": code.array(z, ROW), "a": code.array(zeta, ROW), "p": code.array(weight, ROW)}

        def leaf(lane: Int, index: int) -> Tile:
            name, m = nodes[index]
            entries = rows[name][m, lane].vector()
            return entries / code.as_real(cells) if name == "p" else entries

        for lane in code.loop(lanes, code.lanes):
            emitter = Emitter(code, nodes, strict, partial(leaf, lane))
            for m, root in enumerate(formula.to_x):
                code.array(out, ROW)[m, lane].add(emitter.value(root))
