"""Random numbers addressed by seed, purpose, replicate, particle or sample, tick and component.

No draw depends on how many others are made, or in what order. That is what couples runs.
"""

import math
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mfnode.torch_state import PROCESS_STATE_LOCK

BLOCK = 256  # draws that one call of a sampler makes

Sampler = Callable[[np.random.Generator, int], Any]
OddNumbers = Callable[[Tensor, range, int, torch.dtype], Tensor]


class Purpose(IntEnum):
    TRAIN = 0
    HOLDOUT = 1
    START = 2
    BROWNIAN = 3
    MINIBATCH = 4
    PROBE = 5


def scramble(key: Any, counter: Any) -> Any:
    """Output number `counter` of the SplitMix64 stream `key`, in wrapping int64. The masks make shifts logical."""
    z = key + (counter + 1) * -0x61C8864680B583EB
    z = (z ^ ((z >> 30) & (2**34 - 1))) * -0x40A7B892E31B1A47
    z = (z ^ ((z >> 27) & (2**37 - 1))) * -0x6B2FB644ECCEEE15
    return z ^ ((z >> 31) & (2**33 - 1))


def odd(key: Any, counter: Any) -> Any:
    """A uniform odd number in (-2^24, 2^24), which float32 holds exactly."""
    return (scramble(key, counter) >> 39) | 1


def stream_keys(seed: int, purpose: Purpose, replicates: Sequence[int], count: int) -> Tensor:
    """One stream for each replicate and each of `count` particles or slots: [replicates, count]."""
    key = scramble(scramble(torch.tensor(seed), torch.tensor(0)), torch.tensor(int(purpose)))
    return scramble(scramble(key, torch.tensor(replicates))[:, None], torch.arange(count))


def odd_numbers(keys: Tensor, ticks: range, components: int, dtype: torch.dtype) -> Tensor:
    """[ticks, B, components, N] for keys [B, N]. A stream's counter runs over ticks, and components within them."""
    counters = torch.arange(ticks.start * components, ticks.stop * components, device=keys.device)
    return odd(keys[None, :, None, :], counters.view(-1, 1, components, 1)).to(dtype)


def normals(
    keys: Tensor, ticks: range, components: int, dtype: torch.dtype, source: OddNumbers = odd_numbers
) -> Tensor:
    """Standard normals [ticks, B, components, N] for keys [B, N], made on the keys' device.

    They are quantiles of 24-bit uniforms, so they are the same in both dtypes and end at 5.4.
    """
    return source(keys, ticks, components, dtype).mul_(2.0**-24).erfinv_().mul_(math.sqrt(2))


def uniforms(keys: Tensor, ticks: Sequence[int]) -> Tensor:
    """One float64 in [0, 1) for each tick and stream: [ticks, B, N]."""
    counters = torch.stack([keys.new_full((1, 1), tick) for tick in ticks])  # nothing is copied to a device
    return (scramble(keys, counters) >> 11).double() * 2.0**-53 + 0.5


def draw(sampler: Sampler, seed: int, purpose: Purpose, replicate: int, count: int) -> list[np.ndarray]:
    """`count` rows of each array that `sampler` returns. A smaller count gives a prefix.

    The sampler is called on blocks of fixed size, each with its own generator, so this holds however it
    draws. Torch's global generator is seeded too, for samplers that use it.
    """
    blocks = []
    with PROCESS_STATE_LOCK:
        state = torch.default_generator.get_state()
        try:
            for block in range(max(1, -(-count // BLOCK))):
                rng = np.random.default_rng([seed, purpose, replicate, block])
                torch.default_generator.manual_seed(int(rng.integers(2**63)))
                blocks.append(sampler(rng, BLOCK))
        finally:
            torch.default_generator.set_state(state)
    return [
        np.concatenate([np.asarray(a, float) for a in arrays])[:count] for arrays in zip(*blocks, strict=True)
    ]
