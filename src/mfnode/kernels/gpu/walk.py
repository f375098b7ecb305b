"""Write a `Formula` as Triton source. The mean and both halves of the pullback are one kind of sum:

    total[row] = sum over columns of mass[column] * formula(row, column)

For the mean and the gradient in x, rows are samples and columns particles. For the gradient in a it is the
other way round. A program owns a tile [ROWS, UNITS, COLUMNS] and walks along the columns, so it needs no
atomic, and a row's sum has one order.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from textwrap import indent
from typing import Literal

from mfnode.kernels.formula import LEAVES, NotAFormula, needed
from mfnode.kernels.gpu.units import Place, Units

Run = list[Place]  # consecutive components, which one tile holds in its columns, or lanes

_INFIX = {"add": "+", "sub": "-", "mul": "*"}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
# CUDA's maths library, which torch calls too. Triton's own `/`, `sqrt` and `exp` are approximations.
LIBRARY = {"div": "div_rn", "sqrt": "sqrt_rn", "round": "rint"} | {
    name: name
    for name in ("exp", "expm1", "log", "log1p", "log2", "log10", "pow", "sin", "cos", "atan", "erf", "tanh")
}
# The library's float32 tanh branches, so a thread's rows cannot overlap. This one is within 1e-6 of the value.
_TANH = (
    "tl.where(tl.abs({x}) < 0.25, {x} * (1 + {x} * {x} * (-1 / 3 + {x} * {x} * (2 / 15 - {x} * {x} * (17 / 315)))),"
    " 1 - libdevice.fast_dividef({two}, tl.exp2({x} * {doubling}) + 1))"
)
# A tensor is [systems, slots, entries, components], with entries innermost. Its slot is the layer, or one of these.
_SLOTS = {"x": "stage", "p": "stage", "zeta": "cell", "xi": "0", "w": "0"}

# Past the end stands the last entry again, with no mass, since a formula may be infinite at 0.
_WALK = """\
{row_loads}
for start in tl.range(first, last, COLUMNS, loop_unroll_factor=UNROLL):
    column = start + lane
    column_read = tl.minimum(column, last - 1)
    share = tl.where((column < last) & has_unit, {mass}, 0)
{body}"""


@dataclass(frozen=True)
class Walk:
    """One of the three sums, as statements of a kernel."""

    units: Units
    name: Literal["mean", "to_x", "to_a"]
    dtype: str

    @cached_property
    def outputs(self) -> dict[Place, int]:
        """The node that is summed into each component."""
        formula = self.units.formula
        if self.name == "mean":
            return {Place("x", index, 1): node for index, node in enumerate(formula.values)}
        if self.name == "to_x":
            return {Place("p", index): node for index, node in enumerate(formula.to_x[: self.units.dim])}
        return {self.units.parameter("out", index): node for index, node in enumerate(formula.to_a)}

    @cached_property
    def nodes(self) -> list[int]:
        return needed(self.units.formula.nodes, self.outputs.values(), set())

    def loaded(self, in_rows: bool) -> list[Place]:
        """What it reads for each row, or for each column."""
        nodes = (self.units.formula.nodes[index] for index in self.nodes)
        places = sorted(self.units.leaf(*node) for node in nodes if node[0] in ("z", "a", "p"))
        return [place for place in places if ((place.tensor == "a") == (self.name == "to_a")) == in_rows]

    def start(self) -> list[str]:
        zeros = f"tl.full([ROWS, UNITS, COLUMNS], 0, tl.{self.dtype})"
        return [f"sum{index} = {zeros}" for index in range(len(self.outputs))]

    def add_columns(self) -> str:
        """The columns from `first` to `last`, at the `layer`, `cell` and `stage` at hand."""
        # The pullback is linear in the adjoint, which takes the mass once for all of its terms.
        weigh = "share * " if self.name == "mean" else ""
        body = [
            *self._loads(in_rows=False),
            *(f"v{index} = {self._expression(index)}" for index in self.nodes),
            *(f"sum{index} += {weigh}v{node}" for index, node in enumerate(self.outputs.values())),
        ]
        mass = f"tl.load({address(Place('mass', 0), 'column_read')})"
        return _WALK.format(
            row_loads=block(self._loads(in_rows=True), depth=0),
            mass=number(1.0, self.dtype) if self.name == "to_a" else mass,
            body=block(body, depth=1),
        )

    def totals(self, runs: list[Run]) -> list[str]:
        """Of each run of outputs, in one tile. All units add to the gradient in x."""
        sums = {place: f"sum{index}" for index, place in enumerate(self.outputs)}
        totals = []
        for run in runs:
            total = f"tl.full([ROWS, UNITS, COLUMNS], 0, tl.{self.dtype})"
            for lane, place in enumerate(run):
                if place in sums:
                    total = (
                        f"tl.where(lane == {lane}, tl.reduce({sums[place]}, 2, add, keep_dims=True), {total})"
                    )
            totals.append(f"tl.reduce({total}, 1, add, keep_dims=True)" if self.name == "to_x" else total)
        return totals

    def _loads(self, in_rows: bool) -> list[str]:
        return [
            f"{move}\n{place.tensor}{place.first} = tl.load({place.tensor}_at)"
            for place, move in _moves(self.loaded(in_rows), "row_read" if in_rows else "column_read")
        ]

    def _expression(self, index: int) -> str:
        name, *operands = self.units.formula.nodes[index]
        if name in LEAVES:
            return self._leaf(name, *operands)
        values = [f"v{operand}" for operand in operands]
        if name in _INFIX:
            return f" {_INFIX[name]} ".join(values)
        if name in _COMPARISONS:
            return f"({values[0]} {_COMPARISONS[name]} {values[1]}).to(tl.{self.dtype})"
        if (name, self.dtype) == ("tanh", "float32"):
            return _TANH.format(x=values[0], two=number(2.0, self.dtype), doubling=2 / math.log(2))
        if name in LIBRARY:
            return f"libdevice.{LIBRARY[name]}({', '.join(values)})"
        if name == "where":
            return f"tl.where({values[0]} != 0, {values[1]}, {values[2]})"
        if name == "neg":
            return f"{values[0]} * -1"  # Triton's minus is 0 - x, which loses the sign of a zero
        if name == "abs":
            return f"tl.abs({values[0]})"
        raise NotAFormula(f"it uses {name}")

    def _leaf(self, name: str, which: str | int) -> str:
        if name == "constant":
            return number(float.fromhex(str(which)), self.dtype)
        if name == "t":
            return f"tl.full([1, 1, 1], tl.load(t + stage), tl.{self.dtype})"
        place = self.units.leaf(name, int(which))
        return f"{place.tensor}{place.first}" + (" * share" if name == "p" else "")


def number(value: float, dtype: str) -> str:
    return f'tl.full([1, 1, 1], float("{value!r}"), tl.{dtype})'


def address(place: Place, entry: str) -> str:
    name, first, stride = place
    slot = _SLOTS.get(name, "layer")
    start = f"{name} + (system * {name}_system + {slot} * {name}_slot + {first} * {name}_component)"
    return (
        f"{start} + unit_read * ({stride} * {name}_component) + {entry}" if stride else f"{start} + {entry}"
    )


def runs_of(places: Iterable[Place], lanes: int) -> list[Run]:
    runs: list[Run] = []
    for place in places:
        if runs and len(runs[-1]) < lanes and place == runs[-1][-1].following:
            runs[-1].append(place)
        else:
            runs.append([place])
    return runs


def addresses(run: Run, tensor: str) -> str:
    """In the program's own rows."""
    return f"{address(run[0]._replace(tensor=tensor), 'row_read')} + lane * {tensor}_component"


def stores(runs: list[Run], values: Iterable[str]) -> list[str]:
    statements = []
    for run, value in zip(runs, values, strict=True):
        mask = f"(row < rows) & (lane < {len(run)})" + (" & has_unit" if run[0].stride else "")
        statements.append(f"tl.store({addresses(run, run[0].tensor)}, {value}, mask={mask})")
    return statements


def _moves(places: Iterable[Place], entry: str) -> Iterator[tuple[Place, str]]:
    """Each place, with the statement that brings its tensor's pointer there from the place before."""
    following = None
    for place in places:
        name = place.tensor
        move = f"+= {name}_component" if place == following else f"= {address(place, entry)}"
        yield place, f"{name}_at {move}"
        following = place.following


def block(statements: Iterable[str], depth: int) -> str:
    return indent("\n".join(statements), "    " * depth)
