"""A field as the kernels see it, and how work of a given size is laid out. None of this holds a user's tensor."""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from mfnode.dynamics.integrators import Stages
from mfnode.kernels.cpu import layer, sweep
from mfnode.kernels.cpu.code import rounded_up
from mfnode.kernels.cpu.compiler import host, program
from mfnode.kernels.cpu.factors import Side
from mfnode.kernels.cpu.layer import ROW, SLICE, Tiling
from mfnode.kernels.cpu.plan import Units, plan_of
from mfnode.kernels.cpu.products import ROWS
from mfnode.kernels.cpu.sweep import Sizes

KEPT_BYTES = 2**23  # of pairs for each thread. Layers that do not fit are computed again
_MOST_PARTS = 16  # threads that one system's samples can keep busy


class Depths(NamedTuple):
    """x[k + 1] = keep x[k] + dt sum_j b_j mean_k(stage j), from t = start."""

    stages: Stages = ((0.0, 1.0),)
    dt: float = 1
    start: float = 0
    keep: float = 1


class Layout(NamedTuple):
    forward: Sizes
    both: Sizes  # for the forward sweep followed by the backward one
    order: int  # stages in a layer
    sweep: int  # the addresses of the loop's functions
    part: int
    numbers: Tensor  # see `Arrays`
    equal_masses: Tensor
    work: int  # of one system's drift, in units of about a nanosecond

    def scratch_size(self, sizes: Sizes) -> int:
        return sum(sizes.scratch_rows(self.order)) * ROW + sizes.spare_size + sizes.slots * sizes.slot_size


class Form:
    """In one dtype. Each tiling is compiled when a size first calls for it."""

    def __init__(self, units: Units, dtype: torch.dtype, dim: int, params: int, inputs: int) -> None:
        self.dtype, self.dim, self.params, self.inputs = dtype, dim, params, inputs
        self.processor, self.plan = host(), plan_of(units)
        self.lanes = self.processor.lanes(dtype)
        self.state = units.repeats * len(units.formula.values)  # with any running cost
        self.layout = lru_cache(maxsize=256)(self._layout)

    def tiling(self, samples: int, particles: int) -> Tiling:
        """Along the lanes goes the side that wastes less on padding and on the sums across them."""

        def laid_along(side: Side, entries: int) -> Tiling:
            """Two columns give a product enough sums to hide the latency of each, unless one is all padding."""
            return Tiling(side, columns=2 if self.plan.is_wide and entries > self.lanes else 1)

        def vectors(tiling: Tiling, entries: int, rows: int) -> float:
            in_a_row = rounded_up(entries, tiling.columns * self.lanes) / self.lanes
            sums_across = -(-entries // SLICE)  # each costs about as much as a vector of pairs
            return rounded_up(rows, ROWS) * (in_a_row + sums_across)

        usual, turned = laid_along(Side.SAMPLE, samples), laid_along(Side.PARTICLE, particles)
        saves = vectors(turned, particles, samples) < 0.9 * vectors(usual, samples, particles)
        return turned if saves and not self.plan.separates else usual

    def _layout(
        self, depths: Depths, samples: int, layers: int, particles: int, cells: int, targets: int
    ) -> Layout:
        plan, tiling, stages = self.plan, self.tiling(samples, particles), layers * len(depths.stages)
        multiple, multiple_of_particles = (
            tiling.multiple(side, self.lanes) for side in (Side.SAMPLE, Side.PARTICLE)
        )
        width, slices = rounded_up(particles, multiple_of_particles), -(-samples // SLICE)
        field = program(self.processor, layer.write, self.dtype, plan.units, tiling)
        loop = program(self.processor, sweep.write, self.dtype, depths.stages)
        forward = Sizes(
            *(
                samples,
                layers,
                particles,
                width,
                self.params,
                self.dim,
                self.state,
                self.inputs,
                cells,
                targets,
            ),
            multiple=multiple,
            size=SLICE,
            parts=slices,
            slots=1,
            slot_size=len(plan.kept) * SLICE * SLICE,
            spare_size=layer.spare_size(plan),
            mean=field.address("mean"),
            pullback=field.address("pullback"),
        )

        # Going back, a slice is small enough that one layer's pairs can be kept.
        each_sample = len(plan.kept) * plan.units.repeats * width
        fitting = KEPT_BYTES // (self.dtype.itemsize * max(1, each_sample))
        size = max(multiple, min(SLICE, rounded_up(samples, multiple), fitting - fitting % multiple))
        both = forward._replace(
            size=size,
            parts=max(1, min(_MOST_PARTS, slices)),
            slots=max(1, min(stages, fitting // size)),
            slot_size=each_sample * size,
        )

        times = [depths.start + (k + c) * depths.dt for k in range(layers) for c, _ in depths.stages]
        numbers = torch.tensor([depths.dt, depths.keep, *times], dtype=self.dtype, device="cpu")
        masses = numbers.new_zeros(width)
        masses[:particles] = 1 / particles
        each_pair = plan.operations / 30
        work = int(stages * (each_pair * samples * particles + self.state * (samples + particles)))
        return Layout(
            forward,
            both,
            len(depths.stages),
            loop.address("sweep"),
            loop.address("part"),
            numbers,
            masses,
            work,
        )
