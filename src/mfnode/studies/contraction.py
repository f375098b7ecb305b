"""Theorem 6(iii): two runs with the same noise and different starts come together exponentially."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from pydantic import Field, PositiveFloat

from mfnode.errors import UserError
from mfnode.measures import estimates
from mfnode.measures.distances import coupled, wasserstein
from mfnode.measures.estimates import Estimate
from mfnode.spec import Spec
from mfnode.spec.shape import Shape
from mfnode.studies import doubts
from mfnode.studies.base import Files, Need, Study, Transport, fractions, lean, second_moment
from mfnode.studies.doubts import Doubt
from mfnode.studies.findings import Findings
from mfnode.theory import hypotheses
from mfnode.theory.hypotheses import Constants

VISIBLE = 16  # e-folds of a squared distance that float32 can follow
PRIORS_OWN = "the prior's own, with the data's drift removed"


class Twins(NamedTuple):
    """The names of four runs."""

    run: str = "from_prior"
    shifted: str = "shifted"
    no_data: str = "no_data"
    no_data_shifted: str = "no_data_shifted"

    @classmethod
    def of(cls, run: str) -> "Twins":
        return cls(run, *(f"{run}_{name}" for name in cls()[1:]))


def can_be_twinned(spec: Spec) -> bool:
    return not (spec.training.step_decay or spec.init.source or spec.init.shift != 0)


def _times_in_view(spec: Spec) -> tuple[float, ...]:
    """Eight times over the run, or until the prior alone would have brought twins to rounding."""
    pull = spec.training.sigma**2 * min(spec.prior.kappas)
    is_long = pull * spec.training.time > 2 * VISIBLE and "velocity" not in spec.training.stepper.keeps
    return fractions(spec, 8, VISIBLE / pull if is_long else None)


def _times(spec: Spec) -> tuple[float, ...]:
    return tuple(sorted({*fractions(spec, 8), *_times_in_view(spec)}))


def twins(spec: Spec, names: Twins, deviations: float = 2) -> dict[str, Need]:
    """A run and one that starts some prior deviations away in every parameter, and a small such pair with no data."""
    run = lean(spec, {"data.holdout": spec.data.holdout}, _times(spec))
    away = deviations / min(spec.prior.kappas) ** 0.5
    shift = {"init.shift": away, "data.holdout": lean(spec).data.holdout}
    small = {"replicates": min(4, spec.replicates), "network.particles": 8, "network.blocks": 1}
    seen = _times_in_view(spec)
    alone = lean(spec, {**small, "training.drift_scale": 0, "training.time": seen[-1]}, seen)
    runs = run, run.changed(shift), alone, alone.changed(shift)
    return {name: Need("run", each) for name, each in zip(names, runs, strict=True)}


def apart(run: xr.Dataset, shifted: xr.Dataset, constants: Constants) -> xr.DataArray:
    """The squared coupled distance of twins, for as long as it is well above rounding, and at least at two times."""
    squared = coupled(run, shifted).compute()
    size = float(second_moment(shifted.isel(s=0)).mean())
    floor = 100 * doubts.rounding_floor(constants, size, constants.spec.training.step)
    clear = (squared.mean("replicate") > floor).to_numpy().cumprod().sum()
    return squared.isel(s=slice(max(2, int(clear))))


def rate_of(squared: xr.DataArray) -> Estimate:
    return estimates.log_gradient(-squared["s"], squared)


class Contraction(Study):
    """How fast two runs with the same noise and different starts come together, beside the prior's own rate."""

    kind: str = "contraction"
    title = "Training forgets its start exponentially fast"
    source = "Theorem 6(iii)"
    statement = (
        r"\mathcal{W}_2^T(\mathcal{L}(\theta_{s,\cdot}), \nu^\star)^2 \le e^{-\lambda s}\, "
        r"\mathcal{W}_2^T(\mathcal{L}(\theta_{0,\cdot}), \nu^\star)^2"
    )
    corrections = ("Theorem 6 does not give its λ. Its argument yields σ²κ − 2L(1 + T), which we use.",)
    ours = (
        "As the proof does, we compare two runs with one noise, since finitely many particles never reach ν*.",
    )
    theorem = hypotheses.THEOREM_6
    deviations: PositiveFloat = Field(2, le=10**6)
    """How far the second start lies from the first along every parameter, in the prior's standard deviations."""

    def needs(self, spec: Spec, shape: Shape) -> dict[str, Need]:
        if not can_be_twinned(spec):
            raise UserError(
                "this study sets its own starts and needs constant steps. Remove init and training.step_decay."
            )
        return twins(lean(spec), Twins(), self.deviations)

    def transports(self, spec: Spec, shape: Shape) -> list[Transport]:
        particles = spec.network.particles * spec.network.blocks
        clouds = spec.replicates * (1 + len(_times(spec))) * spec.network.layers
        return [Transport(clouds, particles, particles)]

    def analyse(self, spec: Spec, files: Files, found: Findings) -> None:
        constants, runs = found.constants, ("from_prior", "shifted")
        squared = apart(files["from_prior"], files["shifted"], constants)
        times = found.keep("coupled", squared, "squared coupled distance", s="training time s")["s"]
        w2t = wasserstein(files["from_prior"].sel(s=times), files["shifted"]) ** 2
        w2t = found.keep("w2t", w2t, "squared W₂ᵀ")
        found.decay("w2t", "s", constants.contraction, runs=runs, ours=True, unless=_unseen(w2t, constants))
        found.decay("coupled", "s", runs=runs)

        own = rate_of(apart(files["no_data"], files["no_data_shifted"], constants))
        recipe = "-np.polyfit(ds['s'], np.log(ds['prior_alone']), 1)[0]"
        found.rate(PRIORS_OWN, own, None, recipe, runs=runs, array="prior_alone")
        start = float(w2t.isel(s=0).mean())
        found.keep("prior_alone", _decaying(start, own.value, times), "decay at the prior's own rate")
        if constants.contraction > 0:
            found.keep("bound", _decaying(start, constants.contraction, times), "the theorem's bound")
        found.plot(
            "s",
            found.curves(w2t="W₂ᵀ", coupled="coupled", prior_alone="the prior alone", bound="bound"),
            "squared distance",
            "logy",
            caption="The distance between two runs that differ only in their start. Where it follows the "
            "prior's own decay, the contraction is the prior's doing and shows nothing of the data.",
            roles={"prior_alone": "prior", "bound": "bound"},
        )


def _decaying(start: float, rate: float, times: xr.DataArray) -> xr.DataArray:
    return times.copy(data=start * np.exp(-rate * times.to_numpy()))


def _unseen(squared: xr.DataArray, constants: Constants) -> Doubt | None:
    """A rate needs three times, and long enough for the distance to change by a factor of e."""
    training, level = constants.spec.training, squared.mean("replicate").to_numpy()
    if len(level) < 3 and training.time > 1.5 * training.step:
        cause = "The runs meet to within rounding almost at once"
        return Doubt(cause, {**doubts.shorter_step(constants.spec, 8), "training.time": training.time / 8})
    has_moved = abs(np.log(level[-1] / level[0])) >= 1
    if len(level) < 3 or not (has_moved or training.time > doubts.relaxation_time(constants)):
        return doubts.too_early(constants, 3, "Training is too short to show a rate")
    return None
