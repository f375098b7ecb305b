"""What to draw of a run: its cost, its clouds and its trajectories. Any dimension may have been selected away."""

from typing import Any

import numpy as np
import xarray as xr

from mfnode.errors import UserError
from mfnode.report.curves import Plot
from mfnode.report.wording import label, number
from mfnode.store.validation import normalise_variables, require_coordinate

_COSTS = {"cost_train": "training", "cost_holdout": "held out"}
_MOST_PATHS = 32


def pictures_of(run: xr.Dataset) -> tuple[xr.Dataset, list[Plot]]:
    """Arrays and panels like those of a study. Only what is drawn is read from the file."""
    normalised, arrays = normalise_variables(run, ["theta", "weight", "x"]), xr.Dataset()
    plots = [*_cost(run, arrays), *_clouds(normalised, arrays), *_paths(normalised, arrays)]
    if not plots:
        raise UserError(
            "there is nothing to draw. Give a study, or a run that still has `cost_train` along s, `theta` along "
            "particle, or `x` along node."
        )
    return arrays, plots


def _plot(x: str, curves: dict[str, str], y: str, **more: Any) -> Plot:
    return {
        "x": x,
        "curves": curves,
        "y": y,
        "scale": "linear",
        "slope": None,
        "style": "lines",
        "title": "",
    } | more


def _at(array: xr.DataArray, **places: int) -> xr.DataArray:
    return array.isel(places, missing_dims="ignore")


def _where(array: xr.DataArray, *names: str) -> str:
    return ", ".join(f"{name} = {number(float(array[name]), 4)}" for name in names if name in array.coords)


def _cost(run: xr.Dataset, arrays: xr.Dataset) -> list[Plot]:
    curves = {}
    for name, side in _COSTS.items():
        if name in run and run[name].sizes.get("s", 0) > 1 and run[name].notnull().any():
            require_coordinate(run, "s")
            cost = run[name].mean("block") if "block" in run[name].dims else run[name]
            arrays[name], curves[name] = (
                cost.reset_coords(drop=True).sortby("s").transpose(..., "s").compute(),
                side,
            )
    if not curves:
        return []
    arrays["s"] = arrays["s"].assign_attrs(long_name="training time s")
    return [_plot("s", curves, "cost J")]


def _clouds(run: xr.Dataset, arrays: xr.Dataset) -> list[Plot]:
    """The first replicate's first and last layers, each at the first and the last s."""
    if "theta" not in run or "particle" not in run["theta"].dims or not run["theta"].size:
        return []
    theta = run["theta"] if "param" in run["theta"].dims else run["theta"].expand_dims("param")
    theta = theta.isel(param=slice(2))
    names = [
        name if isinstance(name, str) else f"parameter {name}" for name in theta["param"].values.tolist()
    ]
    plots = []
    for t in _ends(theta, "t"):
        clouds: dict[str, Any] = {}
        for s in reversed(_ends(theta, "s")):
            cloud = _at(theta, replicate=0, s=s, t=t).transpose("particle", "param")
            weights = _at(run["weight"], replicate=0, s=s, t=t).to_numpy() if "weight" in run else None
            clouds[_where(cloud, "s") or ("start" if clouds else "end")] = cloud.to_numpy(), weights
        draw = _scatter if len(names) == 2 else _histogram
        title = _where(cloud, "t") if len(clouds) > 1 else _where(cloud, "s", "t")
        plots.append(draw(clouds, names, arrays, f"layer{t}") | {"title": title})
    return plots


def _ends(array: xr.DataArray, dim: str) -> list[int]:
    return sorted({0, array.sizes.get(dim, 1) - 1})


def _scatter(clouds: dict[str, Any], names: list[str], arrays: xr.Dataset, layer: str) -> Plot:
    for when, (points, weights) in clouds.items():
        columns = points if weights is None else np.c_[points, weights]
        arrays[f"{layer} {when}"] = ("particle", f"column{columns.shape[1]}"), columns
    return _plot(names[0], {f"{layer} {when}": when for when in clouds}, names[1], style="cloud")


def _histogram(clouds: dict[str, Any], names: list[str], arrays: xr.Dataset, layer: str) -> Plot:
    values = np.concatenate([points.ravel() for points, _ in clouds.values()])
    edges = np.histogram_bin_edges(values[np.isfinite(values)], int(np.clip(len(values) ** 0.5 / 2, 5, 40)))
    arrays.coords[layer] = layer, (edges[1:] + edges[:-1]) / 2, {"long_name": label(names[0])}
    for when, (points, weights) in clouds.items():
        arrays[f"{layer} {when}"] = (
            layer,
            np.histogram(points.ravel(), edges, weights=weights, density=True)[0],
        )
    return _plot(layer, {f"{layer} {when}": when for when in clouds}, "density of particles")


def _paths(run: xr.Dataset, arrays: xr.Dataset) -> list[Plot]:
    """The first component of the traced states, at the last s."""
    if "x" not in run or "node" not in run["x"].dims or not run["x"].size:
        return []
    paths = _at(run["x"], replicate=0, s=-1, block=0, state=0)
    paths = paths.isel(traced=slice(_MOST_PATHS), missing_dims="ignore")
    arrays["paths"] = paths.reset_coords(drop=True).compute()
    arrays["node"] = arrays["node"].assign_attrs(long_name="depth t")
    y = "state X, first component" if run["x"].sizes.get("state", 1) > 1 else "state X"
    return [_plot("node", {"paths": ""}, y, title=_where(paths, "s"))]
