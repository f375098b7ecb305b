"""How well a trained network predicts held-out data, beside simple methods."""

from pathlib import Path

import numpy as np
import xarray as xr

from mfnode.errors import UserError
from mfnode.measures import estimates
from mfnode.measures.estimates import Estimate
from mfnode.spec import Spec
from mfnode.spec.shape import Shape
from mfnode.studies.base import Files, Need, Study, fractions
from mfnode.studies.findings import Findings

_CHECKPOINTS = 16
_OURS = ("network", "refined network")


class _Share(Estimate):
    """An estimate of something that lies from 0 to 1."""

    def within(self, tail: float) -> tuple[float, float]:
        low, high = super().within(tail)
        return max(low, 0.0), min(high, 1.0)


class Prediction(Study):
    """The network's predictions for held-out data are averaged over its late checkpoints, and scored beside simple
    methods on the same splits. The refined network has each trained layer split in eight, which shows how far the
    trained one is from an ODE.
    """

    kind: str = "prediction"
    about: str = ""
    """A sentence on the data's source, with any credit, for the report."""
    quantity: str = ""
    """What is predicted, with its unit, such as `body mass (g)`. Default: the target's name."""

    title = "Predictions on held-out data, beside simple baselines"
    source = "Examples 2 and 3"
    statement = r"X_t = \xi + \int_0^t \int \phi_r(X_r, a, \zeta)\, \nu_r(da)\, dr"
    least_replicates = 2

    def needs(self, spec: Spec, shape: Shape) -> dict[str, Need]:
        if not shape.holdout(spec):
            raise UserError("this study needs held-out data. Raise data.holdout, or give data.folds.")
        if not spec.data.file and "population" in (spec.data.samples, spec.data.holdout):
            raise UserError(
                "this study scores samples, not a `population`. Give data.samples and data.holdout."
            )
        if shape.targets > shape.state and spec.problem.predicts != "paths":
            raise UserError("this study reads predictions from the state, so zeta cannot be longer than xi.")
        times = None if spec.training.step_decay else fractions(spec, _CHECKPOINTS)
        run = spec.changed({"training.checkpoint_at": times, "network.blocks": 1})
        return {"run": Need("run", run), "baselines": Need("baselines", run, {"run": Need("run", run)})}

    def analyse(self, spec: Spec, files: Files, found: Findings) -> None:
        scored, predicts = files["baselines"], spec.problem.predicts
        quantity = (
            self.quantity
            or ", ".join(spec.data.targets)
            or ("the path" if predicts == "paths" else "the label")
        )
        measure = "standardised RMSE" if len(spec.data.targets) > 1 else f"RMSE of {quantity}"
        found.notes.append(f"{self.about} {_described(spec, quantity, scored, found.shape)}".strip())
        if predicts == "paths":
            _compare("score", f"{measure} in hidden cells", scored, found)
            _compare("score_between", f"{measure} between observations", scored, found)
            _draw_gaps(spec, quantity, scored, found)
        elif predicts == "classes":
            _compare("score", "accuracy", scored, found)
            _draw_chances(scored, found)
        else:
            _compare("score", measure, scored, found)
            _draw_fit(quantity, scored, found)
        if spec.data.linear_start:
            found.notes.insert(
                2, _networks_part(spec, scored["score"].mean("replicate").to_series().to_dict())
            )
        _refine(scored["cost"], found)
        if spec.data.file:
            found.notes.append(
                "Replicates share rows, so the intervals understate how other data would differ."
            )


def _described(spec: Spec, quantity: str, scored: xr.Dataset, shape: Shape) -> str:
    data, sizes, is_path = spec.data, scored.attrs, spec.problem.predicts == "paths"
    task = f"Predicts {quantity}"
    if is_path:
        task = (
            f"Fills in {quantity}, with {getattr(spec.problem, 'hidden', 0):.0%} of the observations hidden,"
        )
    if not data.file:
        split = f"{shape.samples(spec):,} samples to train on and {shape.holdout(spec):,} held out"
        return f"{task} on synthetic data: {split}, {spec.replicates} replicates."
    if is_path:
        origin, held = "in", "whole series" if sizes["series"] > 1 else "the latest times"
    else:
        origin, held = f"from {sizes['columns']} columns of", f"{shape.holdout(spec):,} rows"
    split = f"{data.folds}-fold cross-validation" if data.folds else f"{held} held out"
    return f"{task} {origin} {Path(data.file).name}: {sizes['rows']:,} rows, {split}, {spec.replicates} replicates."


def _networks_part(spec: Spec, means: dict[str, float]) -> str:
    """How much of the score is the start's."""
    if spec.data.encoding == "tuned" and spec.problem.predicts != "paths":
        return (
            "The network starts from a linear fit to evened-out columns, so part of any lead is that fit's."
        )
    start = {"paths": "smoother", "classes": "logistic regression", "values": "ridge regression"}[
        spec.problem.predicts
    ]
    before, after = means[start], means["network"]
    change = f"{after / before - 1:+.1%}".replace("-", "−") if before else "none"
    name = "a classical smoother (kriging)" if start == "smoother" else f"the linear fit ({start})"
    return f"The network starts from {name}. Its own part is the change from {before:.4g} to {after:.4g} ({change})."


