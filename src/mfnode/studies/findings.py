"""What a study found: arrays, rows of claims.csv, figures as descriptions, and notes."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, TypedDict, Unpack

import numpy as np
import xarray as xr

from mfnode.errors import UserError
from mfnode.measures import estimates, verdicts
from mfnode.measures.estimates import Estimate
from mfnode.spec import Spec
from mfnode.spec.shape import Shape
from mfnode.studies import doubts
from mfnode.studies.doubts import Doubt
from mfnode.theory import hypotheses
from mfnode.theory.hypotheses import Constants, Theorem

GROWTH_MARGIN = 0.25
Relation = Literal["=", "<=", ">="]


class About(TypedDict, total=False):
    """What any row may say of itself."""

    theorem: Theorem  # the one that it tests. Default: the study's
    runs: Iterable[str]  # the needs on which that theorem's hypotheses are checked. Default: all the runs
    tests: Literal["learning", "scaling"]  # `scaling`, the default, could stand with a wrong drift
    ours: bool  # whether the expected value is ours and not the paper's
    unless: Doubt | None  # why the test cannot see its claim. It makes the row inconclusive
    if_missed: Doubt | None  # the same, for a doubt that could only cause a miss
    if_unsure: Doubt | None  # the reason, should the rule itself not decide. Default: more replicates
    array: str  # the stored array that it is computed from
    at: Mapping[str, Any]  # the values of that array's coordinates, where a study has a row for each


@dataclass(frozen=True)
class Plot:
    """One panel. Each array is drawn against `x`, as a mean with its interval if it has replicates.

    An array with one more dimension gives a curve for each entry. `style` is `lines`, `points`, or `cloud` for
    particles over a weighted density.
    """

    x: str
    curves: dict[str, str]  # array -> label
    y: str
    scale: str = "loglog"  # loglog, logy, logx or linear
    slope: float | None = None  # a reference line
    style: str = "lines"
    title: str = ""
    caption: str = ""  # what to see in it
    roles: dict[str, str] = field(default_factory=dict)  # array -> exact, bound, floor, prior or observed
    ticks: str = ""  # a coordinate along `x` whose values label its ticks


@dataclass
class Findings:
    constants: Constants
    shape: Shape
    theorem: Theorem | None = None
    runs: Mapping[str, Spec] = field(default_factory=dict)
    arrays: xr.Dataset = field(default_factory=xr.Dataset)
    rows: list[dict[str, Any]] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def keep(self, name: str, array: xr.DataArray, long_name: str, **axes: str) -> xr.DataArray:
        """Compute and store an array. `axes` gives long names for its coordinates."""
        named = {
            str(axis): values.attrs["long_name"]
            for axis, values in self.arrays.coords.items()
            if "long_name" in values.attrs
        }
        self.arrays[name] = array.compute().drop_attrs().assign_attrs(long_name=long_name)
        for axis, label in (named | axes).items():
            self.arrays[axis].attrs["long_name"] = label
        return array.copy(data=self.arrays[name].sel({dim: array[dim] for dim in array.indexes}).data)

    def plot(self, *args: Any, **kwargs: Any) -> None:
        self.plots.append(Plot(*args, **kwargs))

    def curves(self, **labels: str) -> dict[str, str]:
        """The labels of those arrays that were stored."""
        return {name: label for name, label in labels.items() if name in self.arrays}

    def row(
        self,
        statistic: str,
        of: str,
        estimate: Estimate,
        expected: float = math.nan,
        verdict: str | None = None,
        tolerance: float = math.nan,
        recipe: str = "",
        relation: Relation = "=",
        **about: Unpack[About],
    ) -> None:
        """A row of claims.csv, which says `estimate relation expected`. Without a verdict it is a diagnostic.

        `recipe` is an expression that recomputes the estimate from the study's dataset `ds`.
        """
        theorem = about.get("theorem", self.theorem)
        runs = [self.runs[name] for name in about.get("runs", self.runs)] or [self.constants.spec]
        conditions = theorem.check(self.constants, runs) if theorem else {}
        status = hypotheses.worst(conditions.values())
        word, doubt = _settled(verdict, status, estimate, about)
        low, high = estimate.interval
        at = dict(about.get("at", {}))
        place = ", ".join(f"{key} = {value}" for key, value in at.items())
        self.rows.append(
            {
                "statistic": statistic,
                "of": f"{of} at {place}" if place else of,
                "role": "claim" if verdict else "diagnostic",
                "estimate": estimate.value,
                "low": low,
                "high": high,
                "relation": "" if math.isnan(expected) else relation,
                "expected": float(expected),
                "tolerance": float(tolerance),
                "verdict": word,
                "reason": str(doubt or ""),
                "remedy": json.dumps(dict(doubt.changes) if doubt else {}),
                "theorem": theorem.source if theorem else "",
                "hypotheses": status,
                "conditions": json.dumps(conditions, ensure_ascii=False),
                "tests": about.get("tests", "scaling") if verdict else "",
                "origin": "" if math.isnan(expected) else _origin(theorem, about),
                "array": about.get("array", ""),
                "at": json.dumps(at),
                "recipe": recipe,
            }
        )

    def value(self, name: str, statistic: str, of: str, value: float, **about: Unpack[About]) -> None:
        """Store one number, with a row that shows it."""
        self.keep(name, xr.DataArray(value), f"{statistic}: {of}")
        about["array"] = name
        self.row(statistic, of, Estimate(value), recipe=f"ds[{name!r}]", **about)

    def untested(
        self,
        statistic: str,
        of: str,
        doubt: Doubt,
        expected: float = math.nan,
        relation: Relation = "=",
        **about: Unpack[About],
    ) -> None:
        """A claim that does not apply here, or whose reference could not be made."""
        about["unless"] = doubt
        self.row(
            statistic, of, Estimate(math.nan), expected, verdicts.NOT_APPLICABLE, relation=relation, **about
        )

    def identity(
        self,
        statistic: str,
        of: str,
        estimate: Estimate,
        expected: float,
        discretisation: float = 0.0,
        recipe: str = "",
        **about: Unpack[About],
    ) -> None:
        """Test a value, allowing for a stated error of discretisation and of `expected`."""
        room = verdicts.RESOLUTION * abs(expected)
        if discretisation > room / 2 > 0:
            about.setdefault("if_unsure", doubts.too_coarse(self.constants.spec, 4 * discretisation / room))
        about.setdefault("if_unsure", doubts.too_noisy(estimate, (room - discretisation) / 4))
        verdict = verdicts.identity(estimate, expected, discretisation)
        tolerance = 4 * estimate.error + discretisation
        self.row(statistic, of, estimate, expected, verdict, tolerance, recipe, **about)

    def bound(
        self,
        statistic: str,
        of: str,
        estimate: Estimate,
        bound: float,
        recipe: str = "",
        **about: Unpack[About],
    ) -> None:
        verdict = verdicts.at_most(estimate, bound)
        self.row(statistic, of, estimate, bound, verdict, recipe=recipe, relation="<=", **about)

    def slope(
        self,
        name: str,
        x: str,
        expected: float | None = None,
        margin: float = 0.15,
        statistic: str = "slope",
        finer: Mapping[str, Any] | None = None,
        **about: Unpack[About],
    ) -> Estimate:
        """The log-log slope of a stored array's mean against the coordinate `x`.

        A rate is a limit, so a slope is unlike the expected one only if it stays so at the finest levels.
        `finer` has the study's keys for levels nearer to that limit.
        """
        errors, estimate, of, recipe = self._fitted(name, x, about)
        if expected is None:
            self.row(statistic, of, estimate, recipe=recipe, **about)
            return estimate
        faster = 1 if expected > 0 else -1
        verdict = verdicts.rate(estimate, expected, margin, faster)
        bending = doubts.still_bending(errors, x, expected, margin, finer or {})
        about["if_missed"] = about.get("if_missed") or bending
        if verdict == verdicts.SHARPER and bending:
            verdict = verdicts.CONFIRMED
        if bending and estimate.error < margin / 8:
            about.setdefault("if_unsure", bending)
        about.setdefault("if_unsure", doubts.too_noisy(estimate, margin / 4, _count_key(errors)))
        self.row(
            statistic, of, estimate, expected, verdict, margin, recipe, ">=" if faster > 0 else "<=", **about
        )
        return estimate

    def growth(self, name: str, x: str, **about: Unpack[About]) -> Estimate:
        """Test that a stored array stays bounded as `x` grows. Growth in proportion would have exponent 1."""
        _, estimate, of, recipe = self._fitted(name, x, about)
        verdict = verdicts.rate(estimate, 0, GROWTH_MARGIN, faster=-1)
        if verdict == verdicts.SHARPER:  # to fall is no better than to stay level
            verdict = verdicts.CONFIRMED
        about.setdefault("if_unsure", doubts.too_noisy(estimate, GROWTH_MARGIN / 4))
        self.row("growth exponent", of, estimate, 0, verdict, GROWTH_MARGIN, recipe, "<=", **about)
        return estimate

    def decay(self, name: str, x: str, expected: float | None = None, **about: Unpack[About]) -> Estimate:
        """The exponential rate of a stored array's mean, against a guaranteed one."""
        errors = self.arrays[name].transpose(..., x)
        estimate = estimates.log_gradient(-errors[x], errors)
        recipe = f"-np.polyfit(ds[{x!r}], np.log(ds[{name!r}].mean({errors.dims[0]!r})), 1)[0]"
        about["array"] = name
        self.rate(errors.attrs["long_name"], estimate, expected, recipe, **about)
        return estimate

    def rate(
        self, of: str, estimate: Estimate, expected: float | None, recipe: str = "", **about: Unpack[About]
    ) -> None:
        """A decay rate in training time, with a margin of 10%. A guaranteed one that is not positive says nothing."""
        if expected is None:
            self.row("decay rate", of, estimate, recipe=recipe, **about)
            return
        margin = abs(expected) / 10
        verdict = verdicts.rate(estimate, expected, margin, faster=1)
        about["unless"] = about.get("unless") or doubts.long_step(self.constants)
        if not expected > 0:
            verdict = verdicts.NOT_APPLICABLE
            about["unless"] = doubts.weak_prior(self.constants, "λ is not positive, so no rate is claimed")
        self.row("decay rate", of, estimate, expected, verdict, margin, recipe, ">=", **about)

    def against_exact(self, name: str, values: list[float], **about: Unpack[About]) -> None:
        """Test a stored array of squared errors [replicate, level] against its exact means, constants and all."""
        errors = self.arrays[name]
        exact = self.keep(f"{name}_exact", errors[0].reset_coords(drop=True).copy(data=values), "exact value")
        ratio = estimates.mean_of_squares((errors / exact).mean(errors.dims[1:]))
        recipe = f"(ds[{name!r}] / ds['{name}_exact']).mean()"
        about.setdefault("if_unsure", doubts.too_noisy(ratio, verdicts.RESOLUTION / 4, _count_key(errors)))
        about |= {"ours": True, "array": name}
        self.identity("ratio to exact", errors.attrs["long_name"], ratio, 1.0, recipe=recipe, **about)

    def _fitted(self, name: str, x: str, about: About) -> tuple[xr.DataArray, Estimate, str, str]:
        """A stored array [replicate, level], its log-log slope, what that is of, and its recipe."""
        about["array"] = name
        at = dict(about.get("at", {}))
        errors = self.arrays[name].sel(at).transpose(..., *self.arrays[x].dims)
        chosen = f"ds[{name!r}].sel({at})" if at else f"ds[{name!r}]"
        recipe = f"np.polyfit(np.log(ds[{x!r}]), np.log({chosen}.mean({errors.dims[0]!r})), 1)[0]"
        of = f"{errors.attrs['long_name']} against {errors[x].attrs.get('long_name', x)}"
        return errors, estimates.log_gradient(np.log(errors[x]), errors), of, recipe

    def dataset(self) -> xr.Dataset:
        if not self.rows:
            raise UserError("the study's `analyse` recorded no row. Call found.row, found.slope or the like.")
        table = {key: ("row", [row[key] for row in self.rows]) for key in self.rows[0]}
        described = {
            "plots": json.dumps([asdict(plot) for plot in self.plots]),
            "notes": json.dumps(self.notes),
        }
        return self.arrays.assign(table).assign_attrs(described)


