"""Between a run's particles [replicate, t, particle, param] and the systems [B, n, N2, p] that are trained."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mfnode.dynamics.fields import components_outermost
from mfnode.dynamics.schemes import State
from mfnode.training.build import Built


def as_systems(clouds: Tensor, blocks: int) -> Tensor:
    """A replicate's blocks become consecutive systems."""
    return components_outermost(clouds.unflatten(2, (blocks, -1)).transpose(1, 2).flatten(0, 1))


def as_clouds(systems: Tensor, blocks: int) -> Tensor:
    return systems.unflatten(0, (-1, blocks)).transpose(1, 2).flatten(2, 3)


def stored_state(theta: Any, kept: Mapping[str, Any], blocks: int, like: Tensor) -> State:
    """From arrays, to the layout, device and dtype of training."""

    def systems(array: Any) -> Tensor:
        return as_systems(torch.from_numpy(np.array(array)).to(like), blocks)

    return State(systems(theta), {name: systems(array) for name, array in kept.items()})


def initial_state(built: Built, replicates: range, like: Tensor) -> tuple[State, float, int]:
    """The state at s = 0, the training time that it has had before, and the noise stream that follows it."""
    spec, rows = built.spec, slice(replicates.start, replicates.stop)
    if not spec.init.source:
        return State(built.initial(replicates, like)), 0.0, 0
    from mfnode.store.starts import start_of

    start = start_of(spec, built.shape.params, built.model.labels)
    assert start is not None
    keeps = built.scheme.keeps
    kept = {name: start.kept[name][rows] for name in keeps} if start.kept.keys() >= set(keeps) else {}
    state = stored_state(start.theta[rows], kept, spec.network.blocks, like)
    return state, start.time_before, start.noise_stream
