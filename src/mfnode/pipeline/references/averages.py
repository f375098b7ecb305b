"""The cost, averaged over the checkpoints after the first tenth of training, and its fall from their first half."""

import torch
import xarray as xr

from mfnode.pipeline.references import Inputs
from mfnode.spec import Spec
from mfnode.training.trainer import Trainer


def make(spec: Spec, inputs: Inputs) -> xr.Dataset:
    trainer, costs = Trainer(spec), []
    while trainer.taken < trainer.steps:
        trainer.step(spec.training.checkpoint_every)
        if 10 * trainer.taken > trainer.steps:
            costs.append(trainer.costs())
    along = torch.stack(costs).cpu()
    halves = along.chunk(2)
    fall = halves[0].mean(0) - halves[-1].mean(0)
    return xr.Dataset({"cost": ("replicate", along.mean(0).numpy()), "fall": ("replicate", fall.numpy())})
