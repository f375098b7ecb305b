"""A run's held-out predictions beside simple methods that see the same data."""

from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import xarray as xr

from mfnode.dynamics.measure import Data
from mfnode.errors import UserError
from mfnode.measures import linear
from mfnode.problems.interpolation import gaps, smoother
from mfnode.problems.interpolation.keys import Keys as Interpolation
from mfnode.spec import Spec
from mfnode.store.datasets import load_result
from mfnode.tabular.models.networks import Control, as_data, averaged, read_controls, validate_model
from mfnode.tabular.reading import encodings
from mfnode.tabular.reading.encodings import Encoding
from mfnode.tabular.reading.rows import Rows
from mfnode.tabular.reading.sources import table_of
from mfnode.tabular.reading.windows import Series
from mfnode.training.build import Built, build
from mfnode.training.sample import in_memory

REFINEMENTS = (1, 2, 4, 8)  # pieces that each layer is split into
_SHOWN = 200  # held-out rows in a figure
_SHOWN_WINDOWS = 3
Predictions = dict[str, np.ndarray]


class Held(NamedTuple):
    """Held-out samples in the target's units."""

    truth: np.ndarray
    predictions: Predictions
    unit: np.ndarray | float = 1.0  # that errors are divided by, where there are several targets
    seen: np.ndarray | None = None  # of paths


def _linear(spec: Spec, x: np.ndarray, y: np.ndarray, new: np.ndarray) -> Predictions:
    if spec.problem.predicts == "classes":
        logits = linear.predict(linear.linear_classifier(x, y), new)
        return {"logistic regression": logits, "majority class": np.tile(y.mean(0), (len(new), 1))}
    fits = {"least squares": linear.least_squares(x, y), "ridge regression": linear.ridge(x, y)}
    return {name: linear.predict(coefficients, new) for name, coefficients in fits.items()}


def _unit(encoding: Encoding) -> np.ndarray | float:
    scale = np.array(encoding.get("target_scaling", {}).get("scale", [1]))
    return np.where(scale > 0, scale, 1) if len(scale) > 1 else 1.0


def _of_law(built: Built, replicate: int, held: Data, ours: Predictions) -> Held:
    spec, xi, zeta = built.spec, held.xi[0].numpy(), held.zeta[0].numpy()
    if spec.problem.predicts == "paths":
        truth, seen = gaps.decode(zeta, cast(Interpolation, spec.problem).input == "causal")
        simple = {"last value": gaps.last_value(seen), "linear interpolation": gaps.linear(seen)}
        return Held(truth, ours | simple, seen=seen)
    train = in_memory(built, range(replicate, replicate + 1))
    return Held(zeta, ours | _linear(spec, train.xi[0].numpy(), train.zeta[0].numpy(), xi))


def _of_rows(rows: Rows, replicate: int, encoding: Encoding, xi: np.ndarray, ours: Predictions) -> Held:
    train, held = rows.split(replicate)
    z = encodings.standardised(rows.x, encoding["feature_scaling"])
    ours = {name: encodings.in_units(values, xi, encoding) for name, values in ours.items()}
    return Held(rows.y[held], ours | _linear(rows.spec, z[train], rows.y[train], z[held]), _unit(encoding))


def _of_series(series: Series, replicate: int, encoding: Encoding, ours: Predictions) -> Held:
    side, hidden = series.sides[1], series.hidden(replicate, 1)
    truth, seen, start = (side.cut(list(arrays)) for arrays in list(zip(*hidden, strict=True))[1:])
    scale = encoding["target_scaling"]["scale"]
    found = {name: np.where(np.isnan(seen), start + values * scale, seen) for name, values in ours.items()}
    for name, causal in (("last value", True), ("linear interpolation", False)):
        found[name] = side.cut([smoother.by_lines(each.times, each.seen, causal) for each in hidden])
    return Held(
        truth, found | ({"smoother": start} if series.spec.data.linear_start else {}), _unit(encoding), seen
    )


