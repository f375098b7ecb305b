"""Vary any keys of the spec, and measure what training gives."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any, Self

import numpy as np
import xarray as xr
from pydantic import Field, model_validator

from mfnode.measures import estimates
from mfnode.spec import Spec
from mfnode.spec.section import wrong
from mfnode.spec.shape import Shape
from mfnode.studies import contraction
from mfnode.studies.base import Files, Need, Study, final, plainly_trained
from mfnode.studies.findings import Findings

_MOST_POINTS = 1024
_MEASURES = {
    "cost_train": "training cost",
    "cost_holdout": "held-out cost",
    "gap": "generalisation gap",
    "entropy": "relative entropy",
    "contraction": "contraction rate",
    "prior_rate": "the prior's own contraction rate",
}
_AXES = {
    "training.sigma": "noise σ",
    "training.step": "step h",
    "training.time": "training time S",
    "prior.kappa": "prior precision κ",
    "data.samples": "samples N₁",
    "network.particles": "particles N₂",
    "network.layers": "layers n",
    "network.horizon": "horizon T",
}


class Sweep(Study):
    """Cost, entropy, generalisation gap and contraction rate at each value of one key, or over a grid of keys."""

    kind: str = "sweep"
    title = "What changes with the settings"
    key: str | None = None
    """The dotted key to vary, such as `training.sigma`. It is a coordinate along the dimension `level`."""
    levels: tuple[Any, ...] = ()
    """Its values."""
    along: dict[str, tuple[Any, ...]] = Field(default_factory=dict)
    """Other keys that move with it, each with a value for each level."""
    grid: dict[str, tuple[Any, ...]] = Field(default_factory=dict)
    """Dotted keys with their values, to run in every combination, and at every level. Each is a dimension."""
    least_replicates = 2

    @model_validator(mode="after")
    def _axes_are_sound(self) -> Self:
        if not self.key and (self.levels or self.along or not self.grid):
            raise wrong("key", "is required, unless the sweep has only a `grid`. Add it.")
        named = {"levels": self.levels} if self.key else {}
        for name, values in (named | {f"grid.{key}": values for key, values in self.grid.items()}).items():
            if not values or len({str(value) for value in values}) < len(values):
                raise wrong(name, "must be one or more values that all differ.")
        for key, values in self.along.items():
            if len(values) != len(self.levels):
                raise wrong(f"along.{key}", f"needs one value for each of the {len(self.levels)} levels.")
        if twice := self.grid.keys() & {self.key, *self.along}:
            raise wrong(f"grid.{min(twice)}", "is varied by `key` or `along` too. Remove one of them.")
        if math.prod(len(values) for values in self._dims.values()) > _MOST_POINTS:
            raise wrong("grid", f"has more than {_MOST_POINTS:,} points. Give fewer values.")
        return self

    @property
    def _dims(self) -> dict[str, tuple[Any, ...]]:
        return ({"level": self.levels} if self.key else {}) | self.grid

    def _points(self) -> dict[str, dict[str, Any]]:
        """Each point's name and the keys that place it, with the last dimension running fastest."""
        keys = [self.key, *self.grid] if self.key else list(self.grid)
        words = [key.rpartition(".")[2] for key in keys]
        return {
            "_".join(f"{word}={value}" for word, value in zip(words, values, strict=True)): dict(
                zip(keys, values, strict=True)
            )
            for values in product(*self._dims.values())
        }

    def _spec_at(self, spec: Spec, point: dict[str, Any]) -> Spec:
        # Compared as text, since 1 == 1.0 == True.
        level = list(map(str, self.levels)).index(str(point[self.key])) if self.key else 0
        return spec.changed(point | {key: values[level] for key, values in self.along.items()})

    def iterate_specs(self, spec: Spec) -> Iterator[Spec]:
        """Yield `spec` as it is at each point."""
        return (self._spec_at(spec, point) for point in self._points().values())

    def needs(self, spec: Spec, shape: Shape) -> dict[str, Need]:
        needs: dict[str, Need] = {}
        for name, point in self._points().items():
            run = self._spec_at(spec, point)
            needs |= (
                contraction.twins(run, contraction.Twins.of(name))
                if contraction.can_be_twinned(run)
                else {name: Need("run", run)}
            )
            if run.training.sigma:
                judged = plainly_trained(needs[name].spec)
                needs[f"{name}_certificate"] = Need("certificate", judged, {"run": needs[name]})
        return needs

    def analyse(self, spec: Spec, files: Files, found: Findings) -> None:
        places = (
            dict(zip(self._dims, place, strict=True)) for place in np.ndindex(*map(len, self._dims.values()))
        )
        points = [
            _measure(name, point, place, files, found)
            for (name, point), place in zip(self._points().items(), places, strict=True)
        ]
        listed = xr.concat(points, "point", join="outer")
        coordinates = {dim: _coordinate(values) for dim, values in self._dims.items()}
        moving = {self.key: self.levels, **self.along} if self.key else {}
        along = {key: ("level", _coordinate(values)) for key, values in moving.items()}
        axes = {key: _AXES.get(key, key) for key in (*self.grid, *moving)}
        axes |= {"level": axes[self.key]} if self.key else {}
        for name, label in _MEASURES.items():
            flat = listed[name].transpose(..., "point")
            values = flat.to_numpy().reshape(*flat.shape[:-1], *map(len, coordinates.values()))
            array = xr.DataArray(values, coordinates | along, (*flat.dims[:-1], *coordinates))
            found.keep(name, array, label, **axes)
        self._draw(found)
        found.notes.append(
            "A level has an entropy only where an estimator holds. The levels share their random numbers, so "
            "they differ less than independent runs would."
        )

    def _draw(self, found: Findings) -> None:
        x, *others = self._dims
        style = "points" if found.arrays[x].dtype.kind in "UO" else "lines"
        each = f", with a curve for each value of {' and '.join(others)}" if others else ""
        for y, curves in (
            ("cost", {"cost_train": "training", "cost_holdout": "held out"}),
            ("relative entropy", {"entropy": "relative entropy"}),
            ("generalisation gap", {"gap": "generalisation gap"}),
            ("contraction rate", {"contraction": "with the data", "prior_rate": "the prior alone"}),
        ):
            shown = {name: label for name, label in curves.items() if found.arrays[name].notnull().any()}
            if shown:
                caption = f"The {y} against {found.arrays[x].attrs['long_name']}{each}."
                found.plot(x, shown, y, "linear", style=style, caption=caption, roles={"prior_rate": "prior"})


