"""X_T of the trained networks at their first training inputs. The particles, which are far larger, are not kept."""

import torch
import xarray as xr
from torch import Tensor

from mfnode.dynamics.measure import Data
from mfnode.errors import Diverged
from mfnode.pipeline.references import Inputs
from mfnode.spec import Spec
from mfnode.training.build import build
from mfnode.training.shapes import replicates_together
from mfnode.training.trainer import Trainer

_SAMPLES = 64


def _trained_output(trainer: Trainer, data: Data) -> Tensor:
    """NaN if training diverges, as a very small network's may where the spec's own does not."""
    try:
        trainer.step(trainer.steps)
    except Diverged:
        return torch.full_like(data.xi, torch.nan)
    nodes, _ = trainer.built.network.forward(trainer.state.theta, data)
    return nodes[:, -1].clone()


def make(spec: Spec, inputs: Inputs) -> xr.Dataset:
    built, outputs = build(spec), []
    together = replicates_together(spec, built.shape)
    for first in range(0, spec.replicates, together):
        trainer = Trainer(built, replicates=range(first, min(first + together, spec.replicates)))
        data = trainer.langevin.data.part(slice(None), slice(_SAMPLES))
        outputs.append(_trained_output(trainer, data).unflatten(0, (-1, spec.network.blocks)).cpu())
    return xr.Dataset(
        {
            "output": (("replicate", "block", "sample", "state"), torch.cat(outputs).numpy()),
            "sample_weight": ("sample", (data.weight / data.weight.sum()).cpu().numpy()),
        }
    )
