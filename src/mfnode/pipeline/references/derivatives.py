"""Lemma 26(ii): the cost's first two derivatives in the control, at points of growing spread."""

import numpy as np
import torch
import xarray as xr

from mfnode.pipeline.references import Inputs
from mfnode.pipeline.references.constants import short_run
from mfnode.spec import Spec
from mfnode.theory import lipschitz
from mfnode.training.build import build

_SPREADS = (8, 16, 32, 64)  # far enough for a bounded activation to saturate
_DRAWS = 64


def make(spec: Spec, inputs: Inputs) -> xr.Dataset:
    built = build(spec)
    data, controls = short_run(built)
    spreads = np.array(_SPREADS) * max(1.0, min(spec.prior.kappas) ** -0.5)
    unit = torch.from_numpy(np.random.default_rng(spec.seed).standard_normal((_DRAWS, 2, built.shape.params)))
    sizes = np.abs(
        [
            [
                torch.stack(lipschitz.derivatives(built.network, theta, data, spread * unit)).numpy()
                for theta in controls
            ]
            for spread in spreads
        ]
    )
    first, second = sizes.max(1).transpose(1, 2, 0)
    dims = ("replicate", "spread")
    return xr.Dataset({"first": (dims, first), "second": (dims, second)}, {"spread": spreads})
