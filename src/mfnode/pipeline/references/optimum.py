"""nu* for the spec's data, in the schema of a run. If none is found, the attribute `refusal` says why."""

import xarray as xr

from mfnode.pipeline.references import Inputs
from mfnode.spec import Spec
from mfnode.theory.gibbs import NotFound
from mfnode.theory.optimum import files, routes
from mfnode.training.build import build


def make(spec: Spec, inputs: Inputs) -> xr.Dataset:
    built = build(spec)
    try:
        return files.found(built, routes.of_spec(built))
    except NotFound as refusal:
        return files.refused(refusal)