def _coordinate(values: tuple[Any, ...]) -> list[Any]:
    is_numeric = all(isinstance(value, int | float) and not isinstance(value, bool) for value in values)
    return list(values) if is_numeric else [str(value) for value in values]


def _measure(
    name: str, point: dict[str, Any], place: dict[str, int], files: Files, found: Findings
) -> xr.Dataset:
    """One point's measures, each with its row. `place` is its index along each dimension."""
    train, holdout = (final(files[name][side]).compute() for side in ("cost_train", "cost_holdout"))
    if "block" in train.dims:
        train, holdout = train.mean("block"), holdout.mean("block")
    entropy, estimator = _entropy(files.get(f"{name}_certificate"))
    values = {
        "cost_train": train,
        "cost_holdout": holdout,
        "gap": holdout - train,
        "entropy": 0 * train + entropy,
    }
    for measure, value in values.items():
        if value.notnull().all():
            of = f"entropy ({estimator})" if measure == "entropy" else _MEASURES[measure]
            recipe = f"ds[{measure!r}].isel({place}).mean()"
            found.row("mean", of, estimates.mean(value), recipe=recipe, array=measure, at=point, runs=[name])
    rates = {"contraction": math.nan, "prior_rate": math.nan}
    twins = contraction.Twins.of(name)
    if twins.shifted in files:
        constants = found.constants.of(found.runs[name])
        for measure, one, other, of in (
            ("contraction", twins.run, twins.shifted, "squared coupled distance"),
            ("prior_rate", twins.no_data, twins.no_data_shifted, contraction.PRIORS_OWN),
        ):
            rate = contraction.rate_of(contraction.apart(files[one], files[other], constants))
            found.rate(of, rate, None, f"ds[{measure!r}].isel({place})", array=measure, at=point, runs=[name])
            rates[measure] = rate.value
    return xr.Dataset(values | rates)


def _entropy(certificate: xr.Dataset | None) -> tuple[np.ndarray | float, str]:
    """By the first estimator that is valid for these clouds."""
    if certificate is None:
        return math.nan, ""
    estimators = {"entropy_neighbours": "nearest neighbours"}
    if certificate.attrs["verdict"] == "stationary":
        estimators = {"entropy_gibbs": "Gibbs form"} | estimators
    for name, label in estimators.items():
        if certificate[name].notnull().all():
            return certificate[name].to_numpy(), label
    return math.nan, ""
