"""The constant of 1/N1 in Theorems 7 and 9, measured by training and predicted from the optimum alone.

A slope of -1 would come from any drift. The constant depends on what was learnt.
"""

import math
from dataclasses import replace
from typing import Literal

import numpy as np
import xarray as xr
from pydantic import Field

from mfnode.measures import estimates, verdicts
from mfnode.measures.estimates import Estimate
from mfnode.spec import Spec
from mfnode.spec.shape import Shape
from mfnode.studies import doubts
from mfnode.studies.base import Files, Need, Study, independent, lean, plainly_trained
from mfnode.studies.doubts import Doubt
from mfnode.studies.findings import About, Findings

Quantity = Literal["mean", "cost"]
_OF = {"mean": "the particles' mean over depth", "cost": "the population cost"}
_MOST_PARAMS = 3  # of the grid on which the prediction is made
_PREDICTION_ERROR = 0.005  # of its finite differences
_SETTLED = 0.2  # the most that the constant may still change in the second half of training
_RUNS = tuple(f"constant_{pair}_{side}" for pair in ("fine", "coarse") for side in ("sample", "population"))


class PredictsItsConstant(Study):
    constant_runs: int = Field(64, ge=0)
    """Replicates that test the constant of 1/N1 against its prediction. 0 leaves that out. It needs a
    `population`, noise and p up to 3."""
    constant_size: int = Field(256, ge=8)
    """N1 and N2 of those runs."""

    def constant_needs(self, spec: Spec, shape: Shape) -> dict[str, Need]:
        """A pair of runs on a sample and on the population, and a pair that is twice as coarse in N1, N2 and h."""
        training = spec.training
        is_law = shape.population is not None and not spec.data.file
        is_plain = not (training.step_decay or training.anneals or spec.init.source)
        if not (
            self.constant_runs and is_law and is_plain and training.sigma and shape.params <= _MOST_PARAMS
        ):
            return {}
        shared = {
            "replicates": max(4, self.constant_runs),
            "data.holdout": "population",
            "network.blocks": 1,
            "training.noise_step": training.step / 2,
        }
        base = independent(spec, "constant").changed({"training.checkpoint_at": ()}).changed(shared)
        pairs = (
            (self.constant_size, training.step / 2, (training.time / 2,)),
            (self.constant_size // 2, training.step, ()),
        )
        runs = []
        for size, step, times in pairs:
            for samples in (size, "population"):
                changes = {"data.samples": samples, "network.particles": size, "training.step": step}
                runs.append(lean(base, {**shared, **changes}, times))
        needs = {name: Need("run", run) for name, run in zip(_RUNS, runs, strict=True)}
        return needs | {"influence": Need("influence", plainly_trained(runs[0]))}

    def test_constant(self, quantity: Quantity, files: Files, found: Findings) -> None:
        if "influence" not in files:
            return
        statistic, of = "constant of 1/N₁", f"squared error of {_OF[quantity]}, against its prediction"
        about: About = {"runs": _RUNS, "tests": "learning", "ours": True, "array": "moved"}
        if refusal := files["influence"].attrs.get("refusal"):
            found.untested(statistic, of, Doubt(refusal), **about)
            return
        expected = float(files["influence"][f"{quantity}_constant"])
        predicted = files["influence"][quantity].compute().rename({f"{quantity}_part": "part"})
        fine, coarse = (_moved(quantity, files, pair, found.constants.spec) for pair in ("fine", "coarse"))
        whole, half = predicted.isel(share=0, drop=True), predicted.isel(share=1, drop=True)
        ratio, halfway = _ratio(fine.isel(s=-1), whole), _ratio(fine.isel(s=1), whole)
        bias = 2 * abs(_ratio(coarse.isel(s=-1), half).value - ratio.value)
        change = abs(halfway.value - ratio.value)
        if change > _SETTLED * abs(ratio.value) + 2 * math.hypot(ratio.error, halfway.error):
            about["unless"] = doubts.too_early(found.constants, 6)
        if not expected > np.finfo(float).eps:
            ratio, bias = Estimate(math.nan), math.nan  # they would only compare two rounding errors
            about["unless"] = Doubt(
                "No sample moves this quantity, as when a symmetry holds the particles' mean at 0. "
                "Give `prior.mean` another value, or set `constant_runs` to 0"
            )
        if found.constants.spec.training.time < doubts.RELAXATIONS * doubts.relaxation_time(found.constants):
            # A slow mode may hide behind a fast one.
            about["if_missed"] = doubts.too_early(found.constants, 6)
        about["if_unsure"] = self._too_rough(ratio, bias, found.constants.spec)
        # A change that halves over the second half of training leaves about half its square.
        allowance = _PREDICTION_ERROR + bias + min(change, 1) ** 2 / 2
        _draw(fine.isel(s=-1, drop=True), whole, _OF[quantity], found)
        estimate = replace(ratio, value=ratio.value * expected, error=ratio.error * expected)
        found.keep("predicted_constant", xr.DataArray(expected), "predicted constant of 1/N₁")
        recipe = (
            "ds['predicted_constant'] * np.sign((ds['moved'] * ds['predicted']).sum())"
            " * (ds['moved'] ** 2).sum() / (ds['predicted'] ** 2).sum()"
        )
        found.identity(statistic, of, estimate, expected, allowance * expected, recipe, **about)
        found.notes.append(
            "To first order, a sample moves the optimum by its mean of an influence function, whose variance is "
            "the predicted constant. The measured one is that times the ratio of the squared moves, trained to "
            "predicted, on the same samples. It is negative if training moves the opposite way."
        )

    def _too_rough(self, ratio: Estimate, bias: float, spec: Spec) -> Doubt:
        """Noise falls with the number and the size of the runs, and bias with their size and step."""
        excess = (6 * ratio.error + bias) / verdicts.RESOLUTION
        factor = 2 ** math.ceil(math.log2(min(16, max(2, excess)))) if math.isfinite(excess) else 4
        changes = {
            "constant_runs": 2 * factor * ratio.replicates,
            "constant_size": factor * self.constant_size,
        }
        shorter = doubts.shorter_step(spec, factor) if bias > 8 * ratio.error else {}
        return Doubt("The runs are too few or too small to measure the constant to 10%", changes | shorter)


def _moved(quantity: Quantity, files: Files, pair: str, spec: Spec) -> xr.DataArray:
    """What training on a sample, in place of the population, does to the quantity: [replicate, s, part]."""
    sample, population = (files[f"constant_{pair}_{side}"] for side in ("sample", "population"))
    if quantity == "cost":
        moved = (sample["cost_holdout"] - population["cost_holdout"]).expand_dims("part", -1)
    else:
        apart = (sample["theta"] - population["theta"]).astype(float)
        moved = math.sqrt(spec.network.horizon) * apart.mean(["t", "particle"]).rename(param="part")
    return moved.drop_vars(["replicate", "part"], errors="ignore").compute()


def _ratio(moved: xr.DataArray, predicted: xr.DataArray) -> Estimate:
    """Of the mean squares, with the sign of the correlation."""
    sign = float(np.sign((moved * predicted).sum()))
    return estimates.ratio(sign * (moved**2).sum("part"), (predicted**2).sum("part"))


def _draw(moved: xr.DataArray, predicted: xr.DataArray, of: str, found: Findings) -> None:
    order = np.argsort(predicted.to_numpy().ravel())
    across = {"prediction": predicted.to_numpy().ravel()[order]}
    for name, values, label in (("moved", moved, "trained"), ("predicted", predicted, "predicted")):
        array = xr.DataArray(values.transpose("replicate", "part").to_numpy().ravel()[order], across)
        found.arrays[name] = array.assign_attrs(long_name=f"{label} change in {of}")
    found.arrays["prediction"].attrs["long_name"] = "change predicted from the optimum"
    found.plot(
        "prediction",
        {"moved": "trained", "predicted": "predicted"},
        "change from training on a sample",
        "linear",
        style="points",
        caption=f"How each sample moves {of}, against the move predicted for it without training.",
        roles={"predicted": "exact"},
    )
