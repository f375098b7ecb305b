"""What each theorem assumes, and whether a run meets it. This file imports no torch.

A hypothesis is `proved`, `violated`, `not refuted` by a sampled constant, or `unknown`. A theorem's hypotheses
are as good as the worst of them, in the worst of the runs.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import xarray as xr

from mfnode.spec import Spec

STATUSES = PROVED, NOT_REFUTED, UNKNOWN, VIOLATED = "proved", "not refuted", "unknown", "violated"


@dataclass(frozen=True)
class Constants:
    """The constants of the theorems for one spec. One that is not known is NaN."""

    spec: Spec
    assumptions: str  # the status of Assumptions 1 and 5
    kappa: float  # the prior's convexity
    prior_lipschitz: float  # of grad U
    sampled: float  # a lower estimate of L
    proved: float  # an upper bound on L

    @classmethod
    def read(cls, spec: Spec, file: xr.Dataset) -> "Constants":
        return cls(
            spec,
            assumptions=file.attrs["assumptions"],
            kappa=float(file["kappa"]),
            prior_lipschitz=float(file["prior_lipschitz"]),
            sampled=max(float(file["L_in_a"]), float(file["L_in_measure"])),
            proved=float(file["L_proved"]),
        )

    def of(self, run: Spec) -> "Constants":
        """Those of another run. Nothing is known of one with another problem, prior or ODE."""

        def model(spec: Spec) -> tuple:
            return spec.problem, spec.prior, spec.network.horizon, spec.network.integrator

        if model(run) == model(self.spec):
            return replace(self, spec=run)
        assumptions = VIOLATED if self.assumptions == VIOLATED else UNKNOWN
        return Constants(run, assumptions, math.nan, math.nan, math.nan, math.nan)

    @property
    def lipschitz(self) -> float:
        """L: the proved one if there is one, else the sampled, which makes each lambda an upper estimate."""
        return self.sampled if math.isnan(self.proved) else self.proved

    @property
    def pull(self) -> float:
        """sigma^2 kappa, the rate at which the prior alone shrinks a squared distance."""
        sigma = self.spec.training.sigma
        return sigma**2 * self.kappa if sigma else 0.0

    @property
    def contraction(self) -> float:
        """Theorem 6's lambda. The paper gives none, and its argument yields this."""
        return self.pull - 2 * self.lipschitz * (1 + self.spec.network.horizon)

    @property
    def chaos(self) -> float:
        """Theorem 7's lambda."""
        return self.pull / 2 - self.lipschitz * (3 + self.spec.network.horizon) / 2 + 1 / 2

    @property
    def picard(self) -> float:
        """The lambda of inequality (34)."""
        return self.pull / 2 - 3 * self.lipschitz / 2

    @property
    def longest_step(self) -> float:
        """The right side of (21)."""
        if not self.lipschitz:
            return math.inf if self.pull else 0.0
        stiffness = 1 + self.spec.training.sigma**2 / 2 * self.prior_lipschitz**2
        return (self.pull - self.lipschitz) / (2 * self.lipschitz * stiffness)

    @property
    def rate_condition(self) -> str:
        return STRONG_PRIOR.status(self)

    def known(self) -> dict[str, float]:
        """Those with a finite value, by name."""
        names = ("kappa", "sampled", "proved", "pull", "contraction", "chaos", "picard", "longest_step")
        return {name: value for name in names if math.isfinite(value := getattr(self, name))}


class Hypothesis(NamedTuple):
    condition: str
    status: Callable[[Constants], str]


def in_spec(condition: str, holds: Callable[[Spec], bool]) -> Hypothesis:
    """A hypothesis that a run's keys settle."""
    return Hypothesis(condition, lambda constants: PROVED if holds(constants.spec) else VIOLATED)


def positive(condition: str, room: Callable[[Constants], float]) -> Hypothesis:
    """That `room`, which falls as L grows, is positive. A sampled L can refute this but never prove it."""

    def status(constants: Constants) -> str:
        if not math.isnan(constants.proved) and room(constants) > 0:
            return PROVED
        at_sampled = room(replace(constants, proved=math.nan))
        if math.isnan(at_sampled):
            return UNKNOWN
        return NOT_REFUTED if at_sampled > 0 else VIOLATED

    return Hypothesis(condition, status)


