"""One setting of the noise and the prior, tried: its stable step, its relaxation time, and how much it learns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from mfnode.errors import Diverged
from mfnode.pilot.bench import Bench
from mfnode.spec import Spec
from mfnode.studies import doubts
from mfnode.theory.hypotheses import Constants
from mfnode.training.trainer import Trainer

SLOWEST = 2.5  # relaxation that is fit to study, in the prior's own times
MOST_STEPS = 256  # of one trial
_SAFETY = 4  # the stable step over the step that is taken. The studies draw many more systems than a trial
_REPLICATES, _BLOCKS, _PARTICLES, _SAMPLES = 8, 4, 16, 16
_FORGOTTEN = 0.1  # the share of a change of start under which a trial sees only noise
_MOST_FINER = 4  # times that a shifted start may shorten the step
_LEAST_SHIFT = 1 / 8  # in the prior's deviations
_TRIES = 6  # each with a shorter step


class FarStart(NamedTuple):
    """A start from which the cost has far to go."""

    shift: float  # for `init.shift`
    excess: float  # how far its cost is from the trained one
    finer: int  # how many times shorter a step it needs


@dataclass(frozen=True)
class Survey:
    stable_step: float  # from which the stiffest system that was seen blows up
    step: float
    prior_time: float  # in which the prior alone shrinks a displacement by e
    relaxation: float  # in which training does. It is infinite if it does not
    mixing: float  # the same for a shifted start, whose particles may have to cross between wells
    untrained: float  # the cost without the data's drift
    trained: float
    highest: float  # of the trained systems' costs
    # A system of N particles has these over sqrt(N) as standard deviations, and this over N as its bias
    cost_scatter: float
    spread_scatter: float  # as a share of the spread
    cost_bias: float
    far: FarStart

    @property
    def fall(self) -> float:
        return (self.untrained - self.trained) / abs(self.untrained) if self.untrained else 0.0

    @property
    def mixes(self) -> bool:
        """Whether the optimum is soon found from any start."""
        return self.mixing < SLOWEST * self.prior_time

    @property
    def settling(self) -> float:
        """The training time to give. It is never far under the prior's own, by which the studies judge."""
        if math.isinf(self.relaxation):
            return (
                MOST_STEPS * self.step
                if math.isinf(self.prior_time)
                else 2 * doubts.RELAXATIONS * self.prior_time
            )
        return doubts.RELAXATIONS * max(self.relaxation, min(self.prior_time, 2 * self.relaxation))


def round_below(value: float) -> float:
    """The largest of 1, 2, 2.5, 4 and 5 times a power of ten that is no more than `value`."""
    power = math.floor(math.log10(value * (1 + 1e-9)))
    return max(each for lead in (1, 2, 2.5, 4, 5) if (each := float(f"{lead}e{power}")) <= value * (1 + 1e-9))


def whole_steps(time: float, step: float, multiple: int = 8) -> float:
    """At least `time`, in a number of steps that the studies can cut into parts."""
    return float(f"{multiple * max(1, math.ceil(time / step / multiple - 0.05)) * step:.12g}")


def stiffness(trainer: Trainer) -> float:
    """The largest slope of the force in any system, by power iteration on its differences.

    The force jumps at a kink, such as ReLU's, and that limits no step. So the nudge is too small to meet many
    kinks, which takes float64, and the median of the last iterates passes over one that it does meet.
    """
    built, training = trainer.built, trainer.spec.training
    theta, data = trainer.state.theta.double(), trainer.langevin.data.to(torch.float64)
    prior = built.prior.to(theta)

    def force(at: torch.Tensor) -> torch.Tensor:
        drift = training.drift_scale * built.network.drift(at, data)
        return drift + training.sigma**2 / 2 * prior.gradient(at)

    def size(clouds: torch.Tensor) -> torch.Tensor:
        return clouds.square().mean((1, 2, 3), keepdim=True).sqrt().clamp(min=1e-30)

    direction = 1 + torch.randn(theta.shape, generator=torch.Generator().manual_seed(0))
    here, nudge = force(theta), 1e-9 * size(theta).clamp(min=1e-2)
    change, slopes = torch.empty_like(theta).copy_(direction.to(theta)), []
    for _ in range(9):
        change = force(theta + change * (nudge / size(change))) - here
        slopes.append(size(change) / nudge)
    return float(torch.stack(slopes[-3:]).median(0).values.max())


def _small(bench: Bench, spec: Spec) -> Spec:
    systems = {"replicates": _REPLICATES, "network": {"particles": _PARTICLES, "blocks": _BLOCKS}}
    return spec.changed({**systems, "data.samples": bench.at_most(_SAMPLES)})