def _origin(theorem: Theorem | None, about: About) -> str:
    """Whose the expected value is. Without a theorem it is that of whoever wrote the study."""
    if theorem is None:
        return "study"
    return "ours" if about.get("ours") else "paper"


def _count_key(errors: xr.DataArray) -> str:
    """The key that sets how many replicates an array has."""
    return "data_sets" if "data_set" in errors.dims else "replicates"


def _settled(verdict: str | None, status: str, estimate: Estimate, about: About) -> tuple[str, Doubt | None]:
    """The rule's verdict, in the light of the row's doubts and of its theorem's hypotheses."""
    if verdict is None:
        return verdicts.NOT_APPLICABLE, Doubt("A measurement, with no claim to test")
    if verdict == verdicts.NOT_APPLICABLE:
        return verdict, about.get("unless")
    if doubt := about.get("unless"):
        return verdicts.INCONCLUSIVE, doubt
    if verdict == verdicts.INCONCLUSIVE:
        return verdict, about.get("if_unsure") or doubts.too_noisy(estimate, estimate.error / 2)
    if verdict != verdicts.CONTRADICTED:
        return verdict, None
    if doubt := about.get("if_missed"):
        return verdicts.INCONCLUSIVE, doubt
    return (verdict if status == hypotheses.PROVED else verdicts.FAILS_HERE), None
