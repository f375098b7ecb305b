"""The cheapest run that a finished `generalisation` study expects to reach a given error."""

import json
import math
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from mfnode.errors import UserError
from mfnode.measures import estimates, verdicts
from mfnode.measures.budget import ErrorModel
from mfnode.paths import resolve_path
from mfnode.prices.runs import step_seconds
from mfnode.spec import Spec
from mfnode.spec.merging import merge
from mfnode.spec.shape import Shape
from mfnode.spec.yaml_io import dump_yaml
from mfnode.store.atomic import publishing
from mfnode.store.datasets import Source, load_result
from mfnode.store.validation import get_attribute, require_finite, validate_study

_SWEEPS = {"error_samples": ("data_set", "samples"), "error_particles": ("replicate", "particles")}
_FAR = 10  # a plan this many times outside a sweep is said to extrapolate far
_LEAST = 4  # samples and particles: under this, terms in 1 / N^2 take over


class Choice(NamedTuple):
    """In the order in which an `ErrorModel` takes them."""

    time: float
    samples: int
    particles: int
    step: float

    def as_keys(self) -> dict[str, float]:
        names = ("training.time", "data.samples", "network.particles", "training.step")
        return dict(zip(names, self, strict=True))


def plan(study: Source, error: float, output: str | Path | None = None) -> xr.Dataset:
    """N1, N2, h and S for a mean squared error of the population cost, beside the naive N1 = N2 = 1/h.

    Each plan's interval, from `low` to `high`, ends at or under the target.

    Args:
        study: a `generalisation` study's file or dataset.
        error: the target for E |J - J*|^2.
        output: a YAML file for the planned run spec, which is also the attribute `spec`.
    """
    if not isinstance(error, Real) or not 0 < float(error) < math.inf:
        raise UserError(f"the error must be a positive number, not {error!r}.")
    output = None if output is None else resolve_path(output)
    if output and output.suffix == ".nc":
        raise UserError(f"{output}: the plan is a YAML spec. Give a name such as spec.yaml.")
    found = load_result(study, "study")
    model, spread = _model(found), _spread(found)
    if error < 1e-4 * model(math.inf, found["samples"].max(), found["particles"].max(), 0):
        raise UserError(
            f"an error of {error:g} is more than 10,000 times under what the study measured. Ask for "
            "more, or run it with larger levels."
        )
    aim, longest = error / spread, float(found["step"].max())
    cheapest = Choice(*model.cheapest(aim, longest, _LEAST))
    choices = {"cheapest": cheapest, "naive": _naive(model, aim, cheapest.time, longest)}
    shape = Shape(**json.loads(get_attribute(found, "shape")))
    spec = _spec(Spec.parse(json.loads(get_attribute(found, "spec"))), shape, cheapest)

    rows = [_row(choice, model, spread, spec, shape) for choice in choices.values()]
    result = xr.Dataset(
        {name: ("plan", [row[name] for row in rows]) for name in rows[0]},
        {"plan": list(choices)},
        {"spec": json.dumps(spec.plain()), "extrapolates": "; ".join(_far_outside(found, cheapest))},
    )
    if output:
        written = merge(spec.model_dump(mode="json", exclude_defaults=True), cheapest.as_keys())
        with publishing(output) as draft:
            draft.write_text(dump_yaml(written), encoding="utf-8")
    return result


def _model(study: xr.Dataset) -> ErrorModel:
    if "error_samples" not in study:
        raise UserError(
            "this is not a `generalisation` study with its sweeps. Give one, such as "
            "results/studies/generalisation.nc."
        )
    get_attribute(study, "spec")
    rows = dict.fromkeys(
        ("role", "verdict", "statistic", "of", "low", "high", "expected", "tolerance"), ("row",)
    )
    levels = {name: (name,) for name in ("samples", "particles", "step")}
    dimensions: dict[str, tuple[str, ...]] = {**_SWEEPS, **rows, **levels}
    validate_study(study, dimensions)
    for name, expected in dimensions.items():
        if extra := set(study[name].dims) - set(expected):
            raise UserError(
                f"the study's `{name}` has the extra dimension `{extra.pop()}`. Give one study as stored."
            )
    for index in range(study.sizes["row"]):
        row = {key: array.item() for key, array in study.isel(row=index).items() if not array.dims}
        if _undermines(row):
            remedy = (
                row.get("reason")
                or "Rerun it with more replicates, larger levels or a larger training.sigma."
            )
            raise UserError(
                f"the study's rates did not hold, so no plan can rest on them: the {row['statistic']} of "
                f"{row['of']} is {row['verdict']}. {remedy}"
            )
    if "error_model" not in study.attrs:
        raise UserError(
            "the study did not resolve its rate in training time. Rerun it with a longer training.time."
        )
    model = ErrorModel(**json.loads(study.attrs["error_model"]))
    if "sharper" in study:
        validate_study(study, {"sharper": ("unseen",), "error_unseen": ("data_set", "unseen")})
    # `sharper` holds the model's predictions, and stays with the arrays through `concat`. Format 1 lacks their sizes.
    if "sharper" in study and "unseen_time" in study.variables:
        sizes = [f"unseen_{name}" for name in Choice._fields]
        validate_study(study, dict.fromkeys(sizes, ("unseen",)))
        if not np.allclose(model(*(study[name] for name in sizes)), study["sharper"], rtol=1e-5, atol=0):
            raise UserError(
                "the attribute `error_model` does not describe the study's arrays. `concat` and `merge` keep only "
                "the first study's attributes, and arithmetic changes the arrays. Give the study as it was stored."
            )
    return model


