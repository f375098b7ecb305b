"""The networks in a stored run, whole or sliced, and their averaged read-out."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from mfnode.dynamics.dependence import reads_zeta
from mfnode.dynamics.measure import Data
from mfnode.dynamics.pointwise import Pointwise
from mfnode.errors import UserError
from mfnode.paths import resolve_path
from mfnode.spec import Spec
from mfnode.store import validation
from mfnode.training import stored
from mfnode.training.build import Built

_ROWS_AT_ONCE = 2**12


class Control(NamedTuple):
    theta: Tensor  # [t, particle, param]
    weight: float  # in the average
    mass: Tensor | None = None  # of each particle, in an optimum

    def refined(self, pieces: int) -> "Control":
        return self._replace(theta=self.theta.repeat_interleave(pieces, 0))


def _checkpoint_weights(run: xr.Dataset) -> np.ndarray:
    """Those that `fit` chose, or else equal ones over the second half of training. A slice may leave only its last."""
    if run.sizes["s"] == 1:
        return np.ones(1)
    if "validation" in run.attrs and "checkpoint_weight" not in run:
        raise UserError(
            "this model lacks the variable `checkpoint_weight`, which `fit` chose. Keep it with `theta`."
        )
    s = run["s"].to_numpy()
    end = min(float(run.attrs.get("stop_at", np.inf)), s.max())
    weights = ((s <= end) & ((s > end / 2) | (s == end))).astype(float)
    if "checkpoint_weight" in run:
        weights = validation.require_finite(run["checkpoint_weight"].to_numpy(), "checkpoint_weight")
    return weights if weights.any() else (s == s.max()).astype(float)


def validate_model(dataset: xr.Dataset) -> xr.Dataset:
    """Return the variables of the run `dataset` that a prediction reads, validated."""
    return validation.validate_run(dataset, optional=[*stored.COST_VARIABLES, "checkpoint_weight"])


def read_controls(run: xr.Dataset, built: Built) -> Iterator[list[Control]]:
    """Yield the networks of each replicate of `run`, from `validate_model`, in the parameter order of `built`."""
    weights = _checkpoint_weights(run)
    particles = run.drop_vars([*stored.COST_VARIABLES], errors="ignore")
    blocks = [validation.select_block(particles, block) for block in validation.list_blocks(run)]
    for replicate in range(run.sizes["replicate"]):
        controls = []
        for checkpoint, block in itertools.product(np.flatnonzero(weights), blocks):
            theta, mass = stored.read_particles(block.isel(replicate=[replicate], s=[checkpoint]), built)
            controls.append(Control(theta, weights[checkpoint], mass))
        yield controls


def require_no_zeta_input(built: Built, control: Control) -> None:
    """Reject a model whose phi reads zeta, which a row to predict does not have. A path is its own zeta."""
    problem, shape = built.spec.problem, built.shape
    if not problem.has_own_model or problem.predicts == "paths":
        return
    field = built.model.field
    if isinstance(field, Pointwise):
        field = replace(field, f=None)  # X does not depend on the running cost
    if reads_zeta(field, control.theta.to(built.dtype), shape.state, shape.targets):
        raise UserError(
            "this problem's phi reads zeta, and `predict` has no zeta for new rows. Call "
            "mfnode.flow(run, spec)(x, zeta), or write phi without zeta."
        )


def as_data(xi: np.ndarray, zeta: np.ndarray) -> Data:
    """Samples of equal weight, from arrays with a row for each system."""
    return Data(torch.tensor(xi), torch.tensor(zeta), torch.full(xi.shape[1:2], 1 / xi.shape[1]))


def read_out(built: Built, theta: Tensor, data: Data) -> Tensor:
    """What each system predicts for its samples: values, class probabilities or paths, in zeta's units."""
    x, _ = built.network.forward(theta, data)
    return built.model.cost.read_out(x, data.zeta)


def averaged(
    built: Built, networks: list[Control], xi: np.ndarray, zeta: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted means of the read-out and of X_T, in bounded memory."""
    total, parts = sum(each.weight for each in networks), []
    for first in range(0, len(xi), _ROWS_AT_ONCE):
        data = as_data(*(array[None, first : first + _ROWS_AT_ONCE] for array in (xi, zeta))).to(
            networks[0].theta.dtype
        )
        output = state = torch.zeros((), dtype=torch.float64)
        for theta, weight, mass in networks:
            x, _ = built.network.forward(
                theta[None], data, None if mass is None else mass[None].to(theta.dtype)
            )
            output = output + weight * built.model.cost.read_out(x, data.zeta)[0].double()
            state = state + weight * x[0, -1].double()
        parts.append([(each / total).numpy() for each in (output, state)])
    read, end = (np.concatenate(each) for each in zip(*parts, strict=True))
    return read, end


def model_of(run: xr.Dataset, code: str | Path | None) -> Built:
    """Build the model of `run`, from `validate_model`. Only the file `code` is executed, never one that `run` names."""
    values = validation.read_spec(run)
    spec = Spec.parse({"problem": values["problem"], "data": values["data"]})
    if code is not None and not spec.code:
        raise UserError("code (--code): this model uses no file of your own code. Leave the argument out.")
    for key, reference in spec.code.items():
        file, _, name = reference.rpartition(":")
        if code is None:
            raise UserError(
                f"this model uses the function {name!r} of {Path(file).name!r}, and opening a model never "
                "runs code. If you trust that file, give its path with --code (code= in Python)."
            )
        path = resolve_path(code)
        if not path.is_file() or path.suffix != ".py":
            raise UserError(f"--code: there is no Python file {code}. Check the path.")
        spec = spec.changed({key: f"{path}:{name}"})
    last = validation.select_block(run.isel(s=[-1]), None)
    built = stored.model_of(last.isel(replicate=[0]), spec if spec.code else None)
    if not validation.has_matching_digest(run):  # then only its own cost shows which model a network has
        for replicate, checkpoint in itertools.product(
            range(run.sizes["replicate"]), {int(_checkpoint_weights(run).argmax()), run.sizes["s"] - 1}
        ):
            stored.require_matching_model(
                validation.select_block(run.isel(replicate=[replicate], s=[checkpoint]), None), built
            )
    return built
