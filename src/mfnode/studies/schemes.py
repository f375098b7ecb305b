"""Error against work: the stationary bias of the three schemes on one grid of steps."""

import math

import numpy as np
import xarray as xr
from pydantic import Field

from mfnode.errors import UserError
from mfnode.measures import estimates
from mfnode.measures.estimates import Estimate
from mfnode.spec import Spec
from mfnode.spec.shape import Shape
from mfnode.studies import doubts
from mfnode.studies.base import Files, Need, Steps, Study, lean, on_population, optimum_of, stacked
from mfnode.studies.findings import Findings

_LABELS = {
    "euler_maruyama": "Euler-Maruyama",
    "leimkuhler_matthews": "Leimkuhler-Matthews",
    "underdamped": "underdamped",
}


class Schemes(Study):
    """Each scheme's cost is averaged over training time and held against the optimum's. That error has a floor from
    finite N₂ and from sampling, so the order is read from the change between successive steps on one Brownian path.
    """

    kind: str = "schemes"
    title = "Error against work"
    statement = (
        r"\left| \mathbb{E}\, J(\nu^h_s) - J(\nu^\star) \right| \approx C\, h^{q} \quad (s \to \infty)"
    )
    ours = ("The paper has Euler-Maruyama alone. The other schemes, and this comparison, are ours.",)
    levels: Steps = (0.1, 0.2, 0.4)
    """h, each twice the last. Every one must be stable for each scheme."""
    schemes: tuple[str, ...] = Field(tuple(_LABELS), min_length=1, max_length=16)
    """Values of `training.scheme` to compare, which may name your own."""

    @property
    def labels(self) -> dict[str, str]:
        """Each scheme's label, by the name of its files and arrays, in the order of `schemes`."""
        names = [scheme.rpartition(":")[2] for scheme in self.schemes]
        if len(set(names)) < len(names):
            raise UserError("schemes must have different names.")
        return {name: _LABELS.get(name, name) for name in names}

    def needs(self, spec: Spec, shape: Shape) -> dict[str, Need]:
        if len(self.levels) < 3 or not np.allclose(np.diff(np.log2(self.levels)), 1):
            raise UserError("levels must be three or more steps, each twice the last.")
        needs = {"optimum": optimum_of(spec, shape)}
        for name, scheme in zip(self.labels, self.schemes, strict=True):
            for h in self.levels:
                training = {
                    "scheme": scheme,
                    "step": h,
                    "noise_step": self.levels[0],
                    "checkpoint_every": round(self.levels[-1] / h),
                }
                run = lean(on_population(spec, shape), {"training": training, "network.blocks": 1})
                needs[f"{name}_{h:g}"] = Need("averages", run.located())
        return needs

    def analyse(self, spec: Spec, files: Files, found: Findings) -> None:
        def averages(name: str) -> dict[str, xr.DataArray]:
            return {
                scheme: stacked(
                    [files[f"{scheme}_{h:g}"][name] for h in self.levels], "step", self.levels
                ).compute()
                for scheme in self.labels
            }

        optimum, costs = files["optimum"], averages("cost")
        if "refusal" in optimum.attrs:
            found.notes.append(f"There is no bias to show. {optimum.attrs['refusal']}")
        else:
            self._biases(costs, optimum, found)
        for scheme, cost in costs.items():
            self._order(scheme, cost, found)
        found.plot(
            "step",
            {f"{scheme}_change": label for scheme, label in self.labels.items()},
            "change from halving h",
            slope=2,
            caption="The change in the mean cost from halving the step. Its slope is the order: the line's is 2.",
        )
        # The cost must not still be falling by as much as the bias that is measured.
        bias = max(abs(float(cost.diff("step").isel(step=0).mean())) for cost in costs.values())
        falls = [estimates.mean(fall.isel(step=0)) for fall in averages("fall").values()]
        if max(abs(fall.value) - 3 * fall.error for fall in falls) > bias / 2:
            cause = "The cost still falls while it is averaged, so these biases are not the stationary ones"
            found.notes.insert(0, str(doubts.too_early(found.constants, 60, cause)))
        found.notes.append(
            "Use Euler-Maruyama to test the paper's theorems, which are about it, and Leimkuhler-Matthews for "
            "averages at the optimum. Use the underdamped scheme to fit data: it stays stable at longer steps, but "
            "its s is not the paper's training time."
        )

    def _biases(self, costs: dict[str, xr.DataArray], optimum: xr.Dataset, found: Findings) -> None:
        exact, uncertainty = (optimum[name].values.item() for name in ("cost_train", "cost_error"))
        coarsest = {}
        for scheme, label in self.labels.items():
            bias = (
                (costs[scheme] - exact).rename(step="work").assign_coords(work=[1 / h for h in self.levels])
            )
            sign = np.sign(bias.mean("replicate"))
            found.keep(scheme, bias * sign, f"size of the bias, {label}", work="gradients per unit of s")
            seen = estimates.mean(bias.isel(work=-1))
            coarsest[label] = abs(seen.value)
            found.row(
                "bias",
                f"cost at h = {self.levels[-1]:g}, {label}",
                Estimate(seen.value, math.hypot(seen.error, uncertainty), seen.replicates),
                0.0,
                recipe=f"{'-' if seen.value < 0 else ''}ds[{scheme!r}].isel(work=-1).mean()",
                ours=True,
                array=scheme,
            )
        caption = "Each scheme's bias against its work. Every scheme takes one gradient a step, and lower is better."
        found.plot("work", self.labels, "bias of the cost", caption=caption)
        ranking = ", ".join(sorted(coarsest, key=coarsest.__getitem__))
        found.notes.append(
            f"From least to most bias at the longest step: {ranking}. The optimum is {optimum.attrs['method']}."
        )

    def _order(self, scheme: str, cost: xr.DataArray, found: Findings) -> None:
        change, label = cost.diff("step"), self.labels[scheme]
        size = change * np.sign(change.mean("replicate"))
        size = found.keep(
            f"{scheme}_change", size, f"change in bias from halving the step, {label}", step="step h"
        )
        found.slope(f"{scheme}_change", "step", statistic="order of bias")
        if (smallest := estimates.mean(size.isel(step=0))).interval[0] <= 0:
            remedy = doubts.too_noisy(smallest, smallest.value / 4).changes
            cause = f"The smallest change for {label} is within its noise, so its order is not resolved"
            found.notes.append(str(doubts.Doubt(cause, remedy)))
