"""An optimum in the schema of a run, and what stands in its place when none was found."""

import numpy as np
import xarray as xr

from mfnode.store.runs import depths
from mfnode.store.schema import LONG_NAMES
from mfnode.theory.gibbs import NotFound
from mfnode.theory.optimum.law import Law
from mfnode.training.build import Built

_LEAD = ("replicate", "s")
_NUMBERS = {  # variable -> the field of `Law`, and its long name
    "cost_train": ("cost", LONG_NAMES["cost_train"]),
    "cost_error": ("cost_error", "uncertainty of cost_train, as one standard error"),
    "entropy": ("entropy", LONG_NAMES["entropy"]),
    "spread": ("spread", "trace of the covariance, integrated over depth"),
    "spread_error": ("spread_error", "uncertainty of spread, as one standard error"),
}


def _numbers(law: Law | None) -> xr.Dataset:
    variables = {
        name: (_LEAD, [[getattr(law, field, np.nan)]], {"long_name": label})
        for name, (field, label) in _NUMBERS.items()
    }
    coordinates = {"replicate": [0], "s": [np.inf]}
    return xr.Dataset(variables, {name: _named(name, (name,), at) for name, at in coordinates.items()})


def _named(name: str, dims: tuple[str, ...], values: object) -> tuple:
    return dims, values, {"long_name": LONG_NAMES[name]}


def found(built: Built, law: Law) -> xr.Dataset:
    dataset = _numbers(law).assign(
        theta=_named("theta", (*_LEAD, "t", "particle", "param"), law.theta[None].numpy()),
        weight=_named("weight", (*_LEAD, "t", "particle"), law.weight[None].numpy()),
        t=_named("t", ("t",), depths(built.spec)[:-1]),
        param=_named("param", ("param",), built.model.labels),
    )
    return dataset.assign_attrs(content="run", method=law.method)


def refused(refusal: NotFound) -> xr.Dataset:
    return _numbers(None).assign_attrs(refusal=str(refusal), method="not known")
