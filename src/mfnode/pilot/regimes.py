"""The two regimes: one in which the data shape the optimum, and one in which every lambda is positive.

They differ in the prior's pull, sigma^2 kappa. It is moved through sigma, or through kappa if sigma is fixed.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

from mfnode.errors import Diverged
from mfnode.pilot.bench import Bench
from mfnode.pilot.request import Request
from mfnode.pilot.survey import SLOWEST, Survey, survey, whole_steps
from mfnode.pipeline.references import constants as sampling
from mfnode.spec import Spec
from mfnode.studies import doubts
from mfnode.studies.base import constants_of, independent
from mfnode.theory.hypotheses import Constants

LEARNING, CONTRACTIVE = "learning", "contractive"
ENOUGH_LEARNT = 0.25  # the share of the cost that the data must remove
_MOST_STEPS = 160  # to settle
_RUNGS = 10  # each with half the last one's pull
_SPARE = 1.5  # of the pull that is needed, since each study samples L anew


@dataclass(frozen=True)
class Regime:
    name: str
    strength: dict[str, Any]  # sigma or kappa, whichever the pilot chose
    step: float
    time: float
    survey: Survey
    constants: Constants
    is_hurried: bool = False  # whether the search for it ran out of time

    @property
    def changes(self) -> dict[str, Any]:
        return {**self.strength, "training.time": self.time, "training.step": self.step}

    def lasting(self, relaxations: float) -> float:
        """A training time of about so many relaxation times."""
        return whole_steps(self.time * relaxations / doubts.RELAXATIONS, self.step, 4)


@dataclass(frozen=True)
class Regimes:
    found: dict[str, Regime]
    missing: dict[str, str]  # why one could not be had


def find(bench: Bench, request: Request) -> Regimes:
    knob = _Knob.of(bench, request)
    if knob is None:
        return _as_fixed(bench, request)
    strong = _contractive(bench, request, knob)
    weak = _learning(bench, request, knob, strong)
    if reason := _no_positive_lambda(strong):
        return Regimes({LEARNING: weak}, {CONTRACTIVE: reason})
    return Regimes({LEARNING: weak, CONTRACTIVE: strong}, {})


@dataclass(frozen=True)
class _Knob:
    key: str
    other: float  # kappa where sigma is moved, and sigma^2 where kappa is

    @classmethod
    def of(cls, bench: Bench, request: Request) -> "_Knob | None":
        built = bench.built(bench.spec)
        if not request.fixes("training.sigma"):
            return cls("training.sigma", built.prior.convexity or built.gaussian.convexity)
        if request.fixes("prior.kappa") or built.model.prior or not bench.spec.training.sigma:
            return None
        return cls("prior.kappa", bench.spec.training.sigma**2)

    def at(self, pull: float) -> dict[str, float]:
        value = pull / self.other
        return {self.key: float(f"{math.sqrt(value) if self.key == 'training.sigma' else value:.2g}")}


def _as_fixed(bench: Bench, request: Request) -> Regimes:
    regime = _regime(bench, request, CONTRACTIVE, {}, survey(bench, {}))
    if _no_positive_lambda(regime):
        reason = "the noise and the prior are fixed, and " + _no_positive_lambda(regime)
        return Regimes({LEARNING: replace(regime, name=LEARNING)}, {CONTRACTIVE: reason})
    return Regimes(
        {CONTRACTIVE: regime}, {LEARNING: "the noise and the prior are fixed, and are contractive"}
    )


def _no_positive_lambda(regime: Regime) -> str:
    constants = regime.constants
    if math.isnan(constants.kappa):
        return "the prior's kappa is not known. Give the Prior its `convexity`"
    if not min(constants.contraction, constants.chaos, constants.pull - 4 * constants.lipschitz) > 0:
        return f"sigma^2 kappa = {constants.pull:.3g} is too small beside L = {constants.lipschitz:.3g}"
    if regime.step > regime.survey.stable_step / 2:
        return (
            f"it needs a step under {regime.survey.stable_step / 2:.2g}, and training.step is {regime.step:g}"
        )
    return ""


def _contractive(bench: Bench, request: Request, knob: _Knob) -> Regime:
    """Raise the pull until it is what the studies ask for, at the L of two runs in turn.

    A sampled L is a maximum, and can differ threefold from one run to the next.
    """
    pull = 4 * knob.other if knob.key == "prior.kappa" else 64.0
    constants, passes = _constants(bench, bench.spec.changed(knob.at(pull))), 0
    for attempt in range(_RUNGS):
        if not passes:
            wanted = _SPARE * max(1.0, doubts.pull_needed(constants))
            pull = min(wanted, 16 * pull) if knob.key == "prior.kappa" else wanted
            tried = survey(bench, knob.at(pull))
        regime = _regime(bench, request, CONTRACTIVE, knob.at(pull), tried, draw=attempt)
        constants = regime.constants
        passes = passes + 1 if constants.pull >= doubts.pull_needed(constants) else 0
        if passes == 2 or math.isnan(constants.kappa):
            break
    return regime


def _learning(bench: Bench, request: Request, knob: _Knob, strong: Regime) -> Regime:
    """Lower the pull until the data remove enough of the cost, or until training would be too slow to study."""
    own_step = request.fixed.get("training.step", 0)
    pull = 2 / max(strong.survey.prior_time, own_step / doubts.LONGEST_STEP)
    best = strong.strength, strong.survey
    for rung in range(_RUNGS):
        bench.show("Seeking a regime that learns")
        pull /= 4 if best[1].fall < ENOUGH_LEARNT / 16 else 2
        try:
            tried = survey(bench, knob.at(pull))
        except Diverged:
            break
        is_slow = tried.relaxation > SLOWEST * tried.prior_time or tried.settling > _MOST_STEPS * tried.step
        if rung and (is_slow or own_step > tried.stable_step / 2):
            break
        best = knob.at(pull), tried
        if tried.fall >= ENOUGH_LEARNT:
            break
        if bench.left < bench.spent:
            return replace(_regime(bench, request, LEARNING, *best), is_hurried=True)
    return _regime(bench, request, LEARNING, *best)


def _regime(
    bench: Bench, request: Request, name: str, strength: dict[str, Any], tried: Survey, draw: int = 0
) -> Regime:
    bench.show("Sampling L")
    trial = {
        **strength,
        "training.step": tried.step,
        "training.time": whole_steps(tried.settling, tried.step),
    }
    constants = _constants(bench, independent(bench.spec, f"L {draw}").changed(trial))
    step, time = request.fixed.get("training.step"), request.fixed.get("training.time")
    if not step:
        step = float(f"{time / 8 / math.ceil(time / 8 / tried.step):.12g}") if time else tried.step
    return Regime(name, strength, step, time or whole_steps(tried.settling, step), tried, constants)


def _constants(bench: Bench, spec: Spec) -> Constants:
    """As a study will sample them."""
    with bench.timed("constants"):
        file = sampling.make(constants_of(spec.changed({"data.samples": bench.at_most(16)})).spec, {})
    return Constants.read(spec, file)
