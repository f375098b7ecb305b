"""The source of the three kernels of a gradient: `forward`, `backward` and `to_a`.

Given the particles, no sample needs another. So a program takes its own samples through all the layers, and
`dynamics.integrators` writes each layer. The state has a last component for the running cost, if there is one.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

from mfnode.dynamics import integrators
from mfnode.dynamics.integrators import Stages
from mfnode.kernels.gpu.tiles import Tile
from mfnode.kernels.gpu.units import Place
from mfnode.kernels.gpu.walk import Walk, address, addresses, block, number, runs_of, stores

_TILE = ("ROWS", "UNITS", "COLUMNS", "UNROLL")

_HEAD = """\
def {name}(t, dt, {tensors}, {strides}, layers: tl.int32, cells: tl.int32, rows: tl.int32, columns: tl.int32,
           span: tl.int32, {tile}):
    tiles = (rows + (ROWS - 1)) // ROWS
    system = (tl.program_id(0) // tiles).to(tl.int64)
    row = (tl.program_id(0) % tiles) * ROWS + tl.arange(0, ROWS)[:, None, None]
    row_read = tl.minimum(row, rows - 1)
    unit = tl.arange(0, UNITS)[None, :, None]
    unit_read, has_unit = tl.minimum(unit, {units} - 1), unit < {units}
    lane = tl.arange(0, COLUMNS)[None, None, :]
    first = tl.program_id(1) * span
    last = tl.minimum(first + span, columns)
    length = tl.load(dt)
"""

_FORWARD = """\
{start}
    for layer in range(layers):
        cell = layer * cells // layers
{layer}
    stage = layers * {stages}
{end}
"""

_BACKWARD = """\
{start}
    for undone in range(layers):
        layer = layers - 1 - undone
        cell = layer * cells // layers
{layer}
    stage = layers * {stages}
{end}
"""

_TO_A = """\
    layer = system % layers
    system = system // layers
    cell = layer * cells // layers
{start}
    for stage in range(layer * {stages}, (layer + 1) * {stages}):
{walk}
    out += tl.program_id(1) * (tl.num_programs(0) // tiles // layers * out_system)
{end}
"""


@dataclass(frozen=True)
class _State:
    """The source of the tiles that hold a program's states, with the arithmetic that an integrator needs."""

    tiles: tuple[str, ...]
    dtype: str

    def add(self, other: Self, *, alpha: float = 1) -> "_State":
        terms = zip(self.tiles, other.mul(alpha).tiles, strict=True)
        return _State(tuple(f"({ours} + {theirs})" for ours, theirs in terms), self.dtype)

    def mul(self, other: float) -> "_State":
        if other == 1:
            return self
        return _State(tuple(f"({tile} * {number(other, self.dtype)})" for tile in self.tiles), self.dtype)


class Kernel(NamedTuple):
    source: str
    tensors: tuple[str, ...]
    tile: Tile


class _Sweep:
    """The statements of a sweep. Each stage stores its state, which the walk and later kernels read."""

    def __init__(self, walk: Walk, places: Iterable[Place], stages: Stages, tile: Tile) -> None:
        self.walk, self.runs, self.stages = walk, runs_of(places, tile.columns), stages
        self.state = _State(tuple(f"state{index}" for index in range(len(self.runs))), walk.dtype)
        self.statements: list[str] = []

    def read(self, tensor: str) -> list[str]:
        """The state's tiles from a tensor that has no running cost."""
        dim = self.walk.units.dim
        return [
            f"tl.load({addresses(run, tensor)}, mask=lane < {min(len(run), dim - run[0].first)}, other=0)"
            for run in self.runs
        ]

    def written(self, template: str, start: list[str], layer: Callable[..., _State]) -> str:
        """Without stages, the layer replaces the state by its slope."""
        end = (
            layer(self.stages, 1.0, self.state, self._slope_at)
            if self.stages
            else self._slope_at(0, self.state)
        )
        return template.format(
            start=block(_assigned(self.state.tiles, start), depth=1),
            layer=block([*self.statements, *_assigned(self.state.tiles, end.tiles)], depth=2),
            stages=len(self.stages) or 1,
            end=block(stores(self.runs, self.state.tiles), depth=1),
        )

    def _slope_at(self, stage: int, point: _State) -> _State:
        """The walk's totals there, times dt. The running cost's adjoint has none, and so stays as it is."""
        slopes = tuple(f"slope{stage}_{index}" for index in range(len(self.runs)))
        self.statements += [
            f"stage = layer * {len(self.stages) or 1} + {stage}",
            *stores(self.runs, point.tiles),
            "tl.debug_barrier()",  # other threads of this program read them
            *self.walk.start(),
            self.walk.add_columns(),
            *_assigned(slopes, (f"length * {total}" for total in self.walk.totals(self.runs))),
        ]
        return _State(slopes, self.walk.dtype)


def forward(walk: Walk, stages: Stages, tile: Tile) -> Kernel:
    """From `xi`, it fills `x` with the point of each stage, and then the last node."""
    sweep = _Sweep(walk, walk.outputs, stages, tile)
    body = sweep.written(_FORWARD, sweep.read("xi"), integrators.layer)
    return _kernel("forward", walk, ("x", "xi", "a", "mass", "zeta"), body, tile)


def backward(walk: Walk, stages: Stages, tile: Tile) -> Kernel:
    """From the `source` at each layer's end, it fills `p` with the adjoint of each stage, and then P at 0."""
    dim = walk.units.dim
    sweep = _Sweep(walk, (Place("p", index) for index in range(dim + walk.units.running)), stages, tile)
    weight = f"tl.load({address(Place('w', 0), 'row_read')})"  # the running cost's adjoint
    start = [f"tl.where(lane == {dim - run[0].first}, {weight}, 0)" for run in sweep.runs]
    sweep.statements += [
        f"{tile} += {load}" for tile, load in zip(sweep.state.tiles, sweep.read("source"), strict=True)
    ]
    body = sweep.written(_BACKWARD, start, integrators.layer_adjoint)
    return _kernel("backward", walk, ("p", "source", "w", "x", "a", "mass", "zeta"), body, tile)


def to_a(walk: Walk, stages: Stages, tile: Tile) -> Kernel:
    """grad_a h in all the layers. Each part of the samples has its own copy of `out`."""
    runs = runs_of(walk.outputs, tile.columns)
    body = _TO_A.format(
        start=block(walk.start(), depth=1),
        stages=len(stages) or 1,
        walk=block([walk.add_columns()], depth=2),
        end=block(stores(runs, walk.totals(runs)), depth=1),
    )
    return _kernel("to_a", walk, ("out", "p", "x", "a", "zeta"), body, tile)


def _assigned(names: Iterable[str], values: Iterable[str]) -> list[str]:
    return [f"{name} = {value}" for name, value in zip(names, values, strict=True)]


def _kernel(name: str, walk: Walk, tensors: tuple[str, ...], body: str, tile: Tile) -> Kernel:
    axes = "system", "slot", "component"
    head = _HEAD.format(
        name=name,
        tensors=", ".join(tensors),
        strides=", ".join(f"{tensor}_{axis}: tl.int64" for tensor in tensors for axis in axes),
        tile=", ".join(f"{size}: tl.constexpr" for size in _TILE),
        units=walk.units.count,
    )
    return Kernel(head + body, tensors, tile)
