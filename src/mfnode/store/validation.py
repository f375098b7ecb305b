"""Validation of a run that may have been selected from, combined or converted with xarray.

Every reader of a stored run calls `validate_run`, which returns it in one layout or names what is wrong with it.
"""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from mfnode.errors import UserError
from mfnode.store import attribute_digest

CLOUD_DIMENSIONS = ("replicate", "s", "t", "particle", "param")
SCHEME_STATE_DIMENSIONS = ("replicate", "t", "particle", "param")
SAMPLE_VARIABLES = ("xi", "zeta", "sample_weight")

_DIMENSIONS = {
    "theta": CLOUD_DIMENSIONS,
    "weight": ("replicate", "s", "t", "particle"),
    "xi": ("replicate", "sample", "state"),
    "zeta": ("replicate", "sample", "cell", "target"),
    "sample_weight": ("sample",),
    "cost_train": ("replicate", "s", "block"),
    "x": ("replicate", "s", "block", "node", "traced", "state"),
    "checkpoint_weight": ("s",),
    attribute_digest.NAME: attribute_digest.DIMENSIONS,
}
_SELECT_ONLY = "Select only along replicate, s and particle."


def normalise_variables(dataset: xr.Dataset, names: Sequence[str]) -> xr.Dataset:
    """Return those of the variables `names` that `dataset` has, with their documented dimensions in order.

    A name that is not documented is a scheme's state. Dimensions may be missing. `s` and `t` are sorted, and a
    dimension that `concat` or `where` broadcast a variable along is removed again.
    """
    if "particle_block" in dataset.data_vars:
        dataset = dataset.set_coords("particle_block")
    run = dataset[[name for name in names if name in dataset.data_vars]]
    # A selection of `block` applies to `theta` too, which does not have that dimension.
    run = run.assign_coords({name: dataset[name].variable for name in ("block",) if name in dataset.coords})
    for dimension, size in run.sizes.items():
        if not size:
            raise UserError(f"the run is empty along `{dimension}`. Select at least one index.")
    if "theta" in run and "weight" not in run and "method" in run.attrs:
        raise UserError(
            "this optimum lacks the variable `weight`, the mass of each particle. Keep it with `theta`."
        )
    for name in ("s", "t", "node"):
        if name in run.dims and name in run.coords and (np.diff(run[name].to_numpy()) < 0).any():
            run = run.isel({name: np.argsort(run[name].to_numpy(), kind="stable")})
    run = run.assign({name: _conform_dimensions(str(name), array.variable) for name, array in run.items()})
    if "param" in run.coords and run["param"].dtype.kind in "SO":  # Zarr returns the labels as bytes
        labels = np.vectorize(lambda label: label.decode() if isinstance(label, bytes) else label, [object])
        run = run.assign_coords(param=(run["param"].dims, labels(run["param"].to_numpy())))
    return run


def _conform_dimensions(name: str, variable: xr.Variable) -> xr.Variable:
    expected = _DIMENSIONS.get(name, SCHEME_STATE_DIMENSIONS)
    for dimension in [dimension for dimension in variable.dims if dimension not in expected]:
        first = variable.isel({dimension: 0})
        if variable.sizes[dimension] > 1 and (name == "theta" or not variable.broadcast_equals(first)):
            raise UserError(
                f"`{name}` varies along `{dimension}`, and in a run it has the dimensions {', '.join(expected)}. "
                f"Select one index of `{dimension}`, or restore the dimension's name."
            )
        variable = first
    if variable.dtype.kind != "f":
        raise UserError(f"`{name}` has dtype {variable.dtype}. Use the run's floating-point values.")
    return variable.transpose(*expected, missing_dims="ignore")


def read_spec(run: xr.Dataset) -> dict[str, Any]:
    """Return the attribute `spec` of `run`, parsed from JSON."""
    try:
        spec = json.loads(get_attribute(run, "spec"))
        int(spec["network"]["layers"]), float(spec["network"]["horizon"])
    except (ValueError, TypeError, KeyError):
        raise UserError("the attribute `spec` is not a run spec. Restore it from the original run.") from None
    return spec


