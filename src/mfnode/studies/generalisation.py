"""Theorem 9: the cost error against each of its four terms, and then all together on unseen configurations."""

import math
from dataclasses import replace

import numpy as np
import xarray as xr
from pydantic import Field, PositiveInt

from mfnode.errors import UserError
from mfnode.measures import estimates
from mfnode.measures.estimates import Estimate
from mfnode.spec import Spec
from mfnode.spec.shape import Shape
from mfnode.studies import doubts, ladders, unseen
from mfnode.studies.base import Files, Need, Sizes, Steps, final, independent, lean, optimum_of
from mfnode.studies.doubts import Doubt
from mfnode.studies.findings import Findings
from mfnode.studies.influence import PredictsItsConstant
from mfnode.theory import hypotheses
from mfnode.theory.hypotheses import Constants

_CAPTIONS = {
    "particles": "The population cost's error against the number of particles alone.",
    "samples": "The population cost's error against the number of training samples alone.",
    "step": "The population cost's error against the step alone. The theorem promises a slope of at least 1.",
}
_SETTLED = 0.15  # the share of the cost's fall that may be left for the second half of training


class Generalisation(PredictsItsConstant):
    """The population cost's error, with one of its four terms varied at a time. Those sweeps fit two models,
    which are tested against the optimum on other configurations, with other random numbers.
    """

    kind: str = "generalisation"
    title = "The population cost's error is the sum of four terms"
    source = "Theorem 9"
    statement = (
        r"\mathbb{E}\,|J^{\mathcal{M}}(\nu^\star) - J^{\mathcal{M}}(\nu_S^{N_1, N_2, h})|^2 \le "
        r"c \left(e^{-\lambda S} + \frac{1}{N_1} + \frac{1}{N_2} + h\right)"
    )
    where = (
        "Here J^ℳ is the cost on the data's law, and ν_S is the control after training for a time S with N₁"
        " samples, N₂ particles and steps h."
    )
    ours = (
        "The theorem asks for σ²κ to be sufficiently large. We take that to mean the hypotheses of Theorems 6, "
        "7 and 8, on which its proof rests, and Theorem 6's λ.",
        "It does not give c. The square of a sum of four errors is at most four times the sum of their squares, "
        "so we take four times the largest constant of the four sweeps.",
        "The prediction of the constant of 1/N₁ is ours.",
    )
    theorem = hypotheses.THEOREM_9
    particles: Sizes = (8, 16, 32, 64, 128)
    """N2."""
    reference: PositiveInt = 2048
    """Particles of the N2 sweep's reference. Each level must divide it."""
    samples: Sizes = (16, 64, 256, 1024)
    """N1."""
    steps: Steps | None = None
    """h. Default: `training.step` and its first three halvings."""
    data_sets: int = Field(256, ge=4)
    """Replicates of the N1 sweep and of the unseen configurations, which have no blocks to average over."""
    sweeps: bool = True
    """`false` leaves only the test of the constant of 1/N1."""

    def _base(self, spec: Spec, shape: Shape) -> Spec:
        if spec.training.step_decay:
            raise UserError("this study needs constant steps. Remove training.step_decay.")
        data = {"data.holdout": spec.data.holdout}
        if shape.population is not None and not spec.data.file:
            data = {"data.samples": "population", "data.holdout": "population"}
        return lean(spec, {**data, "network.blocks": 1})

    def _ladders(self, spec: Spec, shape: Shape) -> list[ladders.Ladder]:
        base = self._base(spec, shape)
        in_n2 = ladders.particles(independent(base, "particles"), self.particles, self.reference, "particles")
        timed = in_n2.reference.changed({"training.checkpoint_at": _times(spec)})
        many = independent(base, "samples").changed({"replicates": self.data_sets})
        return [
            replace(in_n2, reference=timed),
            replace(ladders.samples(many, shape, self.samples, "samples"), repeats="data_set"),
            ladders.steps(independent(base, "steps"), self.steps, 8, "steps"),
        ]

    def _unseen(self, spec: Spec, shape: Shape) -> dict[str, Spec]:
        """They are held against the optimum, which needs the law itself."""
        if shape.population is None or spec.data.file or not spec.training.sigma:
            return {}
        return unseen.runs(self._base(spec, shape).changed({"replicates": self.data_sets}))

    def needs(self, spec: Spec, shape: Shape) -> dict[str, Need]:
        needs = self.constant_needs(spec, shape)
        if not self.sweeps:
            if not needs:
                raise UserError(
                    "without sweeps this study needs a `population`, noise and p up to 3. Remove it."
                )
            return needs
        for ladder in self._ladders(spec, shape):
            needs |= ladder.needs()
        if runs := self._unseen(spec, shape):
            needs |= {name: Need("run", run) for name, run in runs.items()}
            needs["optimum"] = optimum_of(spec, shape)
        return needs

    def analyse(self, spec: Spec, files: Files, found: Findings) -> None:
        if self.sweeps:
            self._sweeps(spec, files, found)
        self.test_constant("cost", files, found)

    def _sweeps(self, spec: Spec, files: Files, found: Findings) -> None:
        for ladder in self._ladders(spec, found.shape):
            ladder.cost_error(files, found)
            curves = {f"error_{ladder.name}": "measured"}
            ladder.plot(found, curves, "squared cost error", _CAPTIONS[ladder.name])
        rate, doubt = self._in_time(files["particles_reference"]["cost_holdout"].compute(), found)
        if runs := self._unseen(spec, found.shape):
            unseen.test(runs, files, found, rate, doubt)
            return
        if not doubt:
            unseen.fit(found, rate)
        found.notes.append(
            "Coupled larger runs stand in for each limit. With no exact optimum, the fitted models are not "
            "tested jointly."
        )

    def _in_time(self, cost: xr.DataArray, found: Findings) -> tuple[float, Doubt | None]:
        """The rate at which the large run's mean cost nears its last value, while it stands clear of the noise."""
        constants = found.constants
        excess = (cost - final(cost)).isel(s=slice(-1))
        means = [estimates.mean(column) for column in excess.transpose("s", ...).to_numpy()]
        floor = math.sqrt(
            doubts.rounding_floor(constants, float(cost.mean()) ** 2, constants.spec.training.step)
        )
        side = np.sign(means[0].value)
        clear = int(np.cumprod([side * mean.value > 4 * mean.error + floor for mean in means]).sum())
        doubt = self._unresolved(means, clear, constants)

        excess = excess.isel(s=slice(max(2, clear)))
        excess = found.keep("excess_time", excess, "cost less its last value", s="training time S")
        found.keep("error_time", excess.mean("replicate") ** 2, "squared error of the mean cost")
        caption = (
            "The mean cost's error against the training time alone, for as long as it is above the noise."
        )
        found.plot("s", {"error_time": "measured"}, "squared cost error", "logy", caption=caption)
        rate = estimates.log_gradient(-excess["s"] / 2, side * excess) if clear > 1 else Estimate(math.nan)
        recipe = "-np.polyfit(ds['s'], np.log(ds['error_time']), 1)[0]" if clear > 1 else ""
        of, runs = "squared error of the mean cost against training time S", ["particles_reference"]
        found.rate(
            of, rate, constants.contraction, recipe, runs=runs, ours=True, array="error_time", unless=doubt
        )
        found.value("prior_rate", "decay rate", "the prior's own, σ²κ", constants.pull, runs=runs)
        return rate.value, doubt

    def _unresolved(self, means: list[Estimate], clear: int, constants: Constants) -> Doubt | None:
        """`means` is the cost's excess at each time up to S / 2, and the first `clear` are above the noise."""
        training, first, halfway = constants.spec.training, abs(means[0].value), means[-1]
        is_short = training.time < 4 * doubts.relaxation_time(constants)
        is_falling = abs(halfway.value) > _SETTLED * first + 2 * halfway.error
        is_lost = clear < 3 or abs(means[clear - 1].value) > first / 2
        if len(means) < 3 or is_falling or (is_lost and is_short):
            return doubts.too_early(constants, 6)
        if not is_lost:
            return None
        if clear and abs(means[1].value) < first / 2:
            return Doubt(
                "The cost falls to its noise within two steps", doubts.shorter_step(constants.spec, 4)
            )
        factor = min(64, max(4, (24 * means[0].error / first) ** 2)) if first else 4
        return Doubt(
            "The cost's fall is lost in its noise",
            {"reference": 2 ** math.ceil(math.log2(factor)) * self.reference},
        )


def _times(spec: Spec) -> tuple[float, ...]:
    """Up to ten times from the first steps to S / 2, evenly spread in the logarithm, since the rate is not known."""
    training = spec.training
    half = max(1, round(training.time / training.step) // 2)
    pull = training.sigma**2 * max(spec.prior.kappas) / 2
    first = min(half / 32, 0.1 / pull / training.step) if pull else half / 256
    steps = np.unique(np.geomspace(max(1, first), half, 10).round())
    return tuple(float(f"{count * training.step:.12g}") for count in steps)
