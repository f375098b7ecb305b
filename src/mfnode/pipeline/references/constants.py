"""Sampled and proved Lipschitz constants, about the controls that a short run passes through."""

from dataclasses import replace

import numpy as np
import xarray as xr
from torch import Tensor

from mfnode.dynamics.measure import Data
from mfnode.dynamics.prior import Gaussian
from mfnode.pipeline.references import Inputs
from mfnode.spec import Spec
from mfnode.theory import lipschitz
from mfnode.training.build import Built, build
from mfnode.training.sample import in_memory
from mfnode.training.trainer import Trainer

_MOST_SAMPLES = 256


def short_run(built: Built) -> tuple[Data, list[Tensor]]:
    """The first replicate's data, and its control at the start, halfway and at the end, in float64."""
    data = in_memory(built, range(1))
    if data.xi.shape[1] > _MOST_SAMPLES:
        weight = data.weight[:_MOST_SAMPLES]
        data = replace(data.part(slice(1), slice(_MOST_SAMPLES)), weight=weight / weight.sum())
    in_double = replace(built, spec=built.spec.changed({"compute.dtype": "float64"}))
    trainer, controls = Trainer(in_double, range(1), data), []
    for until in (0, trainer.steps // 2, trainer.steps):
        trainer.step(until - trainer.taken)
        controls.append(trainer.state.theta.cpu().clone())
    return data, controls


def make(spec: Spec, inputs: Inputs) -> xr.Dataset:
    built = build(spec)
    data, controls = short_run(built)
    seen = np.max([lipschitz.sample(built.network, theta, data) for theta in controls], 0)
    gaussian = isinstance(built.prior, Gaussian)
    proved = built.model.proved_lipschitz or (np.nan, np.nan)
    values = {
        **dict(zip(("L_in_a", "L_in_measure", "L1_sampled"), seen, strict=True)),
        **dict(zip(("L_proved", "L1_proved"), proved, strict=True)),
        "kappa": built.prior.convexity or np.nan,
        "prior_lipschitz": max(spec.prior.kappas) if gaussian else np.nan,
    }
    assumptions = built.model.assumptions
    return xr.Dataset(
        values, attrs={"assumptions": assumptions if gaussian or assumptions != "proved" else "unknown"}
    )
