"""Why a test cannot see its claim, and what to change so that it can."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from mfnode.measures.estimates import Estimate
from mfnode.spec import Spec
from mfnode.theory.hypotheses import Constants

LONGEST_STEP = 0.5  # in relaxation times of the prior. The scheme then changes a decay rate by 39%
RELAXATIONS = 4  # of the prior, in a training time that is safely past the transient


@dataclass(frozen=True)
class Doubt:
    """A row's `reason`. `changes` has new values for keys of the study, or for dotted keys of its spec."""

    cause: str
    changes: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        settings = [f"{key} to {json.dumps(value)}" for key, value in self.changes.items()]
        cause = self.cause.removesuffix(".")
        return f"{cause}. Set {' and '.join(settings)}." if settings else f"{cause}."


def too_noisy(estimate: Estimate, wanted: float, key: str = "replicates") -> Doubt:
    """Enough replicates for a standard error of `wanted`, with some to spare as the error is itself estimated."""
    factor = 1.5 * (estimate.error / wanted) ** 2 if wanted > 0 and math.isfinite(estimate.error) else 4
    count = max(16, max(2, factor) * estimate.replicates)
    return Doubt("The interval is too wide to decide", {key: min(10**5, 16 * math.ceil(count / 16))})


def too_coarse(spec: Spec, factor: float) -> Doubt:
    """For a bias of first order in h and in 1/N2 that is `factor` times too large."""
    finer = 2 ** math.ceil(math.log2(min(64, max(2, factor))))
    changes = {**shorter_step(spec, finer), "network.particles": finer * spec.network.particles}
    return Doubt("The bias of finite steps and particles is too large to decide", changes)


def shorter_step(spec: Spec, times: int) -> dict[str, Any]:
    tick = {"training.noise_step": None} if spec.training.noise_step else {}
    return {"training.step": spec.training.step / times, **tick}


def relaxation_time(constants: Constants) -> float:
    """The time in which the prior alone shrinks a displacement by e. It is infinite without noise."""
    training = constants.spec.training
    pull = constants.pull / 2
    if math.isnan(pull):
        pull = training.sigma**2 * min(constants.spec.prior.kappas) / 2
    if "velocity" in training.stepper.keeps:
        pull = training.friction / 2 - math.sqrt(max(0, training.friction**2 / 4 - pull))
    return 1 / pull if pull else math.inf


def too_early(constants: Constants, relaxations: float, cause: str = "Training has not settled") -> Doubt:
    """Train for so many of the prior's relaxation times, or three times as long if that is more."""
    training = constants.spec.training
    time = relaxations * relaxation_time(constants)
    time = max(3 * training.time, time if math.isfinite(time) else 0)
    steps = 8 * math.ceil(time / training.step / 8)
    return Doubt(cause, {"training.time": float(f"{steps * training.step:.12g}")})


def long_step(constants: Constants) -> Doubt | None:
    """A claim about continuous training time needs steps that resolve the prior's pull."""
    spec = constants.spec
    excess = spec.training.step * spec.training.sigma**2 * max(spec.prior.kappas) / 2 / LONGEST_STEP
    if excess <= 1:
        return None
    cause = "The step is too long to follow the flow in continuous time"
    return Doubt(cause, shorter_step(spec, 2 ** math.ceil(math.log2(excess))))


def pull_needed(constants: Constants) -> float:
    """A sigma^2 kappa that is twice what Theorem 6 needs, and so makes every lambda positive."""
    return 4 * constants.lipschitz * max(2, 1 + constants.spec.network.horizon)


def weak_prior(constants: Constants, cause: str) -> Doubt:
    """For a claim that says nothing without a positive lambda."""
    spec = constants.spec
    if math.isnan(constants.kappa):
        return Doubt("The prior's κ is not known. Give the Prior of prior.factory its `convexity`")
    pull = pull_needed(constants)
    changes: dict[str, Any] = {"training.sigma": float(f"{math.sqrt(pull / constants.kappa):.2g}")}
    if (excess := spec.training.step * pull / LONGEST_STEP) > 1:
        changes |= shorter_step(spec, 2 ** math.ceil(math.log2(excess)))
    return Doubt(cause, changes)


def rounding_floor(constants: Constants, size: float, step: float) -> float:
    """The squared error that rounding may leave in a quantity of squared `size`, trained with this `step`.

    Each step rounds once, and the errors add up for as long as the dynamics remember them. Noise makes them
    independent. Without it a step rounds as the last one did, and they add up in proportion.
    """
    spec = constants.spec
    once = float(np.finfo(spec.compute.dtype).eps) ** 2 * size
    memory = max(4, min(spec.training.time, relaxation_time(constants)) / step)
    if spec.training.sigma**2 * step > once:
        return once * memory
    return once * max(memory, memory**2 / 16)


def rounded_away(constants: Constants, errors: xr.DataArray, floor: float) -> Doubt | None:
    """Whether any level's mean error is lost in the rounding floor."""
    means = errors.mean(errors.dims[:1])
    if means.min() > floor:
        return None
    if means.max() > 0 and constants.spec.compute.dtype != "float64":
        return Doubt("The smallest error is at the rounding floor", {"compute.dtype": "float64"})
    if constants.spec.training.drift_scale != 1:
        return Doubt("Without the data's drift the runs do not differ", {"training.drift_scale": 1})
    return Doubt("The runs do not differ beyond rounding, so there is no rate. Change `problem` or its data")


def still_bending(
    errors: xr.DataArray, x: str, expected: float, margin: float, finer: Mapping[str, Any]
) -> Doubt | None:
    """Whether the slope may yet reach the expected one at `finer` levels, which are those with smaller errors.

    It has settled elsewhere if the finest pair of levels is off by more than the margin, on the same side as the
    coarsest pair, and by at least half as much.
    """
    ordered = errors.sortby(x, ascending=expected < 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        off = np.diff(np.log(ordered.mean(errors.dims[:1]))) / np.diff(np.log(ordered[x])) - expected
    if len(off) < 2:
        return Doubt("Two levels cannot show that the slope has settled", finer)
    if abs(off[-1]) > margin and off[-1] * off[0] > off[0] ** 2 / 2:
        return None
    return Doubt("The slope is still changing at the finest levels", finer)
