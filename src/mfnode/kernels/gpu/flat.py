"""The kernels that work entry by entry."""

import torch
from torch import Tensor

from mfnode.kernels.gpu import launch

_ENTRIES = 512  # for each program

ADD_PARTS = """\
def add_parts(out, parts, count: tl.int32, size: tl.int64, ROWS: tl.constexpr):
    index = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    at = parts + index
    total = tl.load(at, mask=index < size)
    for _ in tl.range(1, count, loop_unroll_factor=4):
        at += size
        total += tl.load(at, mask=index < size)
    tl.store(out + index, total, mask=index < size)
"""

# A step of a `Descent`. Tensors are [B, n, p, N2], and the kick has one layer or n.
UPDATE = """\
def update(out, theta, drift, kick, prior, h, layers: tl.int32, kicks: tl.int32, width: tl.int32,
           particles: tl.int32, size: tl.int64, ROWS: tl.constexpr):
    index = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    read = tl.minimum(index, size - 1)
    line = read // particles
    cloud, param = line // width, line % width
    kick += read + (cloud * kicks // layers - cloud) * width * particles
    mean, rate, scale = tl.load(prior + param), tl.load(prior + width + param), tl.load(prior + 2 * width + param)
    a = tl.load(theta + read)
    force = (a - mean) * rate + tl.load(drift + read) * scale
    tl.store(out + index, (a - force * tl.load(h)) + tl.load(kick), mask=index < size)
"""

# `randomness.odd_numbers`, which takes torch some twenty passes over 64-bit numbers.
ODD_NUMBERS = """\
def odd_numbers(out, keys: "*i64", first: tl.int64, components: tl.int64, systems: tl.int64,
                streams: tl.int64, size: tl.int64, ROWS: tl.constexpr):
    index = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    line = index // streams
    cloud = line // components
    key = tl.load(keys + cloud % systems * streams + index % streams, mask=index < size)
    counter = first + cloud // systems * components + line % components
    z = key + (counter + 1) * -0x61C8864680B583EB
    z = (z ^ ((z >> 30) & 0x3FFFFFFFF)) * -0x40A7B892E31B1A47
    z = (z ^ ((z >> 27) & 0x1FFFFFFFFF)) * -0x6B2FB644ECCEEE15
    z = z ^ ((z >> 31) & 0x1FFFFFFFF)
    tl.store(out + index, (z >> 39) | 1, mask=index < size)
"""


def added(parts: Tensor) -> Tensor:
    """The sum of the parts in their order. torch's order would depend on the number of systems."""
    if len(parts) == 1:
        return parts[0]
    return _filled(ADD_PARTS, torch.empty_like(parts[0]), [parts], len(parts))


def updated(theta: Tensor, drift: Tensor, kick: Tensor, prior: Tensor, h: Tensor) -> Tensor:
    theta, drift, kick = (cloud.mT.contiguous() for cloud in (theta, drift, kick))
    _, layers, params, particles = theta.shape
    given = [theta, drift, kick, prior, h]
    return _filled(UPDATE, torch.empty_like(theta), given, layers, kick.shape[1], params, particles).mT


def odd_numbers(keys: Tensor, ticks: range, components: int, dtype: torch.dtype) -> Tensor:
    systems, streams = keys.shape
    out = keys.new_empty(len(ticks), systems, components, streams, dtype=dtype)
    return _filled(
        ODD_NUMBERS, out, [keys.contiguous()], ticks.start * components, components, systems, streams
    )


def _filled(source: str, out: Tensor, given: list[Tensor], *numbers: int) -> Tensor:
    """No product is fused with a sum, so each operation rounds as in torch."""
    grid = (launch.covering(out.numel(), _ENTRIES),)
    launch.launch(source, grid, [out, *given], [*numbers, out.numel()], ROWS=_ENTRIES, enable_fp_fusion=False)
    return out