def get_attribute(run: xr.Dataset, name: str) -> Any:
    """Return the attribute `name`, which `run` had when it was written."""
    if name not in run.attrs:
        raise UserError(
            f"the dataset lacks the attribute `{name}` of a stored result. Restore the attributes with "
            "assign_attrs(original.attrs), or select with isel or sel, which keep them."
        )
    return run.attrs[name]


def validate_run(
    dataset: xr.Dataset, required: Sequence[str] = (), optional: Sequence[str] = ()
) -> xr.Dataset:
    """Return the particles of `dataset` over `CLOUD_DIMENSIONS`, with every layer in order. `theta` is not read.

    A `replicate` or `s` that was selected away is restored with size 1. It has a coordinate only if it kept one.

    Args:
        dataset: a run or an optimum, whole or selected along replicate, s, block and particle.
        required: other variables to return. It is an error if one is missing.
        optional: other variables to return if they are present.
    """
    for name in ("theta", *required):
        if name not in dataset.data_vars:
            raise UserError(
                f"this is not a run, or it lacks the variable `{name}`. Give a run with all its variables."
            )
    spec = read_spec(dataset)
    run = normalise_variables(dataset, ["theta", "weight", attribute_digest.NAME, *required, *optional])
    run = _restore_dimensions(run, spec["network"]["layers"])
    _require_all_layers(run, spec["network"])
    if "particle_block" not in run.coords:
        return run
    blocks = run["particle_block"].to_numpy()
    # `theta` has no dimension `block`, so only that coordinate records a selection of it.
    if np.ptp(blocks) and "cost_train" in dataset and "block" not in dataset["cost_train"].dims:
        require_coordinate(run, "block")
    return run.isel(particle=np.argsort(blocks, kind="stable")) if (np.diff(blocks) < 0).any() else run


def _restore_dimensions(run: xr.Dataset, layer_count: int) -> xr.Dataset:
    if "param" not in run["theta"].dims or ("t" not in run["theta"].dims and layer_count > 1):
        raise UserError(
            f"`theta` has sizes {dict(run['theta'].sizes)}, and needs every t and param. {_SELECT_ONLY}"
        )
    for dimension in ("replicate", "s", "t", "particle"):
        if dimension in run["theta"].dims:
            continue
        if run.sizes.get(dimension, 1) > 1:
            raise UserError(
                f"`theta` lacks the dimension `{dimension}`. Select from the whole dataset at once."
            )
        run = run.squeeze(dimension) if dimension in run.dims else run
        label = "particle_block" if dimension == "particle" else dimension
        coordinates = (
            {label: (dimension, np.atleast_1d(run[label].to_numpy()))} if label in run.coords else {}
        )
        expanded = {
            name: array.variable.set_dims([dimension, *array.dims])
            for name, array in run.items()
            if dimension in _DIMENSIONS.get(str(name), SCHEME_STATE_DIMENSIONS)
        }
        run = run.drop_vars(list(coordinates)).assign(expanded).assign_coords(coordinates)
    for dimension in ("replicate", "s", "t", "param"):
        if dimension not in run.coords:
            if dimension == "param" or (dimension != "replicate" and run.sizes[dimension] > 1):
                raise UserError(
                    f"the run has lost its coordinate `{dimension}`. Restore it with assign_coords."
                )
        elif len(np.unique(run[dimension])) < run.sizes[dimension]:
            raise UserError(
                f"the coordinate `{dimension}` repeats a value. Select each value once, or give distinct ones "
                "with assign_coords."
            )
    return run.assign({name: _conform_dimensions(str(name), array.variable) for name, array in run.items()})


