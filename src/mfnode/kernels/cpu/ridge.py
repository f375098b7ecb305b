"""The ridge field as a formula for one output, a1 act(w . z + b), repeated for each of the d outputs."""

from functools import cache, reduce

from mfnode.dynamics.ridge import Ridge
from mfnode.kernels.cpu.plan import WIDE, Units
from mfnode.kernels.formula import LEAVES, Formula, Graph


def _built_in(graph: Graph, activation: str, u: int) -> tuple[int, int]:
    """The activation, and its slope as a function of its value."""
    node, one, half = graph.node, graph.constant(1), graph.constant(0.5)
    if activation == "tanh":
        y = node("rough_tanh", u)
        return y, node("sub", one, node("mul", y, y))
    if activation == "sigmoid":
        y = node("add", half, node("mul", half, node("rough_tanh", node("mul", half, u))))
        return y, node("sub", y, node("mul", y, y))
    y = node("softplus", u)
    return y, node("neg", node("moderate_expm1", node("neg", y)))


def _traced(graph: Graph, activation: Formula, u: int) -> tuple[int, int]:
    copies: list[int] = []
    for name, *operands in activation.nodes:
        if name in LEAVES and name != "constant":
            copies.append(u if name == "z" else graph.constant(1))
        else:
            copies.append(
                graph.node(name, *(operands if name == "constant" else (copies[at] for at in operands)))
            )
    return copies[activation.values[0]], copies[activation.to_x[0]]


@cache
def _units(dim: int, inputs: int, bias: bool, activation: str | Formula) -> Units:
    graph = Graph(limited=False)
    node = graph.node
    z = [node("z", m) for m in range(dim + inputs)] + [graph.constant(1)] * bias
    a1, *weights = (node("a", c) for c in range(1 + len(z)))
    terms = [node("mul", w, entry) for w, entry in zip(weights, z, strict=True)]
    u = reduce(lambda total, term: node("add", total, term), terms[::-1])  # from the bias, each product fuses
    y, slope = (
        _traced(graph, activation, u) if isinstance(activation, Formula) else _built_in(graph, activation, u)
    )

    p = node("p", 0)
    delta = node("mul", p, slope)
    if dim >= WIDE:  # one more product for each pair, so that the samples' tables serve all the outputs
        delta = node("whole", delta)
    to_u = node("mul", a1, delta)
    to_x = [node("mul", w, to_u) for w in weights[:dim]]
    to_a = [node("mul", p, y), *(node("mul", entry, to_u) for entry in z)]

    columns = Ridge(dim, inputs, bias).columns().tolist()
    places = [
        (0, 1),
        *((first, second - first) for first, second in zip(columns[0], columns[1 % dim], strict=True)),
    ]
    return Units(graph.formula([node("mul", a1, y)], to_x, to_a), dim, tuple(places))


def units(field: Ridge, activation: str | Formula) -> Units:
    return _units(field.dim, field.inputs, field.bias, activation)
