"""The loop over layers, forward and back, for any field. It calls the functions of `layer` by their addresses.

A slice of samples goes forward and straight back, so the pullback finds what the mean kept still in the cache.
The sums are cut by the shapes alone, never by the number of threads, so threads change no bit.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from mfnode.dynamics.integrators import Stages
from mfnode.kernels.cpu.code import I64, Array, Code, Index, Int, rounded_up
from mfnode.kernels.cpu.layer import ROW, Arguments


class Sizes(NamedTuple):
    """Whole numbers in Python, and `Int`s in the code that is written."""

    samples: Any
    layers: Any
    particles: Any
    width: Any  # the particles, padded
    params: Any
    dim: Any
    state: Any  # dim, and one more for a running cost
    inputs: Any
    cells: Any
    targets: Any
    multiple: Any  # of samples, which a slice is padded to
    size: Any  # of a slice
    parts: Any  # of a system. They take its slices by turns
    slots: Any  # stages whose pairs are kept. The others' are computed again
    slot_size: Any
    spare_size: Any
    mean: Any  # the addresses of the field's functions
    pullback: Any

    def scratch_rows(self, order: int) -> list[Any]:
        """The rows of each array at the start of a worker's scratch. The spare and the slots follow."""
        points = (self.layers * order + 1) * (self.state + self.inputs)
        return [points, self.state, self.state, self.state, self.state, self.targets, 1]


class Arrays(NamedTuple):
    """x[k + 1] = keep x[k] + dt sum_j b_j mean_k(stage j) from x[0] = xi, and its adjoint.

    All but the first two are addresses, and 0 stands for a term that is absent or a result that is not wanted.
    """

    systems: Any
    has_masses: Any  # 0 if all the clouds share one row of them
    xi: Any  # [B, dim, N1]
    path: Any  # [B, cells, inputs, N1]
    theta: Any  # [B, n, p, width]
    mass: Any  # [B, n, width]
    numbers: Any  # dt, keep, and the depth t of each stage
    x: Any = 0  # [B, n + 1, state, N1]
    weight: Any = 0  # [N1]
    source: Any = 0  # [B, n, dim, N1]: the cost's own gradient at the nodes after the first
    terminal: Any = 0  # the function that adds it at the end of each cell, of which a terminal cost has one
    zeta: Any = 0  # [B, cells, targets, N1]
    to_xi: Any = 0  # [B, dim, N1]
    drift: Any = 0  # [parts, B, n, p, width]


def claimed(code: Code, tasks: Int, counter: Int, grain: Int) -> Iterator[Int]:
    """The tasks that fall to this worker. All the workers take `grain` at a time, from one counter."""
    builder = code.builder
    again, done = builder.append_basic_block(), builder.append_basic_block()
    builder.branch(again)
    builder.position_at_end(again)
    taken = builder.atomic_rmw(
        "add", builder.inttoptr(counter.value, I64.as_pointer()), grain.value, "monotonic"
    )
    first = Int(code, taken)
    yield from code.loop((first + grain).at_most(tasks), start=first)
    builder.cbranch(first < tasks, again, done)
    builder.position_at_end(done)


def write(code: Code, stages: Stages) -> None:
    """`part` does one part of one system, and `sweep` is a worker that does parts until none is left."""
    with code.function("part", 6) as (address, scratch, system, part, theta, drift):
        sizes, arrays = code.read_tuples(address, Sizes, Arrays)
        arrays = arrays._replace(theta=theta, drift=drift)  # those of this system alone
        with code.when(drift > 0):
            for entry in code.loop(sizes.layers * sizes.params * sizes.width, code.lanes):
                code.array(drift)[entry].store(code.constant(0))
        for first in code.loop(sizes.samples, sizes.parts * sizes.size, start=part * sizes.size):
            piece = _Slice(code, sizes, arrays, stages, scratch, system, first)
            piece.forward()
            with code.when(drift > 0):
                piece.backward()

    with code.function("sweep", 4) as (address, scratch, counter, grain):
        sizes, arrays = code.read_tuples(address, Sizes, Arrays)
        size = sizes.layers * sizes.params * sizes.width
        thetas = code.array(arrays.theta, size)
        drifts = code.array(arrays.drift, size * arrays.drift.at_most(1))  # the address 0 stays 0
        for task in claimed(code, arrays.systems * sizes.parts, counter, grain):
            system, part = task // sizes.parts, task % sizes.parts
            out = drifts[part * arrays.systems + system]
            code.call("part", address, scratch, system, part, thetas[system], out)


