"""A run from a start that is rough in t, for Proposition 37."""

import numpy as np
import torch
import xarray as xr

from mfnode.dynamics.schemes import State
from mfnode.pipeline.references import Inputs
from mfnode.spec import Spec
from mfnode.training.trainer import Trainer

_OCTAVES = 13  # the last is finer than the most layers that a network may have


def weierstrass(depth: np.ndarray) -> np.ndarray:
    """A function on [0, 1] of Hölder exponent 1/2. Its left sums on 2^m layers are off by 2^(-m/2), no less."""
    octaves = np.arange(_OCTAVES)[:, None]
    return (2.0 ** (-octaves / 2) * np.cos(2 * np.pi * 2.0**octaves * depth)).sum(0)


def make(spec: Spec, inputs: Inputs) -> xr.Dataset:
    trainer, layers = Trainer(spec), spec.network.layers
    start = trainer.state.theta
    wiggle = weierstrass(np.arange(layers) / layers) / (2 * max(spec.prior.kappas) ** 0.5)
    trainer.move_to(State(start.clone().add_(torch.from_numpy(wiggle).to(start)[:, None, None])), 0)
    trainer.step(trainer.steps)
    systems = trainer.state.theta.cpu().unflatten(0, (spec.replicates, spec.network.blocks))
    theta = systems.transpose(1, 2).flatten(2, 3)[:, None]
    return xr.Dataset(
        {"theta": (("replicate", "s", "t", "particle", "param"), theta.numpy())},
        {"replicate": np.arange(spec.replicates), "s": [trainer.s]},
    )