def observed(condition: str, status: str) -> Hypothesis:
    """A hypothesis that a study has checked for itself."""
    return Hypothesis(condition, lambda _: status)


def worst(statuses: Iterable[str]) -> str:
    return max(statuses, key=STATUSES.index, default=UNKNOWN)


@dataclass(frozen=True)
class Theorem:
    source: str  # its name in the paper
    hypotheses: tuple[Hypothesis, ...]

    def given(self, *more: Hypothesis) -> "Theorem":
        return replace(self, hypotheses=self.hypotheses + more)

    def check(self, constants: Constants, runs: Iterable[Spec]) -> dict[str, str]:
        """Each condition's status, in the run where it is worst."""
        each = [constants.of(run) for run in runs]
        return {condition: worst(map(status, each)) for condition, status in self.hypotheses}


ASSUMPTIONS = Hypothesis("Assumptions 1 and 5", lambda constants: constants.assumptions)
HAS_NOISE = in_spec("σ > 0", lambda spec: spec.training.sigma > 0)
STRONG_PRIOR = positive("σ²κ > 4L", lambda constants: constants.pull - 4 * constants.lipschitz)
CONTRACTS = positive("λ = σ²κ − 2L(1 + T) > 0", lambda constants: constants.contraction)
UNIFORM_IN_S = positive("λ = σ²κ/2 − L(3 + T)/2 + 1/2 > 0", lambda constants: constants.chaos)
SHORT_STEP = positive(
    "the step meets (21)", lambda constants: constants.longest_step - constants.spec.training.step
)
INDEPENDENT_START = Hypothesis(
    "particles start independently", lambda constants: UNKNOWN if constants.spec.init.source else PROVED
)
PAPERS_DYNAMICS = (
    in_spec("the scheme is (20)", lambda spec: spec.training.scheme == "euler_maruyama"),
    in_spec("each step uses every sample", lambda spec: not spec.training.minibatch),
    in_spec("σ is constant", lambda spec: not spec.training.anneals),
    in_spec("the drift is that of (15)", lambda spec: spec.training.drift_scale == 1),
    in_spec(
        "a particle's layers share one Brownian motion",
        lambda spec: spec.training.noise == "shared" or not spec.training.sigma,
    ),
)
_TRAINING = (ASSUMPTIONS, *PAPERS_DYNAMICS)

THEOREM_3 = Theorem("Theorem 3", _TRAINING)
# Part (ii) says what the optimum is. That training reaches it, and no other invariant law, takes part (iii).
THEOREM_6 = Theorem("Theorem 6", (*_TRAINING, HAS_NOISE, STRONG_PRIOR, CONTRACTS))
THEOREM_7 = Theorem("Theorem 7", (*_TRAINING, INDEPENDENT_START, UNIFORM_IN_S))
THEOREM_8 = Theorem("Theorem 8", (*_TRAINING, SHORT_STEP))
THEOREM_9 = Theorem("Theorem 9", (*THEOREM_6.hypotheses, INDEPENDENT_START, UNIFORM_IN_S, SHORT_STEP))
THEOREM_11 = Theorem("Theorem 11", THEOREM_9.hypotheses)
LEMMA_20 = Theorem("Lemma 20", (ASSUMPTIONS,))
LEMMA_21 = Theorem(
    "Lemma 21", (*_TRAINING, positive("σ²κ/2 > K = L(1 + T)", lambda constants: constants.contraction))
)
REMARK_22 = Theorem(
    "Remark 22", (*_TRAINING, positive("λ = σ²κ/2 − 3L/2 > 0", lambda constants: constants.picard))
)
LEMMA_26 = Theorem("Lemma 26", (ASSUMPTIONS,))
LEMMA_27 = Theorem("Lemma 27", (ASSUMPTIONS,))
PROPOSITION_37 = Theorem(
    "Proposition 37",
    (
        *THEOREM_8.hypotheses,
        INDEPENDENT_START,
        in_spec("the start is Hölder continuous in t", lambda spec: spec.init.layers == "shared"),
    ),
)