class _Slice:
    def __init__(
        self, code: Code, sizes: Sizes, arrays: Arrays, stages: Stages, scratch: Int, system: Int, first: Int
    ) -> None:
        self.code, self.sizes, self.arrays, self.stages = code, sizes, arrays, stages
        self.system, self.first = system, first
        self.count = (sizes.samples - first).at_most(sizes.size)
        self.lanes = rounded_up(self.count, sizes.multiple)
        self.last = sizes.layers * len(stages)

        pieces, free = [], code.array(scratch, ROW)
        for rows in sizes.scratch_rows(len(stages)):
            pieces.append(free)
            free = free.below(rows)
        points, self.rate, self.p, self.before, self.paired, self.zeta, self.weight = pieces
        self.z = points.shaped((sizes.state + sizes.inputs) * ROW, ROW)  # at each stage, and at the end
        self.spare, self.kept = free, free.shifted(sizes.spare_size).shaped(sizes.slot_size)
        self.dt, self.keep = (code.array(self.arrays.numbers)[at] for at in (0, 1))

    def forward(self) -> None:
        code, sizes, z, rate = self.code, self.sizes, self.z, self.rate
        self._clear(z[0])
        self._take(z[0], self._samples(self.arrays.xi, self.system, sizes.dim), sizes.dim)
        for k in code.loop(sizes.layers):
            node, end = k * len(self.stages), (k + 1) * len(self.stages)
            cell = self.system * sizes.cells + k * sizes.cells // sizes.layers
            inputs = self._samples(self.arrays.path, cell, sizes.inputs)
            for j, (c, b) in enumerate(self.stages):
                point = z[node + j]
                self._take(point.below(sizes.state), inputs, sizes.inputs)
                if j:
                    for at in self._entries():
                        point[at].store(z[node][at].vector() + c * self.dt.spread() * rate[at].vector())
                self._clear(rate)
                code.call(sizes.mean, *self._arguments(k, node + j))
                for at in self._entries():
                    so_far = z[end][at].vector() if j else self.keep.spread() * z[node][at].vector()
                    z[end][at].store(so_far + b * self.dt.spread() * rate[at].vector())
        with code.when(self.arrays.x > 0):
            for k in code.loop(sizes.layers + 1):
                out = self._samples(self.arrays.x, self.system * (sizes.layers + 1) + k, sizes.state)
                self._copy(out, z[k * len(self.stages)], sizes.state)

    def backward(self) -> None:
        code, sizes = self.code, self.sizes
        self._start_adjoint()
        for back in code.loop(sizes.layers):
            k = sizes.layers - 1 - back
            with code.when(self.arrays.source > 0):
                source = self._samples(self.arrays.source, self.system * sizes.layers + k, sizes.dim)
                self._copy(self.p, source, sizes.dim, adding=True)
            with code.when(self.arrays.terminal > 0):
                self._add_cost(k + 1)
            for j in reversed(range(len(self.stages))):
                self._undo_stage(k, j)
        with code.when(self.arrays.to_xi > 0):
            self._copy(self._samples(self.arrays.to_xi, self.system, sizes.dim), self.p, sizes.dim)

    def _start_adjoint(self) -> None:
        code, sizes = self.code, self.sizes
        self._clear(self.p)
        for lane in code.loop(self.lanes, code.lanes):
            self.weight[0, lane].store(code.constant(0))
        self._copy(self.weight, self._samples(self.arrays.weight, 0, 1), 1)
        # The adjoint of a running cost's component is the weight.
        self._copy(self.p.below(sizes.dim), self.weight, sizes.state - sizes.dim)

    def _add_cost(self, node: Int) -> None:
        """The compiled cost's gradient, if a cell ends at this node."""
        code, sizes = self.code, self.sizes
        stride = sizes.layers // sizes.cells
        with code.when(node % stride < 1):
            cell = self.system * sizes.cells + node // stride - 1
            self._take(self.zeta, self._samples(self.arrays.zeta, cell, sizes.targets), sizes.targets)
            z = self.z[node * len(self.stages)]
            code.call(self.arrays.terminal, z, self.zeta, self.weight, self.p, self.lanes, sizes.cells)

    def _undo_stage(self, k: Int, j: int) -> None:
        """On entry `rate` holds the gradient at the next stage's point, and on exit that at this one's."""
        code, sizes, p, rate = self.code, self.sizes, self.p, self.rate
        stage, b, is_last = k * len(self.stages) + j, self.stages[j][1], j + 1 == len(self.stages)
        paired = p
        if b != 1:  # a stage's slope is paired with b p, plus the next stage's share
            paired = self.paired
            for at in self._entries():
                share = b * p[at].vector()
                if not is_last:
                    share = share + self.stages[j + 1][0] * self.dt.spread() * rate[at].vector()
                paired[at].store(share)
        arguments = self._arguments(k, stage)
        with code.when(stage < self.last - sizes.slots):  # a later stage has taken its slot
            code.call(sizes.mean, *arguments)
        self._clear(rate)
        to_a = code.array(self.arrays.drift, sizes.params * sizes.width)[k]
        wants_out = (stage + self.arrays.to_xi).at_most(1)  # a drift does not read P at the first node
        code.call(sizes.pullback, *arguments._replace(p=paired, to_a=to_a, wants_out=wants_out))
        for at in self._entries():
            so_far = self.keep.spread() * p[at].vector() if is_last else self.before[at].vector()
            (self.before if j else p)[at].store(so_far + self.dt.spread() * rate[at].vector())

    def _arguments(self, k: Int, stage: Int) -> Arguments:
        code, sizes = self.code, self.sizes
        return Arguments(
            t=code.array(self.arrays.numbers)[2 + stage],
            z=self.z[stage],
            samples=self.count,
            cloud=code.array(self.arrays.theta, sizes.params * sizes.width)[k],
            mass=code.array(self.arrays.mass, self.arrays.has_masses * sizes.width)[
                self.system * sizes.layers + k
            ],
            particles=sizes.particles,
            width=sizes.width,
            kept=self.kept[stage % sizes.slots],
            is_keeping=self.arrays.drift.at_most(1),
            spare=self.spare,
            out=self.rate,
        )

    def _samples(self, address: Int, matrix: Index, rows: Index) -> Array:
        """This slice of one matrix in an array [..., rows, N1]."""
        return self.code.array(address, rows * self.sizes.samples, self.sizes.samples)[matrix].shifted(
            self.first
        )

    def _entries(self) -> Iterator[tuple[Int, Int]]:
        """Each vector of a state."""
        for m in self.code.loop(self.sizes.state):
            for lane in self.code.loop(self.lanes, self.code.lanes):
                yield m, lane

    def _clear(self, out: Array) -> None:
        for at in self._entries():
            out[at].store(self.code.constant(0))

    def _copy(self, out: Array, source: Array, rows: Index, adding: bool = False) -> None:
        self.code.copy(out, source, rows, self.count, adding)

    def _take(self, out: Array, source: Array, rows: Index) -> None:
        self.code.copy_padded(out, source, rows, self.count, self.lanes)