def _require_all_layers(run: xr.Dataset, network: dict[str, Any]) -> None:
    expected = np.linspace(0, network["horizon"], network["layers"], endpoint=False)
    if run.sizes["t"] != len(expected) or not np.allclose(run["t"], expected, rtol=1e-6, atol=0):
        raise UserError(
            f"the run needs all {len(expected)} of its layers, at the depths that its attribute `spec` gives with "
            f"network.horizon = {network['horizon']:g}. It has {run.sizes['t']}, up to t = {float(run['t'][-1]):g}. "
            f"{_SELECT_ONLY} Do not combine runs whose networks differ."
        )


def require_coordinate(run: xr.Dataset, name: str) -> None:
    """Reject a `run` that has lost the coordinate `name`."""
    if name not in run.coords:
        raise UserError(
            f"the run has lost its coordinate `{name}`. Select from it without drop=True, and do not average "
            "particles."
        )


def require_finite(values: np.ndarray, name: str) -> np.ndarray:
    """Return `values`, which were read from the variable `name`, unless any is NaN or infinite."""
    if not np.isfinite(values).all():
        raise UserError(
            f"`{name}` has missing values, as `where` and the outer joins of `concat` and `merge` leave. Select "
            "with isel or sel."
        )
    return values


def has_matching_digest(run: xr.Dataset) -> bool:
    """Return whether the digest of a validated `run` shows that its attributes describe all its particles."""
    name = attribute_digest.NAME
    return name in run and attribute_digest.match_replicates(run[name].to_numpy(), run.attrs) is not None


def identify_replicates(run: xr.Dataset) -> list[int] | None:
    """Return the index that each replicate of a validated `run` was trained with, or None if it has no digest.

    It is an error if the attributes of `run` are not those that its particles were stored with.
    """
    if attribute_digest.NAME not in run:
        return None
    stored = require_finite(run[attribute_digest.NAME].to_numpy(), "theta")
    if (indices := attribute_digest.match_replicates(stored, run.attrs)) is None:
        raise UserError(
            "the attributes of this dataset do not describe its particles. `concat` and `merge` keep only the "
            "first run's attributes, and arithmetic or `mean` gives particles of no run. Use the original run, or "
            "restore its attributes with assign_attrs(original.attrs). If you changed the dataset on purpose, "
            f"drop the variable `{attribute_digest.NAME}`."
        )
    return indices


def read_encodings(run: xr.Dataset) -> list[dict[str, Any]]:
    """Return the table encoding of each replicate of a validated `run`, or [] if it was not trained on a table."""
    if not read_spec(run)["data"].get("file"):
        return []
    encodings = json.loads(get_attribute(run, "encoding"))
    indices = identify_replicates(run)
    if indices is None:
        if all(encoding == encodings[0] for encoding in encodings):
            return encodings[:1] * run.sizes["replicate"]
        require_coordinate(run, "replicate")
        indices = run["replicate"].to_numpy().tolist()
        if not set(indices) <= set(range(len(encodings))):
            raise UserError(
                f"the attribute `encoding` describes replicates 0 to {len(encodings) - 1}, and the run has "
                f"{indices}. Keep the original coordinate `replicate`."
            )
    return [encodings[int(index)] for index in indices]


def select_parameters(run: xr.Dataset, labels: Sequence[str], owner: str = "its problem") -> xr.Dataset:
    """Return a validated `run` with `param` in the order of `labels`, which are the parameters of `owner`."""
    actual = run["param"].to_numpy().tolist()
    if set(actual) != set(labels):
        different = ", ".join(sorted(map(str, set(actual) ^ set(labels)))[:4])
        raise UserError(
            f"the run has {len(actual)} parameters and {owner} has {len(labels)}, with {different} in only one "
            f"of them. Keep every param, and give the problem that it was trained with. {_SELECT_ONLY}"
        )
    indices = {label: index for index, label in enumerate(actual)}
    return run if actual == list(labels) else run.isel(param=[indices[label] for label in labels])


