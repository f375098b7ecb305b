"""Is a run's last cloud a draw from the stationary law of (19)? Carry it on, and see whether it moves.

Several copies of each system are trained on with accurate steps. If the cloud was stationary, it is like the copies
in every statistic, and their scatter is the null distribution, with the particles' interaction and the layers'
shared noise in it. Copies that have not yet forgotten the cloud only make the test more cautious.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr
from torch import Tensor

from mfnode.dynamics.measure import Data
from mfnode.dynamics.randomness import Purpose
from mfnode.errors import Diverged
from mfnode.theory.ensemble import Ensemble, Look
from mfnode.training.build import Built

STATIONARY, NOT_STATIONARY, UNDECIDED = "stationary", "not stationary", "undecided"
MOST_REPLICATES = 16  # that are carried on
_SYSTEMS = 32  # copies in all
_RELAXATIONS = 6  # after which a copy has forgotten its start
_FIRST_STEPS, _MOST_STEPS = 32, 4096  # in one round of carrying on
_SURE, _LEVEL, _DOUBTFUL = 1e-6, 0.01, 0.1  # p-values: to stop early, to reject, and to withhold a pass
# Any finite step has a bias. These much are allowed: shares of the cost, of a variance and of a deviation.
_IN_COST, _IN_VARIANCE, _IN_MEAN = 0.05, 0.1, 0.1
# A pass must rule out this share of the cost's fall, and this factor in the variance. Doubling sigma^2 forfeits
# nearly half of the fall where the data pull weakly, and doubles the variance where they pull hard.
_SEEN_IN_FALL, _SEEN_IN_VARIANCE = 0.35, 1.5


class Answer(NamedTuple):
    verdict: str
    reason: str
    p_value: float = math.nan


class Change(NamedTuple):
    """How far some statistics move when the run is carried on, averaged over the replicates."""

    before: np.ndarray
    after: np.ndarray
    error: np.ndarray  # of the difference, if the run was stationary
    freedom: int

    @classmethod
    def of(cls, stored: np.ndarray, copies: np.ndarray) -> "Change":
        replicates, count = len(stored), len(copies) // len(stored)
        copies = copies.reshape(replicates, count, -1)
        variance = copies.var(1, ddof=1).mean(0) * (1 + 1 / count) / replicates
        before = stored.reshape(replicates, -1).mean(0)
        return cls(before, copies.mean((0, 1)), np.sqrt(variance), replicates * (count - 1))

    def p_values(self, allowed: float | np.ndarray) -> np.ndarray:
        """That each moves by no more than `allowed`, corrected for how many there are."""
        excess = np.abs(self.after - self.before) - allowed
        return 2 * len(excess) * stdtr(self.freedom, -excess / np.maximum(self.error, 1e-300))

    @property
    def at_most(self) -> float:
        """The upper end of the interval for the move of a single statistic."""
        return float((np.abs(self.after - self.before) + 2 * self.error)[0])


class Comparison:
    def __init__(self, stored: Look, copies: Look, untrained: Look, labels: list[str]) -> None:
        def log(variance: np.ndarray) -> np.ndarray:
            return np.log(np.maximum(variance, 1e-300))

        self.cost = Change.of(stored.cost, copies.cost)
        self.spread = Change.of(log(stored.variance.sum(1)), log(copies.variance.sum(1)))
        self.fall = max(0.0, float(untrained.cost.mean() - copies.cost.mean()))  # what training gains
        means = Change.of(stored.mean, copies.mean)
        variances = Change.of(log(stored.variance), log(copies.variance))
        families: list[tuple[list[str], Change, float | np.ndarray, Callable[[float], float]]] = [
            (["the cost"], self.cost, _IN_COST * min(self.fall, abs(copies.cost.mean())), float),
            (["the particles' variance"], self.spread, _IN_VARIANCE, math.exp),
            ([f"the variance of {label}" for label in labels], variances, _IN_VARIANCE, math.exp),
            (
                [f"the mean of {label}" for label in labels],
                means,
                _IN_MEAN * np.exp(variances.after / 2),
                float,
            ),
        ]
        moves = []
        for names, change, allowed, shown in families:
            p_values = len(families) * change.p_values(allowed)
            worst = int(p_values.argmin())
            said = (
                f"{names[worst]} from {shown(change.before[worst]):.4g} to {shown(change.after[worst]):.4g}"
            )
            moves.append((min(1.0, float(p_values[worst])), said))
        self.p_value = min(p_value for p_value, _ in moves)
        self.move = next(said for p_value, said in moves if p_value <= max(self.p_value, _SURE))

    def blindness(self) -> str | None:
        """What a pass could not rule out."""
        if not self.cost.at_most <= _SEEN_IN_FALL * self.fall:
            return "the cost is too noisy, beside what training gains, to rule out a partly trained cloud"
        if not self.spread.at_most <= math.log(_SEEN_IN_VARIANCE):
            return f"the particles' variance is too noisy to rule out a factor of {_SEEN_IN_VARIANCE}"
        return None


def judge(built: Built, theta: Tensor, data: Data) -> Answer:
    """For the systems theta [replicates, n, N2, p], each with its own row of `data`."""
    training, (replicates, layers, particles, _) = built.spec.training, theta.shape
    if particles < 2:
        return Answer(UNDECIDED, "One particle has no variance to test. Raise network.particles.")
    count = math.ceil(_SYSTEMS / replicates)
    copies = Ensemble(built, data.repeated(count), theta.repeat_interleave(count, 0))
    stored = Look(*(values[::count] for values in copies.look(copies.theta)))
    draws = built.prior.draws(0, Purpose.PROBE, range(len(copies.theta)), particles).to(copies.theta)
    untrained = copies.look(draws[:, None].expand(-1, layers, -1, -1))
    stable = training.stepper.stable_step(copies.stiffness())
    try:
        found, has_relaxed = _carry_on(copies, stored, untrained)
    except Diverged:
        return Answer(NOT_STATIONARY, "Training on from the last cloud diverges, even with short steps.", 0.0)

    # Scheme (20) widens a cloud by half its step times the curvature of the well, which is sigma^2 / (2 variance).
    variance = math.exp(found.spread.after[0]) / theta.shape[3]
    accurate = 4 * _IN_VARIANCE * variance / training.sigma**2 if training.stepper.order == 1 else math.inf
    remedy = _remedy(training.step, stable, accurate)
    moved = f"Training on with accurate steps, at sigma = {training.sigma:g}, takes {found.move}"
    if found.p_value < _LEVEL:
        return Answer(NOT_STATIONARY, f"{moved}. {remedy}", found.p_value)
    more = "Raise replicates or network.particles, for example fourfold."
    if found.p_value < _DOUBTFUL:
        doubt = f"{moved}, which may be chance. {more}"
    elif training.step >= min(stable, accurate):
        doubt = f"No move is seen, but the step may be too long. {remedy}"
    elif not has_relaxed:
        doubt = "No move is seen, but the slowest ones are too slow to follow. Raise training.sigma or prior.kappa."
    elif blindness := found.blindness():
        doubt = f"No move is seen, but {blindness}. {more}"
    else:
        reason = (
            f"Training on with accurate steps leaves the cost at {found.cost.before[0]:.4g} to within "
            f"{found.cost.at_most:.2g} and the particles' variance to within {math.expm1(found.spread.at_most):.0%}, "
            "and moves no parameter's mean or variance."
        )
        return Answer(STATIONARY, reason, found.p_value)
    return Answer(UNDECIDED, doubt, found.p_value)


def _remedy(step: float, stable: float, accurate: float) -> str:
    lower = f"Lower training.step to about {min(stable / 4, accurate / 2):.1g}."
    if step >= stable / 2:
        return (
            f"The data's pull is stable only for steps under {stable:.2g}, and the run took {step:g}. {lower}"
        )
    if step >= accurate:
        return f"A step of {step:g} widens the cloud by more than {_IN_VARIANCE:.0%}. {lower}"
    return "Train for longer, with init.from. If it stays so, lower training.step."


def _carry_on(copies: Ensemble, stored: Look, untrained: Look) -> tuple[Comparison, bool]:
    """For twice as long each time, until the copies have clearly moved or have forgotten the run."""
    steps = _FIRST_STEPS
    while True:
        pace = copies.pace()
        found = Comparison(stored, copies.run(pace, steps)[-1], untrained, copies.built.model.labels)
        has_relaxed = steps > _FIRST_STEPS and pace.relaxations(steps) >= _RELAXATIONS
        if has_relaxed or found.p_value < _SURE or steps >= _MOST_STEPS:
            return found, has_relaxed
        steps *= 2