def _rmse(held: Held, scored: np.ndarray) -> list[float]:
    errors = ((each - held.truth) / held.unit for each in held.predictions.values())
    return [np.sqrt(np.square(error[scored]).mean()) for error in errors]


def _scores(spec: Spec, held: Held) -> dict[str, list[float]]:
    if spec.problem.predicts == "classes":
        return {
            "score": [np.mean(each.argmax(1) == held.truth.argmax(1)) for each in held.predictions.values()]
        }
    if held.seen is None:
        return {"score": _rmse(held, np.isfinite(held.truth))}
    hidden = np.isfinite(held.truth) & np.isnan(held.seen) & np.isfinite(held.predictions["network"])
    between = hidden & np.isfinite(gaps.last_value(held.seen[:, ::-1])[:, ::-1])
    if not between.any():
        raise UserError("no held-out cell is hidden. Raise problem.hidden or data.holdout.")
    return {"score": _rmse(held, hidden), "score_between": _rmse(held, between)}


def _shown(spec: Spec, held: Held) -> dict[str, np.ndarray]:
    """Some values to draw."""
    network = held.predictions["network"]
    if spec.problem.predicts == "classes":
        return {"chance": np.sort((network * held.truth).sum(1))}
    if held.seen is None:
        return {"truth": held.truth[:_SHOWN, 0], "fitted": network[:_SHOWN, 0]}
    paths = {"truth": held.truth, "observed": held.seen, "fitted": network}
    paths["linear"] = held.predictions["linear interpolation"]
    windows = _SHOWN_WINDOWS if spec.data.file and not spec.data.series else 1  # those of one series join up
    return {name: values[:windows, :, 0].ravel() for name, values in paths.items()}


def _refined_costs(built: Built, network: Control, held: Data) -> list[float]:
    """The held-out cost of one control as its layers are split. For an ODE it settles."""
    data = held.to(network.theta.dtype)
    return [float(built.network.cost(network.refined(pieces).theta[None], data)) for pieces in REFINEMENTS]


def _held(
    built: Built, source: Rows | Series | None, replicate: int, networks: list[Control]
) -> tuple[Held, list[float]]:
    encoding, arrays = source.encoded(replicate) if source else ({}, [])
    data = (
        as_data(*(array[None] for array in arrays[2:]))
        if source
        else in_memory(built, range(replicate, replicate + 1), "holdout")
    )
    xi, zeta = data.xi[0].numpy(), data.zeta[0].numpy()
    refined = [each.refined(REFINEMENTS[-1]) for each in networks]
    ours = {
        "network": averaged(built, networks, xi, zeta)[0],
        "refined network": averaged(built, refined, xi, zeta)[0],
    }
    if isinstance(source, Series):
        held = _of_series(source, replicate, encoding, ours)
    elif isinstance(source, Rows):
        held = _of_rows(source, replicate, encoding, xi, ours)
    else:
        held = _of_law(built, replicate, data, ours)
    return held, _refined_costs(built, networks[-1], data)


def baselines(spec: Spec, path: Path) -> xr.Dataset:
    """Scores by replicate and predictor, costs by refinement, and values of replicate 0 along `shown`."""
    built, run = build(spec), validate_model(load_result(path, "run"))
    source = table_of(spec) if spec.data.file else None
    each, costs = zip(
        *(_held(built, source, *networks) for networks in enumerate(read_controls(run, built))), strict=True
    )
    scores = [_scores(spec, held) for held in each]
    sizes = {}
    if isinstance(source, Rows):
        sizes = {"rows": len(source.y), "columns": len(source.layout["features"])}
    elif source:
        sizes = {"rows": len(source.paths.observed), "series": len(source.paths.each)}
    return xr.Dataset(
        {
            **{name: (("replicate", "predictor"), [one[name] for one in scores]) for name in scores[0]},
            "cost": (("replicate", "refinement"), list(costs)),
            **{name: ("shown", values) for name, values in _shown(spec, each[0]).items()},
        },
        {"predictor": list(each[0].predictions), "refinement": list(REFINEMENTS)},
        sizes,
    )
