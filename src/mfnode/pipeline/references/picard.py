"""Remark 22: the distance from each Picard iterate to the particle system."""

import numpy as np
import xarray as xr

from mfnode.pipeline.references import Inputs
from mfnode.spec import Spec
from mfnode.theory import picard
from mfnode.training.build import build
from mfnode.training.sample import in_memory


def make(spec: Spec, inputs: Inputs) -> xr.Dataset:
    built, replicates = build(spec), range(spec.replicates)
    data = in_memory(built, replicates)
    start = built.initial(replicates, data.xi)
    size = spec.network.horizon * float(start.square().sum(-1).mean())
    errors = picard.errors(built.langevin(replicates, data), start, iterates=4)
    return xr.Dataset(
        {"error": (("replicate", "iterate"), errors.numpy()), "size": size},
        {"iterate": np.arange(errors.shape[1])},
    )
