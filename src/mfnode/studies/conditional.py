"""Theorem 11: a small training cost gives a small population cost."""

import numpy as np
import xarray as xr

from mfnode.errors import UserError
from mfnode.measures import estimates
from mfnode.spec import Spec
from mfnode.spec.section import Magnitude
from mfnode.spec.shape import Shape
from mfnode.studies import doubts, ladders
from mfnode.studies.base import Files, Need, Sizes, Study, final, fractions, lean, stacked
from mfnode.studies.doubts import Doubt
from mfnode.studies.findings import Findings
from mfnode.theory import hypotheses


class Conditional(Study):
    """The held-out cost of runs whose training cost is under a level that was fixed beforehand, and the gap
    between the two costs against the number of samples.
    """

    kind: str = "conditional"
    title = "A small training cost gives a small population cost"
    source = "Theorem 11"
    statement = (
        r"J^{\mathcal{M}^{N_1}}(\nu^{\star, N_1}) \le \epsilon \;\Rightarrow\; \mathbb{E}\,"
        r"|J^{\mathcal{M}}(\nu_S^{N_1, N_2, h})|^2 \le \epsilon^2 + c \left(e^{-\lambda S} + \frac{1}{N_1} + "
        r"\frac{1}{N_2} + h\right)"
    )
    where = (
        "Here J^ℳ is the cost on the data's law ℳ, ℳ^N₁ is a sample of it, ν^(⋆,N₁) is that sample's "
        "optimum, ν_S is the trained control, and ε is a level of the cost."
    )
    corrections = ("Theorem 11 drops a cross term, so its ε² should be 2ε².",)
    ours = (
        "We ask that the trained network itself meets ε. That leaves only the term in N₁, whose c we fit on "
        "the smallest sample and test on the others.",
        "A held-out set of H samples stands in for the population, so 1/N₁ becomes 1/N₁ + 1/H.",
    )
    theorem = hypotheses.THEOREM_11
    levels: Sizes = (16, 64, 256, 1024)
    """N1. c is fitted on the smallest, and the bound is tested on the others."""
    epsilon: Magnitude | None = None
    """Only runs that train to this cost count. Default: half of the cost before training."""

    def needs(self, spec: Spec, shape: Shape) -> dict[str, Need]:
        if not spec.data.holdout_size:
            raise UserError("this study needs held-out data. Set data.holdout.")
        kept = {"data.holdout": spec.data.holdout, "network.blocks": 1}
        times = () if spec.training.step_decay else fractions(spec, 2)
        return {
            f"samples={n}": Need("run", lean(spec, {**kept, "data.samples": n}, times)) for n in self.levels
        }

    def analyse(self, spec: Spec, files: Files, found: Findings) -> None:
        runs = [files[f"samples={n}"] for n in self.levels]
        is_exact = spec.data.holdout_size == "population"
        per_holdout = 0 if is_exact else 1 / found.shape.holdout(spec)
        placed = {"samples_placed": ("samples", [1 / (1 / n + per_holdout) for n in self.levels])}
        axes = {"samples": "samples N₁", "samples_placed": "samples N₁" if is_exact else "1 / (1/N₁ + 1/H)"}
        train, holdout = (
            stacked([final(run[name]) for run in runs], "samples", self.levels).assign_coords(placed)
            for name in ("cost_train", "cost_holdout")
        )
        train = found.keep("cost_train", train, "training cost", **axes)
        holdout = found.keep("cost_holdout", holdout, "held-out cost")
        gap = found.keep("gap", (holdout - train) ** 2, "squared gap between held-out and training cost")

        history = runs[-1]["cost_train"].compute()
        epsilon = self.epsilon or float(history.isel(s=0).mean()) / 2
        status = hypotheses.NOT_REFUTED if (train <= epsilon).all() else hypotheses.VIOLATED
        theorem = hypotheses.THEOREM_11.given(hypotheses.observed("every sample trains to ε", status))
        untrained = _untrained(history, found)
        doubt = untrained or doubts.rounded_away(found.constants, gap, 1e-12 * float(holdout.mean()) ** 2)
        finer = {"levels": ladders.finer(self.levels, 4)}
        found.slope(
            "gap", "samples_placed", *ladders.RATES["samples"], finer=finer, theorem=theorem, unless=doubt
        )
        caption = "The gap between held-out and training cost, against the number of training samples."
        found.plot("samples_placed", {"gap": "measured"}, "squared gap", slope=-1, caption=caption)
        self._bound(epsilon, theorem, untrained, found)

    def _bound(
        self, epsilon: float, theorem: hypotheses.Theorem, untrained: Doubt | None, found: Findings
    ) -> None:
        train, holdout, size = (
            found.arrays[name] for name in ("cost_train", "cost_holdout", "samples_placed")
        )
        c = 2 * float((size * found.arrays["gap"]).isel(samples=0).mean())
        found.keep("epsilon", xr.DataArray(epsilon), "ε")
        bound = found.keep("bound", 2 * epsilon**2 + c / size, "the bound")
        squared = (holdout**2).where(train <= epsilon)
        squared = found.keep("squared_cost", squared, "squared held-out cost of the runs that trained to ε")
        origin = "the config's" if self.epsilon else "half of the cost before training"
        found.notes.append(f"ε = {epsilon:.3g} is {origin}. c = {c:.3g} is fitted at N₁ = {self.levels[0]}.")

        statistic, of = "worst ratio", "squared held-out cost to the bound, on the larger samples"
        ratios = (squared / bound).to_numpy().T[1:]
        if (np.isfinite(ratios).mean(1) < 0.5).any():
            doubt = untrained or _short_of(epsilon, float(train.median()), found.constants.spec)
            found.untested(statistic, of, doubt, 1.0, "<=", theorem=theorem, ours=True)
            return
        tested = [estimates.mean_of_squares(row[np.isfinite(row)]) for row in ratios]
        found.bound(
            statistic,
            of,
            max(tested, key=lambda ratio: ratio.value),
            1.0,
            "(ds['squared_cost'].mean('replicate') / ds['bound'])[1:].max()",
            theorem=theorem,
            ours=True,
            array="squared_cost",
            unless=untrained,
        )
        found.plot(
            "samples",
            {"squared_cost": "squared held-out cost", "bound": "bound"},
            "squared cost",
            caption="The held-out cost of the runs that trained to ε, beside the bound.",
            roles={"bound": "bound"},
        )


def _untrained(cost: xr.DataArray, found: Findings) -> Doubt | None:
    """Any fixed network has a gap of 1/N1. The theorem is about one whose cost has fallen, and mostly settled."""
    constants = found.constants
    if constants.spec.training.time >= 3 * doubts.relaxation_time(constants):
        return None
    fall = estimates.mean(cost.isel(s=0) - final(cost))
    late = estimates.mean(cost.isel(s=-2) - final(cost))
    has_fallen = fall.interval[0] > 0.01 * abs(float(cost.isel(s=0).mean()))
    is_falling = cost.sizes["s"] > 2 and late.interval[0] > fall.value / 3
    return (
        doubts.too_early(constants, doubts.RELAXATIONS, "The network is not yet trained")
        if is_falling or not has_fallen
        else None
    )


def _short_of(epsilon: float, reached: float, spec: Spec) -> Doubt:
    """An epsilon taken from these runs would be met by construction, so the remedy is to train further."""
    cause = f"Most runs trained only to about {reached:.3g}, and not to ε = {epsilon:.3g}"
    further = {"training.sigma": spec.training.sigma / 4, "training.time": 4 * spec.training.time}
    return Doubt(cause, further)