def _compare(name: str, measure: str, scored: xr.Dataset, found: Findings) -> None:
    score, is_accuracy = (
        found.keep(name, scored[name], f"held-out {measure}", predictor="method"),
        measure == "accuracy",
    )
    if is_accuracy:
        found.arrays[name].attrs["valid_range"] = [0, 1]
    caption = f"Each method's {measure} on the same held-out data. {'Higher' if is_accuracy else 'Lower'} is better."
    found.plot("predictor", {name: ""}, measure, "linear", style="points", caption=caption)
    methods, ours = score["predictor"].to_numpy().tolist(), score.sel(predictor="network")
    for method in methods:
        mean = estimates.mean(score.sel(predictor=method))
        mean = _Share(mean.value, mean.error, mean.replicates) if is_accuracy else mean
        recipe = f"ds[{name!r}].sel(predictor={method!r}).mean()"
        found.row("held-out score", f"{measure}: {method}", mean, recipe=recipe, array=name)
    groups: dict[str, list[str]] = {"better than": [], "not clearly different from": [], "worse than": []}
    for method in (method for method in methods if method not in _OURS):
        theirs = score.sel(predictor=method)
        lead = estimates.mean(ours - theirs)
        recipe = f"(ds[{name!r}].sel(predictor='network') - ds[{name!r}].sel(predictor={method!r})).mean()"
        found.row("difference", f"{measure}: network less {method}", lead, recipe=recipe, array=name)
        low, high = lead.interval
        how = "better than" if (lead.value > 0) == is_accuracy else "worse than"
        groups["not clearly different from" if low <= 0 <= high else how].append(
            f"{method} ({float(theirs.mean()):.4g})"
        )
    said = "; ".join(f"{how} {' and '.join(listed)}" for how, listed in groups.items() if listed)
    found.notes.append(f"The network's {measure} is {float(ours.mean()):.4g}: {said}.")


def _refine(cost: xr.DataArray, found: Findings) -> None:
    cost = found.keep(
        "cost", cost, "held-out cost at the end", refinement="pieces that each layer is split into"
    )
    for pieces in cost["refinement"].to_numpy()[[0, -1]].tolist():
        of = f"held-out cost, each layer split in {pieces}" if pieces > 1 else "held-out cost"
        recipe = f"ds['cost'].sel(refinement={pieces}).mean()"
        found.row("final value", of, estimates.mean(cost.sel(refinement=pieces)), recipe=recipe, array="cost")
    trained, *_, refined = cost.mean("replicate").to_numpy()
    found.notes.append(
        f"With each layer split in {pieces}, the cost goes from {trained:.3g} to {refined:.3g}."
    )


def _ranked(values: np.ndarray) -> xr.DataArray:
    return xr.DataArray(values, {"rank": np.arange(1, len(values) + 1)})


def _draw_chances(scored: xr.Dataset, found: Findings) -> None:
    label = "probability of the true class"
    found.keep("chance", _ranked(scored["chance"].to_numpy()), label, rank="held-out rows, worst first")
    caption = "The probability that the first replicate's network gives to each held-out row's true class."
    found.plot("rank", {"chance": "network"}, label, "linear", style="points", caption=caption)


def _draw_fit(quantity: str, scored: xr.Dataset, found: Findings) -> None:
    curves, order = {"fitted": "network", "truth": "true value"}, np.argsort(scored["truth"].to_numpy())
    for key, label in curves.items():
        found.keep(
            key, _ranked(scored[key].to_numpy()[order]), label, rank="held-out rows, in order of true value"
        )
    caption = "The first replicate's predictions for its held-out rows, beside the true values."
    found.plot("rank", curves, quantity, "linear", style="points", caption=caption, roles={"truth": "exact"})


def _draw_gaps(spec: Spec, quantity: str, scored: xr.Dataset, found: Findings) -> None:
    curves = {
        "truth": "true path",
        "fitted": "network",
        "linear": "linear interpolation",
        "observed": "observed",
    }
    axis = "held-out rows, in order of time" if spec.data.file else "cell of time"
    for key, label in curves.items():
        values = xr.DataArray(scored[key].to_numpy(), {"cell": np.arange(scored.sizes["shown"])})
        found.keep(key, values, label, cell=axis)
    caption = "The first held-out stretch. Markers are the observations that each method was given."
    found.plot(
        "cell", curves, quantity, "linear", caption=caption, roles={"observed": "observed", "truth": "exact"}
    )
    if getattr(spec.problem, "input", "") == "causal":
        found.notes.append("Of these methods only linear interpolation sees later observations.")
    if not spec.data.file:
        found.notes.append(
            "After a path's last observation linear interpolation can only hold the last value. The score between "
            "observations leaves those cells out."
        )
