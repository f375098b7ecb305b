"""For each of the paper's claims: the regimes that suit it, and its study's keys in each.

A recipe raises `UserError` where its study does not apply, and the text is the reason that the config gives.
"""

import inspect
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from mfnode import userfiles
from mfnode.errors import UserError
from mfnode.measures.verdicts import RESOLUTION
from mfnode.pilot.bench import Bench
from mfnode.pilot.entries import FOR_NOISE, Entry, slope_noise
from mfnode.pilot.regimes import CONTRACTIVE, LEARNING, Regime
from mfnode.pilot.request import Request
from mfnode.pilot.survey import is_stable, stable_shift, whole_steps
from mfnode.spec import Spec
from mfnode.studies import depth, doubts, kinds
from mfnode.studies.gibbs import RELAXATIONS as GIBBS_RELAXATIONS
from mfnode.studies.ladders import RATES
from mfnode.theory.gibbs import MOST_PARAMS

_SMALLEST_LAW = 64  # nodes or rows
_ON_THE_LAW = 0.7  # the share of a trial's fall in cost to count on, since it overfits its few samples
_NAMES_OF_D = ("d", "dim", "dimension")


@dataclass(frozen=True)
class Sizes:
    """What the recipes share. `scale` multiplies every level, and its square the size of the law."""

    bench: Bench
    request: Request
    scale: int

    @property
    def law(self) -> int:
        return _SMALLEST_LAW * self.scale**2

    @property
    def base(self) -> dict[str, Any]:
        """The keys that every study inherits."""
        spec, rows = self.bench.spec, self.bench.rows
        keys: dict[str, Any] = {"data.samples": self.bench.at_most(16 * self.scale)}
        if rows:
            keys |= {"data.rows": 5 * self.law} if rows > 4 * self.law else {}
        elif "nodes" in type(spec.problem).model_fields:
            population = self.bench.shape(spec).population
            is_ours = population is None or (population > self.law and not spec.code)
            keys |= {"problem.nodes": self.law} if is_ours else {}
        return self.request.free(keys)

    @property
    def on_the_law(self) -> dict[str, Any]:
        """For a study that trains on all of the law, with many particles."""
        fewer = {"data.rows": self.law} if (self.bench.rows or 0) > self.law else {}
        return self.against_the_law | fewer

    @property
    def against_the_law(self) -> dict[str, Any]:
        """For a study that holds samples against all of the law."""
        return {"data.samples": "population"} if self.bench.rows else {}

    def spec(self, regime: Regime, keys: Mapping[str, Any] | None = None) -> Spec:
        """The pilot's own, in a regime and with those of some keys that the user has left open."""
        return self.bench.spec.changed(regime.changes | self.request.free(keys or {}))

    def particles(self, regime: Regime) -> tuple[list[int], int]:
        """Levels of N2, and a reference. The data's pull bends the rate at few particles."""
        least = self.scale * (4 if regime.name == CONTRACTIVE else 8)
        return [least, 4 * least, 16 * least], 64 * least

    def samples(self, regime: Regime) -> list[int]:
        least = self.scale * (8 if regime.name == CONTRACTIVE else 16)
        if not self.bench.rows:
            return [least, 4 * least, 16 * least, 64 * least]
        most = min(self.bench.rows, 4 * self.law) * 5 // 8
        if most < 16:
            raise UserError(f"the table's {self.bench.rows} training rows are too few to show a rate in N1.")
        least = min(least, most // 4)
        return [least, round(math.sqrt(least * most)), most]


def descent(sizes: Sizes, regime: Regime) -> Entry:
    if not (sizes.request.fixes("training.sigma") and sizes.bench.spec.training.sigma):
        keys = {"training.sigma": 0, "training.step": regime.step / 8, "training.time": 8 * regime.step}
        why = "Without noise the identity needs no grid. Short steps keep the drift steady within each."
        return Entry("descent", regime.name, why, keys, {"replicates": 0})
    if (params := sizes.bench.shape(sizes.bench.spec).params) > MOST_PARAMS:
        raise UserError(
            f"with noise it needs a grid, and so p up to {MOST_PARAMS}, not {params}. It can run at sigma 0."
        )
    keys = {**sizes.on_the_law, "network.particles": 512, "training.time": regime.lasting(1)}
    survey = regime.survey
    mean_fall = max(abs(survey.untrained - survey.trained) / 2, 1e-12)
    noise = (survey.cost_scatter / mean_fall / FOR_NOISE) ** 2 / 512
    why = "Many particles follow the flow on the grid, over the time in which the cost falls most."
    return Entry("descent", regime.name, why, keys, {"replicates": noise})


def gibbs(sizes: Sizes, regime: Regime) -> Entry:
    survey, start = regime.survey, {}
    why = (
        f"The spread, and the cost's fall from the start, must be known to {RESOLUTION:.0%} with all biases."
    )
    fall = (survey.untrained - survey.trained) * _ON_THE_LAW
    if regime.name == CONTRACTIVE:
        start, fall = {"init.shift": survey.far.shift}, survey.far.excess
        why += " The start is shifted, since the cost hardly falls from the prior."
    if not (scale := min(abs(survey.trained), abs(fall))):
        raise UserError("training does not move the cost.")
    if math.isinf(survey.mixing):
        raise UserError("training did not forget its start. Raise training.sigma or prior.kappa.")
    scatter = max(survey.cost_scatter / scale, survey.spread_scatter)
    noise = (scatter / FOR_NOISE) ** 2  # with one particle
    for_bias = 2 * survey.cost_bias / scale / (RESOLUTION / 4)
    particles = 2 ** math.ceil(math.log2(max(128 * sizes.scale, for_bias, 0.4 * noise)))
    quickest = min(survey.relaxation, survey.prior_time)
    step = regime.step / 2 ** max(0, math.ceil(math.log2(6 * regime.step / quickest)))
    keys = {**sizes.on_the_law, **start, "network.particles": particles}
    time = max(survey.settling * GIBBS_RELAXATIONS / doubts.RELAXATIONS, GIBBS_RELAXATIONS * survey.mixing)
    keys |= {"training.time": whole_steps(time, regime.step, 4), "training.step": step}
    evidence = f"one particle's scatter, which is {scatter:.2g} times what is measured"
    entry = Entry("gibbs", regime.name, why, keys, {"replicates": noise / particles}, evidence)
    other_start = sizes.spec(regime, start | {"training.step": step / 2})
    return _nearer(entry, "deviations", stable_shift(sizes.bench, other_start, 1))


def contraction(sizes: Sizes, regime: Regime) -> Entry:
    why = f"The theorem promises a rate of {regime.constants.contraction:.3g} here."
    entry = Entry("contraction", regime.name, why, {}, {"replicates": 0})
    return _nearer(entry, "deviations", stable_shift(sizes.bench, sizes.spec(regime), 2))


def _nearer(entry: Entry, key: str, value: float) -> Entry:
    """With this value for the key that sets how far out a start lies, unless it is the study's default."""
    if value == kinds()[entry.kind].model_fields[key].default:
        return entry
    why = f"{entry.why} The step is unstable far from the prior, so `{key}` is lowered."
    return replace(entry.changed({key: value}), why=why)


def chaos_particles(sizes: Sizes, regime: Regime) -> Entry:
    levels, reference = sizes.particles(regime)
    keys = {"levels": levels, "reference": reference, "long_level": 8 if regime.name == CONTRACTIVE else 0}
    noise = slope_noise(levels, RATES["particles"][1], reference)
    return Entry("chaos_particles", regime.name, _why_long(regime), keys, {"replicates": noise})


def chaos_samples(sizes: Sizes, regime: Regime) -> Entry:
    levels = sizes.samples(regime)
    keys = {
        "levels": levels,
        "long_level": levels[0] if regime.name == CONTRACTIVE else 0,
        "constant_runs": 0,
    }
    keys |= {**sizes.against_the_law, "network.particles": 8}
    noise = slope_noise(levels, RATES["samples"][1])
    return Entry("chaos_samples", regime.name, _why_long(regime), keys, {"replicates": noise})


def _why_long(regime: Regime) -> str:
    if regime.name == CONTRACTIVE:
        return "Levels lie far apart, for a sure slope. One runs on, to test that the error stays level in s."
    return "Levels lie far apart, for a sure slope. Without a positive lambda, growth in s is not tested."


def step_size(sizes: Sizes, regime: Regime) -> Entry:
    keys = {"refinement": 8, "network.particles": 8, "training.time": regime.lasting(1)}
    why = "The regime's step and three halvings. The error builds up within one relaxation time."
    return Entry("step_size", regime.name, why, keys, {"replicates": 1})


def layers(sizes: Sizes, regime: Regime) -> Entry:
    levels = [4, 8, 16, 32]
    keys = {"levels": levels, "reference": depth.FINER * levels[-1] * sizes.scale, "network.particles": 8}
    why = "The reference is several times finer than the finest level. One relaxation time shows the error."
    return Entry("depth", regime.name, why, keys | {"training.time": regime.lasting(1)}, {"replicates": 1})


def cost_sampling(sizes: Sizes, regime: Regime) -> Entry:
    noise = 1.5 * slope_noise([8, 16, 32, 64, 128, 256], RATES["particles"][1])  # few draws are not Gaussian
    why = "A replicate is only a set of draws from the optimum, so many are cheap."
    return Entry("cost_sampling", regime.name, why, sizes.on_the_law, {"replicates": noise})


def generalisation(sizes: Sizes, regime: Regime) -> Entry:
    (particles, reference), samples = sizes.particles(regime), sizes.samples(regime)
    step = regime.step / regime.survey.far.finer
    keys = {
        "particles": particles,
        "reference": reference,
        "samples": samples,
        "steps": [step / 4, step / 2, step],
        "constant_runs": 0,
        **sizes.against_the_law,
        "network.particles": 8,
        "init.shift": regime.survey.far.shift,
        "training.time": regime.lasting(6),
        "training.step": step,
    }
    noise = {
        "replicates": slope_noise(particles, RATES["particles"][1], reference),
        "data_sets": slope_noise(samples, RATES["samples"][1]),
    }
    why = "The start is shifted, so that the cost's decay in S stands clear of its noise."
    return Entry("generalisation", regime.name, why, keys, noise)


def conditional(sizes: Sizes, regime: Regime) -> Entry:
    if not regime.survey.highest > 0:
        raise UserError("the theorem is about a cost that is positive, and this one is not.")
    levels, holdout = sizes.samples(regime), 0.4 if sizes.bench.rows else "population"
    epsilon = float(f"{1.2 * regime.survey.highest:.2g}")
    keys = {"levels": levels, "epsilon": epsilon, "data.holdout": holdout, "network.particles": 8}
    noise = slope_noise(levels, RATES["samples"][1]) * (2 if sizes.bench.rows else 1)
    why = "epsilon is fixed beforehand, at 1.2 times the highest training cost that the pilot ended at."
    return Entry("conditional", regime.name, why, keys, {"replicates": noise})


def dimension(sizes: Sizes, regime: Regime) -> Entry:
    bench, key = sizes.bench, _key_of_d(sizes.bench)
    by_params: dict[int, int] = {}
    for d in (1, 3, 8) if sizes.scale == 1 else (1, 2, 4, 8):
        with suppress(UserError):  # the factory need not take every d
            by_params.setdefault(bench.shape(bench.spec.changed({key: d})).params, d)
    if len(by_params) < 2:
        raise UserError(f"{key} does not give two numbers of parameters for d from 1 to 8.")
    levels, reference = [8 * sizes.scale * 4**k for k in range(3)], 512 * sizes.scale
    keys = {"key": key, "dims": list(by_params.values()), "levels": levels, "reference": reference}
    keys |= {"network.layers": 2, "training.time": regime.lasting(1)}
    noise = slope_noise(levels, RATES["particles"][1], reference)
    why = "Each d has its own sweep of N2, so they are kept shallow and short."
    return Entry("dimension", regime.name, why, keys, {"replicates": noise})


def _key_of_d(bench: Bench) -> str:
    problem = bench.spec.problem
    if bench.rows:
        raise UserError("a table has no dimension to vary.")
    if "dim" in type(problem).model_fields:
        return "problem.dim"
    if "factory" in problem.code:
        file, name = userfiles.load(problem.code["factory"])
        for argument in _NAMES_OF_D & inspect.signature(file.find(name)).parameters.keys():
            return f"problem.arguments.{argument}"
    raise UserError("the problem has no dimension to vary. Give its factory an argument `d`, with a default.")


def moments(sizes: Sizes, regime: Regime) -> Entry:
    why = f"S is at least {doubts.RELAXATIONS} relaxation times, so the wide start is forgotten by then."
    stable = (each for each in (3, 2) if is_stable(sizes.bench, sizes.spec(regime, {"init.scale": each})))
    return _nearer(Entry("moments", regime.name, why, {}, {"replicates": 1}), "width", next(stable, 1.5))


def lipschitz(sizes: Sizes, regime: Regime) -> Entry:
    return Entry("lipschitz", regime.name, "It samples one short run, and has nothing to size.")


def picard(sizes: Sizes, regime: Regime) -> Entry:
    return Entry(
        "picard",
        regime.name,
        "The bounds say something only where lambda is positive.",
        {},
        {"replicates": 0},
    )


class Claim(NamedTuple):
    recipe: Callable[[Sizes, Regime], Entry]
    regimes: tuple[str, ...]  # the last is taken where the budget allows, and the first where it does not
    needs_lambda: bool = False  # or else any regime will do, if these cannot be had
    needs_optimum: bool = False  # which is slow to find where training does not mix


_BOTH = CONTRACTIVE, LEARNING
CLAIMS = {
    "descent": Claim(descent, (LEARNING,)),
    "gibbs": Claim(gibbs, _BOTH, needs_optimum=True),
    "contraction": Claim(contraction, (CONTRACTIVE,), needs_lambda=True),
    "chaos_particles": Claim(chaos_particles, _BOTH),
    "chaos_samples": Claim(chaos_samples, _BOTH),
    "step_size": Claim(step_size, _BOTH),
    "depth": Claim(layers, _BOTH),
    "cost_sampling": Claim(cost_sampling, _BOTH, needs_optimum=True),
    "generalisation": Claim(generalisation, (CONTRACTIVE,)),
    "conditional": Claim(conditional, (LEARNING,)),
    "dimension": Claim(dimension, (CONTRACTIVE,)),
    "moments": Claim(moments, _BOTH),
    "lipschitz": Claim(lipschitz, (LEARNING,)),
    "picard": Claim(picard, (CONTRACTIVE,), needs_lambda=True),
}
