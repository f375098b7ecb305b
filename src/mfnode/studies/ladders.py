"""Sweeps in N2, N1 and h. Every level is coupled to a reference that differs from it in that one thing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import xarray as xr

from mfnode import problems
from mfnode.errors import UserError
from mfnode.measures import estimates
from mfnode.measures.distances import coupled
from mfnode.spec import Spec
from mfnode.spec.shape import Shape
from mfnode.studies import doubts
from mfnode.studies.base import Files, Need, cost_apart, final, lean, second_moment, stacked
from mfnode.studies.doubts import Doubt
from mfnode.studies.findings import About, Findings

# The slope that the paper gives for a squared error, and the margin of the verdict rule
RATES = {"particles": (-1.0, 0.1), "samples": (-1.0, 0.15), "step": (1.0, 0.25)}
_AXES = {"particles": "particles N₂", "samples": "samples N₁", "step": "step h"}
_COMMON = 0.25  # the share of an error that may be common to all replicates before the reference is doubted


@dataclass(frozen=True)
class Ladder:
    name: str  # particles, samples or step
    levels: dict[str, Spec]
    sizes: Sequence[float]  # N2, N1 or h at each level
    x: Sequence[float]  # where each is placed. Against a finite reference, 1 / x = 1 / N - 1 / N_ref
    reference: Spec
    finer: dict[str, Any]  # the study's keys for levels nearer to the limit
    repeats: str = "replicate"  # the dimension of its replicates in the study's file

    def needs(self) -> dict[str, Need]:
        runs = {**self.levels, f"{self.name}_reference": self.reference}
        return {level: Need("run", spec) for level, spec in runs.items()}

    def parameter_error(
        self, files: Files, found: Findings, label: str = "squared coupled error", **given: Unpack[About]
    ) -> None:
        """Store and test `error`, the squared coupled distance to the reference."""
        reference = files[f"{self.name}_reference"].isel(s=[-1])
        errors = [final(coupled(files[level], reference)) for level in self.levels]
        size = float(second_moment(reference).mean())
        about = self._keep(found, "error", errors, label, size) | given
        about["if_missed"] = self._off_the_law(files, "theta")
        self._test(found, "error", about)
        solutions = [problems.solution(spec) for spec in self.levels.values()]
        if all(solution and solution.has_errors for solution in solutions):
            exact = problems.solution(self.reference)
            values = [solution.coupled_error(exact) for solution in solutions]
            # The prior alone gives most of the error of a step, and none of the other two.
            about["tests"] = "scaling" if self.name == "step" else "learning"
            about["unless"] = about["unless"] if min(values) < self._floor(found, size) else None
            about["if_missed"] = None
            found.against_exact("error", values, **about)

    def cost_error(self, files: Files, found: Findings) -> None:
        """Store and test `error_<name>`, the squared difference of population costs."""
        name, reference = f"error_{self.name}", files[f"{self.name}_reference"]
        errors = [cost_apart(files[level], reference, "cost_holdout") for level in self.levels]
        size = float(final(reference["cost_holdout"]).mean()) ** 2
        about = self._keep(found, name, errors, "squared cost error", size)
        about["if_missed"] = self._off_the_law(files, "cost_holdout")
        self._test(found, name, about)

    def plot(self, found: Findings, curves: dict[str, str], y: str, caption: str, **roles: str) -> None:
        slope, ticks = RATES[self.name][0], f"{self.name}_level"
        found.plot(self.name, curves, y, slope=slope, caption=caption, roles=roles, ticks=ticks)

    def _floor(self, found: Findings, size: float) -> float:
        return doubts.rounding_floor(found.constants, size, self.reference.training.step)

    def _keep(self, found: Findings, name: str, errors: list[xr.DataArray], label: str, size: float) -> About:
        """`size` is the square of what was compared, which sets the rounding floor."""
        level, axis = f"{self.name}_level", _AXES[self.name]
        array = stacked(errors, self.name, self.x).assign_coords({level: (self.name, list(self.sizes))})
        array = found.keep(
            name, array.rename(replicate=self.repeats), label, **{self.name: axis, level: axis}
        )
        doubt = doubts.rounded_away(found.constants, array, self._floor(found, size))
        return {"runs": list(self.needs()), "unless": doubt}

    def _test(self, found: Findings, name: str, about: About) -> None:
        expected, margin = RATES[self.name]
        judged = about | {"unless": about["unless"] or self._steepened(found.arrays[name])}
        found.slope(name, self.name, expected, margin, finer=self.finer, **judged)

    def _steepened(self, errors: xr.DataArray) -> Doubt | None:
        """A reference step near the finest level steepens the slope. That must not be what makes it sharper."""
        if self.name != "step":
            return None
        h, limit = np.array(self.x), sum(RATES["step"])
        seen, fair = (
            estimates.log_gradient(np.log(place), errors).value
            for place in (h, h - self.reference.training.step)
        )
        if seen > limit >= fair and seen - fair > RATES["step"][1] / 2:
            return Doubt("The reference's step is too near the finest level", {"refinement": 16})
        return None

    def _off_the_law(self, files: Files, name: str) -> Doubt | None:
        """Samples scatter about their law. An offset common to all replicates is the population's own error."""
        if self.name != "samples" or self.reference.data.samples != "population":
            return None
        largest, reference = (final(files[run][name]) for run in (list(self.levels)[-1], "samples_reference"))
        apart = (largest - reference).astype(float).compute()
        if (apart.mean("replicate") ** 2).mean() <= _COMMON * (apart**2).mean():
            return None
        cause = "The `population` is too coarse to stand for the law of the samples"
        if nodes := getattr(self.reference.problem, "nodes", None):
            return Doubt(cause, {"problem.nodes": max(16, 4 * nodes)})
        return Doubt(f"{cause}. Give it four times the nodes")


