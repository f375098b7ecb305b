"""Whether a run ended stationary."""

import xarray as xr

from mfnode.pipeline.references import Inputs
from mfnode.spec import Spec
from mfnode.theory.certify import certify


def make(spec: Spec, inputs: Inputs) -> xr.Dataset:
    return certify(inputs["run"], spec)
