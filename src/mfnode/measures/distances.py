"""Distances between two runs, as lazy arrays over their stored chunks."""

import numpy as np
import xarray as xr

from mfnode.errors import UserError
from mfnode.store import validation


def _select_clouds(dataset: xr.Dataset) -> xr.Dataset:
    """Return `theta` and any `weight` of `dataset`, with the coordinates that two runs are aligned on."""
    run = validation.validate_run(dataset)
    for name in ("replicate", "s"):
        validation.require_coordinate(run, name)
    if {"block", "particle_block"} <= set(run.coords):
        is_selected = np.isin(run["particle_block"], validation.list_blocks(run))
        run = run if is_selected.all() else run.isel(particle=np.flatnonzero(is_selected))
    clouds = run[[name for name in ("theta", "weight") if name in run]]
    return clouds.reset_coords(drop=True).drop_vars("particle", errors="ignore")


def _paired(a: xr.Dataset, b: xr.Dataset) -> tuple[xr.Dataset, xr.Dataset, xr.DataArray]:
    """Both runs on their common times and replicates and on the union of their layers, with each layer's dt."""
    a, b = _select_clouds(a), _select_clouds(b)
    horizon, other = (validation.read_spec(run)["network"]["horizon"] for run in (a, b))
    if horizon != other:
        raise UserError(
            f"the runs have network.horizon {horizon:g} and {other:g}. A distance needs one horizon."
        )
    b = validation.select_parameters(b, a["param"].to_numpy().tolist(), "the other run")
    edges = np.union1d(a["t"], b["t"])
    runs = []
    for run in (a, b):
        if run.sizes["t"] != len(edges):
            run = run.isel(t=np.searchsorted(run["t"].values, edges, side="right") - 1)
        is_reference = run.sizes["s"] == run.sizes["replicate"] == 1
        runs.append(run.squeeze(["replicate", "s"], drop=True) if is_reference else run)
    if all("s" not in run.dims for run in runs):
        runs[0] = runs[0].expand_dims(replicate=[0], s=a["s"].values)
    a, b = xr.align(*(run.assign_coords(t=edges) for run in runs), exclude=["particle"], copy=False)
    if 0 in (a.sizes.get("replicate"), b.sizes.get("replicate")):
        raise UserError("the runs share no replicate. Select the same ones from both.")
    if 0 in (a.sizes.get("s"), b.sizes.get("s")):
        raise UserError("the runs share no training time. Give them the same training.checkpoint_at.")
    return a, b, xr.DataArray(np.diff(edges, append=horizon), coords={"t": edges})


def _in_tasks(array: xr.DataArray, dim: str, replicates: int) -> xr.DataArray:
    """With its particles along `dim`, in chunks of whole clouds at one time and of up to so many replicates."""
    stored = max(array.chunksizes.get("replicate", [1]))
    sizes = {"s": 1, "replicate": min(replicates, stored), "particle": -1, "param": -1}
    return array.chunk({key: size for key, size in sizes.items() if key in array.dims}).rename(particle=dim)


def wasserstein(a: xr.Dataset, b: xr.Dataset, order: int = 2, sliced: bool = False) -> xr.DataArray:
    """W_q^T of (17), not raised to any power, for each replicate and training time that both runs hold."""
    from mfnode.measures import transport

    a, b, dt = _paired(a, b)
    if not sliced:
        transport.require_solvable(a.sizes["particle"], b.sizes["particle"])
    solve = transport.sliced if sliced else transport.exact
    # A task solves enough clouds to outweigh its scheduling, and few enough to share the work out.
    clouds = max(1, 2**22 // (a.sizes["particle"] * b.sizes["particle"] * len(dt)))
    arrays: dict[str, xr.DataArray] = {}
    core: dict[str, list[str]] = {}
    for side, run, dim in (("a", a, "particle"), ("b", b, "other")):
        arrays[side], core[side] = _in_tasks(run["theta"], dim, clouds), [dim, "param"]
        if "weight" in run:
            arrays[f"{side}_mass"], core[f"{side}_mass"] = _in_tasks(run["weight"], dim, clouds), [dim]

    def one(*values: np.ndarray) -> float:
        given = dict(zip(arrays, values, strict=True))
        for name, array in given.items():
            validation.require_finite(array, "weight" if name.endswith("mass") else "theta")
        return solve(given["a"], given["b"], given.get("a_mass"), given.get("b_mass"), order)

    layers = xr.apply_ufunc(
        one,
        *arrays.values(),
        input_core_dims=list(core.values()),
        vectorize=True,
        dask="parallelized",
        output_dtypes=[float],
        keep_attrs=False,
    )
    return ((layers * dt).sum("t", skipna=False) ** (1 / order)).transpose("replicate", "s")


def coupled(a: xr.Dataset, b: xr.Dataset) -> xr.DataArray:
    """The integral over t of the mean of |theta_i - theta'_i|^2, over the particles that both runs have."""
    a, b, dt = _paired(a, b)
    shared = {"particle": slice(min(a.sizes["particle"], b.sizes["particle"]))}
    apart = (a["theta"].isel(shared) - b["theta"].isel(shared)).astype(float)
    squared = (apart**2).sum(["particle", "param"], skipna=False) / apart.sizes["particle"]
    return (squared * dt).sum("t", skipna=False).drop_attrs()
