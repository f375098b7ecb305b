"""Many training steps of a system in one call, so that its particles stay in the cache and Python stays out.

Each operation is rounded as in `Langevin.force` and `EulerMaruyama.step`, so both ways give the same bits.
"""

from typing import Any, NamedTuple

from mfnode.kernels.cpu.code import Array, Code, Int
from mfnode.kernels.cpu.sweep import Arrays, Sizes, claimed


class Steps(NamedTuple):
    """What follows `Sizes` and `Arrays`. Their theta is not padded, and does not change."""

    part: Any  # the function of `sweep`
    out: Any  # theta after the steps
    room_at: Any  # in a worker's scratch: for a system's padded theta, and two of its drifts
    count: Any
    prior: Any  # this and the next two are those of a `Descent`
    lengths: Any
    kicks: Any  # [count, B, 1 or n, p, N2]
    kick_layers: Any


def write(code: Code) -> None:
    with code.function("steps", 4) as (address, scratch, counter, grain):
        sizes, arrays, steps = code.read_tuples(address, Sizes, Arrays, Steps)
        size = sizes.layers * sizes.params * sizes.width
        theta, drift, more = (code.array(scratch)[steps.room_at + size * index] for index in range(3))
        rows, padded = sizes.layers * sizes.params, theta.shaped(sizes.width)
        for system in claimed(code, arrays.systems, counter, grain):
            before, after = (
                code.array(at, sizes.particles).below(system * rows) for at in (arrays.theta, steps.out)
            )
            code.copy_padded(padded, before, rows, sizes.particles, sizes.width)
            for step in code.loop(steps.count):
                code.call(steps.part, address, scratch, system, 0, theta, drift)
                for part in code.loop(sizes.parts, start=1):
                    code.call(steps.part, address, scratch, system, part, theta, more)
                    for entry in code.loop(size, code.lanes):
                        drift[entry].add(more[entry].vector())
                with code.rounding_each_operation():
                    _update(code, sizes, arrays.systems, steps, system, step, theta, drift)
            code.copy(after, padded, rows, sizes.particles)


def _update(
    code: Code, sizes: Sizes, systems: Int, steps: Steps, system: Int, step: Int, theta: Array, drift: Array
) -> None:
    theta, drift = (each.shaped(sizes.params * sizes.width, sizes.width) for each in (theta, drift))
    kicks = code.array(steps.kicks, sizes.params * sizes.particles, sizes.particles)
    prior, lengths = code.array(steps.prior, sizes.params), code.array(steps.lengths)
    for k in code.loop(sizes.layers):
        kick = kicks[(step * systems + system) * steps.kick_layers + k.at_most(steps.kick_layers - 1)]
        for c in code.loop(sizes.params):
            places = prior[0, c], prior[1, c], prior[2, c], lengths[step]
            constants = {length: [place.spread(length) for place in places] for length in code.run_lengths}
            for i, length in code.runs(sizes.particles):
                (mean, rate, scale, h), a = constants[length], theta[k, c, i].vector(length)
                force = (a - mean) * rate + drift[k, c, i].vector(length) * scale
                theta[k, c, i].store(a - h * force + kick[c, i].vector(length))