def _undermines(row: dict) -> bool:
    """Whether a row of the study is at odds with the model. That fits its own order in h, but takes 1/N as given."""
    if row["role"] == "diagnostic":
        return False
    if row["verdict"] in verdicts.MISSES:
        return True
    if row["statistic"] == "decay rate":
        return not row["low"] > 0
    is_in_sizes = row["expected"] < 0
    is_unlike = row["verdict"] == verdicts.INCONCLUSIVE or (
        is_in_sizes and row["high"] < -1 - row["tolerance"]
    )
    return row["statistic"] == "slope" and is_unlike


def _spread(study: xr.Dataset) -> float:
    """The factor of the interval: the constants' sampling error, times the model's worst miss on unseen runs."""
    sampled = []
    for name, (repetition, level) in _SWEEPS.items():
        require_finite(study[name].to_numpy(), name)
        relative = study[name] / study[name].mean(repetition)
        sampled.append(estimates.mean(relative.mean(level)).interval[1])
    if "sharper" not in study:
        return max(sampled)
    misses = np.log(study["error_unseen"].mean("data_set") / study["sharper"])
    return max(sampled) * math.exp(float(abs(misses).max()))


def _naive(model: ErrorModel, error: float, time: float, longest_step: float) -> Choice:
    """The least N1 = N2 = 1/h that reaches the error in the same time."""
    sizes = np.unique(np.ceil(1.01 ** np.arange(3000)))
    size = next(int(n) for n in sizes if n * longest_step >= 1 and model(time, n, n, 1 / n) <= error)
    return Choice(time, size, size, 1 / size)


def _spec(studied: Spec, shape: Shape, choice: Choice) -> Spec:
    if studied.data.file and choice.samples > (shape.population or 0):
        raise UserError(
            f"that error needs {choice.samples:,} rows, more than the table has for training. Ask for a larger error."
        )
    is_law = shape.population is not None and not studied.data.file
    plain: dict[str, Any] = {
        "data.holdout": "population" if is_law else studied.data.holdout,
        "network.blocks": 1,
        "training": {"noise_step": None, "checkpoint_at": [], "minibatch": None},
    }
    return studied.changed(plain | choice.as_keys())


def _row(choice: Choice, model: ErrorModel, spread: float, spec: Spec, shape: Shape) -> dict[str, float]:
    error, steps = float(model(*choice)), choice.time / choice.step
    # A naive plan may have more particles than a spec allows, so this copy is not validated.
    sized = spec.model_copy(
        update={"network": spec.network.model_copy(update={"particles": choice.particles})}
    )
    return {
        "samples": choice.samples,
        "particles": choice.particles,
        "step": choice.step,
        "time": choice.time,
        "error": error,
        "low": error / spread,
        "high": error * spread,
        "work": choice.samples * choice.particles * steps,
        "seconds": steps * step_seconds(sized, shape, choice.samples),
    }


def _far_outside(study: xr.Dataset, choice: Choice) -> list[str]:
    far = []
    for symbol, axis in (("N1", "samples"), ("N2", "particles"), ("h", "step")):
        value, least, most = getattr(choice, axis), float(study[axis].min()), float(study[axis].max())
        if not least / _FAR <= value <= most * _FAR:
            far.append(f"{symbol} = {value:g} is far outside the study's {least:.3g} to {most:.3g}")
    return far
