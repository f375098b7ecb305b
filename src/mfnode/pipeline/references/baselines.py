"""A run's held-out scores beside those of simple methods."""

import xarray as xr

from mfnode.pipeline.references import Inputs
from mfnode.spec import Spec
from mfnode.tabular.models.baselines import baselines


def make(spec: Spec, inputs: Inputs) -> xr.Dataset:
    return baselines(spec, inputs["run"])