def select_value(run: xr.Dataset, name: str, value: float | None, default_index: int) -> xr.Dataset:
    """Return a validated `run` where the coordinate `name` is `value`, or else at `default_index`.

    The dimension `name` is kept, with size 1.
    """
    if value is None:
        return run.isel({name: [default_index]})
    if isinstance(value, bool) or not isinstance(value, int | float | np.integer | np.floating):
        raise UserError(f"{name} must be a number, not {value!r}.")
    if name not in run.coords:
        raise UserError(f"{name}: this dataset no longer has that coordinate. Leave it out.")
    stored = run[name].to_numpy()
    index = int(np.abs(stored - value).argmin()) if math.isfinite(value) else -1
    if not math.isclose(stored[index], value, rel_tol=1e-9):
        raise UserError(f"{name}: the run does not hold {value:g}. The nearest is {stored[index]:.12g}.")
    return run.isel({name: [index]})


def list_blocks(run: xr.Dataset) -> list[int]:
    """Return the blocks of a validated `run` that have particles and that no selection of `block` excludes."""
    network = read_spec(run)["network"]
    if "particle_block" not in run.coords:
        if network.get("blocks", 1) > 1:
            require_coordinate(run, "particle_block")
        return [0]
    blocks = np.unique(run["particle_block"]).tolist()
    if "block" not in run.coords:
        return blocks
    selected = [block for block in np.atleast_1d(run["block"]).tolist() if block in blocks]
    if not selected:
        raise UserError(
            "the selections along `block` and `particle` have no particle in common. Keep only one."
        )
    return selected


def select_block(run: xr.Dataset, block: int | None) -> xr.Dataset:
    """Return a validated `run` with only the particles of `block`. The default is its first block."""
    blocks = list_blocks(run)
    block = blocks[0] if block is None else block
    if block not in blocks:
        raise UserError(f"block: there is no block {block}. They go from {min(blocks)} to {max(blocks)}.")
    if "particle_block" not in run.coords:
        return run
    run = run.isel(particle=np.flatnonzero(run["particle_block"].to_numpy() == block))
    if "block" in run.dims and "block" in run.coords:
        return run.sel(block=block)
    # Without the coordinate, the costs of several blocks cannot be matched to their particles.
    return run if "block" in run.coords else run.drop_vars("cost_train", errors="ignore")


def validate_study(study: xr.Dataset, dimensions: Mapping[str, Sequence[str]]) -> None:
    """Reject a `study` that lacks one of the arrays in `dimensions`, or one of the dimensions listed for it."""
    for name, expected in dimensions.items():
        if name not in study.variables:
            raise UserError(
                f"the study lacks the array `{name}`. Give it with all its variables and coordinates."
            )
        if not study[name].size or not set(expected) <= set(study[name].dims):
            raise UserError(
                f"the study's `{name}` has sizes {dict(study[name].sizes)}, and needs values along "
                f"{', '.join(expected) or 'each dimension'}. Give the study without that selection."
            )


def select_end_state(dataset: xr.Dataset) -> tuple[xr.Dataset, float]:
    """Return the state at the last `s` of a run, to continue training from, and its total training time.

    The variables are `theta` and, where that `s` is the end of training, the scheme's state. Each is over
    `SCHEME_STATE_DIMENSIONS`, is finite, and is read only for that check.
    """
    if "weight" in dataset:
        raise UserError("this is an optimum, whose particles have weights. Give a trained run.")
    state_names = [
        str(name)
        for name, array in dataset.items()
        if name not in _DIMENSIONS and {"particle", "param"} <= set(array.dims)
    ]
    run = validate_run(dataset)
    require_coordinate(run, "s")
    run = run.isel(s=[-1])
    identify_replicates(run)
    last_time = float(run["s"].item())
    end_time = run.attrs.get("stopped_at", read_spec(run)["training"]["time"])
    if not math.isclose(last_time, end_time, rel_tol=1e-9):
        state_names = []
    last = dataset.isel(s=[int(np.argmax(dataset["s"].to_numpy()))]) if "s" in dataset.dims else dataset
    state = validate_run(last, state_names)[["theta", *state_names]].isel(s=0)
    for name, array in state.items():
        require_finite(abs(array).max(skipna=False).to_numpy(), str(name))
    return state, float(get_attribute(run, "time_before")) + last_time