def finer(levels: Sequence[float], factor: float) -> list[Any]:
    """Levels nearer to the limit by `factor`, and at least three. `levels` run towards that limit."""
    if len(levels) < 3:
        return sorted([*levels, levels[-1] * factor])
    return sorted(level * factor for level in levels)


def particles(spec: Spec, levels: tuple[int, ...], reference: int, key: str = "levels") -> Ladder:
    """The reference's particles, cut into blocks that are each trained as a system of their own."""
    if any(reference % level or reference == level for level in levels):
        raise UserError(f"each level must be a proper divisor of the reference's {reference} particles.")
    runs = {
        f"particles={n}": spec.changed({"network.particles": n, "network.blocks": reference // n})
        for n in levels
    }
    whole = spec.changed({"network.particles": reference, "network.blocks": 1})
    x = [1 / (1 / n - 1 / reference) for n in levels]
    return Ladder("particles", runs, levels, x, whole, {key: finer(levels, 4), "reference": 4 * reference})


def samples(spec: Spec, shape: Shape, levels: tuple[int, ...], key: str = "levels") -> Ladder:
    """Nested samples, against the population, all of a table's rows, or a sample eight times the largest."""
    is_law = shape.population is not None and not spec.data.file
    total = shape.population if spec.data.file and shape.population else 8 * max(levels)
    if not is_law and total <= max(levels):
        raise UserError(f"the levels must be under the table's {total} training rows.")
    runs = {f"samples={n}": spec.changed({"data.samples": n}) for n in levels}
    whole = spec.changed({"data.samples": "population" if is_law else total})
    x = [float(n) if is_law else 1 / (1 / n - 1 / total) for n in levels]
    return Ladder("samples", runs, levels, x, whole, {key: finer(levels, 4)})


def steps(spec: Spec, levels: tuple[float, ...] | None, refinement: int, key: str = "levels") -> Ladder:
    """Steps on one Brownian path, against full-batch constant steps `refinement` times finer than the finest."""
    levels = levels or tuple(spec.training.step / 2**k for k in (3, 2, 1, 0))
    shrinking = 1 + int(spec.training.time * spec.training.step_decay)
    tick = float(f"{min(levels) / refinement / shrinking:.12g}")
    path = {"training.noise_step": tick, "data.holdout": spec.data.holdout}
    runs = {f"step={h:g}": lean(spec, {**path, "training.step": h}) for h in levels}
    exact = {"training.step": tick, "training.minibatch": None, "training.step_decay": 0}
    reference = lean(spec, {**path, **exact})
    return Ladder("step", runs, levels, levels, reference, {key: finer(levels[::-1], 1 / 4)})