def survey(bench: Bench, strength: Mapping[str, Any]) -> Survey:
    """`strength` has the noise and the prior. A step that proves too long is shortened, and all is tried again."""
    spec = _small(bench, bench.spec.changed(strength))
    convexity = bench.built(spec).prior.convexity or math.nan
    prior_time = doubts.relaxation_time(Constants(spec, "unknown", convexity, math.nan, math.nan, math.nan))
    stable = _stable_step(bench.trainer(spec))
    for _ in range(_TRIES):
        step = round_below(min(stable / _SAFETY, prior_time * doubts.LONGEST_STEP / 2))
        time = whole_steps(min(doubts.RELAXATIONS * prior_time, MOST_STEPS * step), step)
        run = spec.changed({"training.step": step, "training.time": time})
        try:
            trained, relaxation, mixing = _twins(bench, run)
            stable = min(stable, _stable_step(trained))
        except Diverged:
            stable = step
        if step <= stable / (_SAFETY - 1):
            untrained = bench.trainer(run, {"training.drift_scale": 0})
            untrained.step(untrained.steps)
            before, after = float(untrained.cost().mean()), trained.cost()
            costs = before, float(after.mean()), float(after.max())
            far = _far_start(bench, run, float(after.mean()))
            return Survey(stable, step, prior_time, relaxation, mixing, *costs, *_per_particle(trained), far)
    raise Diverged(
        f"training blows up even with a step of {step:g}. Bound phi and the costs in the parameters, or "
        "strengthen the prior with --set prior.kappa=VALUE."
    )


def _per_particle(trainer: Trainer) -> tuple[float, float, float]:
    """The scatter of the cost and of the spread, and the cost's bias. A replicate's blocks share their data."""
    costs, theta = trainer.cost(), trainer.theta
    spreads = theta.unflatten(2, (_BLOCKS, _PARTICLES)).var(3).sum(-1).mean(1)
    scatters = (float((_PARTICLES * each.var(1).mean()).sqrt()) for each in (costs, spreads / spreads.mean()))
    data = trainer.langevin.data.part(slice(None, None, _BLOCKS)).to()
    pooled = trainer.built.network.cost(theta, data)
    return (
        next(scatters),
        next(scatters),
        abs(float(costs.mean() - pooled.mean())) * _PARTICLES / (1 - 1 / _BLOCKS),
    )


def _far_start(bench: Bench, spec: Spec, trained: float) -> FarStart:
    """A shift of up to two of the prior's deviations. The least that is off the trained cost by half will do."""
    deviation, starts = float(f"{min(spec.prior.kappas) ** -0.5:.2g}"), []
    for shift in (deviation * each for each in (0, 1, -1, 2, -2, 0.5, -0.5)):
        trainer = bench.trainer(spec, {"init.shift": shift})
        excess, reach = abs(float(trainer.cost().mean()) - trained), stiffness(trainer) * spec.training.step
        if not shift or (math.isfinite(excess) and reach < _MOST_FINER):
            starts.append(FarStart(shift, excess, 2 ** math.ceil(math.log2(max(1, reach)))))
        if starts[-1].excess > abs(trained) / 2:
            break
    return max(starts, key=lambda start: start.excess / start.finer**0.5)


def is_stable(bench: Bench, spec: Spec) -> bool:
    """Whether the spec's step is, at its start."""
    slope = stiffness(bench.trainer(_small(bench, spec)))
    return math.isfinite(slope) and spec.training.step < spec.training.stepper.stable_step(max(slope, 1e-6))


def stable_shift(bench: Bench, spec: Spec, deviations: float) -> float:
    """So many of the prior's deviations, halved until the spec's step is stable that far from its start.

    A field that multiplies its parameters grows stiff very fast as they all move one way.
    """
    per_parameter = bench.shape(spec).per_parameter
    start = np.array(per_parameter(spec.init.shift, "init.shift"))
    deviation = np.array(per_parameter(spec.prior.kappa, "prior.kappa")) ** -0.5
    while deviations > _LEAST_SHIFT:
        if is_stable(bench, spec.changed({"init.shift": (start + deviations * deviation).tolist()})):
            break
        deviations /= 2
    return deviations


def _stable_step(trainer: Trainer) -> float:
    slope = stiffness(trainer)
    if not math.isfinite(slope):
        raise Diverged(
            "the drift is not finite at draws from the prior. Scale the data down, or narrow the prior with "
            "--set prior.kappa=VALUE."
        )
    return trainer.spec.training.stepper.stable_step(max(slope, 1e-6))


def _twins(bench: Bench, spec: Spec) -> tuple[Trainer, float, float]:
    """A finished run, and the times in which it forgets by e a narrower start and a shifted one.

    Both are about the law. Single particles may stay apart for much longer, in the wells of a symmetric problem.
    """
    one, narrow, shifted = trainers = [bench.trainer(spec) for _ in range(3)]
    deviation, mean = torch.std_mean(one.theta, (0, 1, 2))
    narrow.theta = (one.theta + mean) / 2
    shifted.theta = one.theta + stable_shift(bench, spec, 1) * deviation

    def gaps() -> np.ndarray:
        in_spread = (narrow.theta.var(2) - one.theta.var(2)).mean()
        return np.array([float(in_spread), float((shifted.theta - one.theta).mean())])

    start, shares, times = gaps(), np.ones(2), np.full(2, math.inf)
    while one.taken < one.steps:
        count = min(max(1, one.taken // 4), one.steps - one.taken)
        for trainer in trainers:
            trainer.step(count)
        for index in np.flatnonzero(shares > _FORGOTTEN):
            shares[index] = share = max(gaps()[index] / start[index], _FORGOTTEN / 2)
            times[index] = one.s / -math.log(share) if share < 1 else math.inf
    times[0] *= 2  # a variance is a square
    return one, float(times[0]), float(times.max())
