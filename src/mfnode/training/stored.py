"""One network out of a stored run: its particles, and the model that they belong to.

A result file never starts code that it names. The caller gives that code, which must reproduce the stored cost.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from mfnode.dynamics.measure import Data
from mfnode.errors import UserError
from mfnode.spec import Spec
from mfnode.store import validation
from mfnode.training.build import Built, build, rebuilt

COST_VARIABLES = (*validation.SAMPLE_VARIABLES, "cost_train")
_COST_TOLERANCE = 1e-4  # relative, which is well above what another device or kernel changes


def one_network(run: xr.Dataset, replicate: int | None, s: float | None, block: int | None) -> xr.Dataset:
    """Return `run` at one `replicate`, `s` and `block`, each of size 1. The defaults are the first, last and first."""
    run = validation.validate_run(run, optional=COST_VARIABLES)
    run = validation.select_value(validation.select_value(run, "replicate", replicate, 0), "s", s, -1)
    return validation.select_block(run, block)


def read_tensor(network: xr.Dataset, name: str) -> Tensor:
    """Return the variable `name` of `network`, without the dimensions replicate and s, in float32 or float64."""
    values = network[name].isel(replicate=0, s=0, missing_dims="ignore").to_numpy()
    values = np.array(values, np.promote_types(values.dtype, np.float32), order="C")
    return torch.from_numpy(validation.require_finite(values, name))


def read_particles(network: xr.Dataset, built: Built) -> tuple[Tensor, Tensor | None]:
    """Return theta [t, particle, param] in the parameter order of `built`, and an optimum's weights [t, particle]."""
    theta = read_tensor(validation.select_parameters(network, built.model.labels), "theta")
    if "weight" not in network:
        return theta, None
    weight = read_tensor(network, "weight")
    if not np.allclose(weight.numpy().sum(1), 1, atol=1e-4):
        raise UserError("`weight` does not sum to 1 in each layer. Keep every particle of an optimum.")
    return theta, weight


def _select_model_keys(values: dict[str, Any]) -> dict[str, Any]:
    """Return the keys of the spec `values` that define the network and its initial particles."""
    return {
        **{name: values[name] for name in ("problem", "data", "network")},
        "prior": {name: values["prior"][name] for name in ("kappa", "mean")},
        "init": {name: values["init"][name] for name in ("shift", "scale")},
        "training": {"sigma": 0},
        "compute": {"dtype": values["compute"]["dtype"]},
    }


def model_of(one: xr.Dataset, given: Spec | None) -> Built:
    """Build the model of `one`, from `one_network`. The problem is that of the `given` spec, if there is one."""
    spec = Spec.parse(_select_model_keys(validation.read_spec(one)))
    if given is not None:
        compute = spec.compute.model_copy(update={"kernels": given.compute.kernels})
        spec = spec.model_copy(update={"problem": given.problem, "compute": compute})
    elif spec.code:
        raise UserError(
            f"this run was trained with your own code ({', '.join(spec.code.values())}), which a result file "
            "may not start. Give its spec, or its Problem, as the second argument."
        )
    built = build_stored_model(one, spec)
    require_matching_model(one, built)
    return built


def build_stored_model(run: xr.Dataset, spec: Spec) -> Built:
    """Build `spec` with the sizes of a validated `run`, so that the table it was trained on need not exist."""
    labels = run["param"].to_numpy().tolist()
    has_sizes = {"state", "target"} <= set(run.dims)
    if not has_sizes and spec.data.file and not Path(spec.data.file).is_file():
        raise UserError(
            "the run lacks `xi` or `zeta`, which give the sizes of its states and targets. Keep them. To remove "
            "the training rows, keep one with isel(sample=[0])."
        )
    if not has_sizes or not (spec.data.file or spec.problem.has_own_model):
        built = build(spec)
    else:
        sizes = run.sizes["state"], run.sizes["target"] * run.sizes.get("cell", 1)
        built = rebuilt(spec, labels, *sizes)
        if labels != built.model.labels and set(labels) == set(built.model.labels):
            built = rebuilt(spec, built.model.labels, *sizes)  # the order of the parameter groups matters
    validation.select_parameters(run, built.model.labels)
    if has_sizes:
        actual = run.sizes["state"], run.sizes["target"] * run.sizes.get("cell", 1)
        if actual != (expected := (built.shape.state, built.shape.targets)):
            raise UserError(
                f"the run's states and targets have {actual[0]} and {actual[1]} components, and its problem's have "
                f"{expected[0]} and {expected[1]}. Select only along replicate, s and particle, and give the "
                "problem that it was trained with."
            )
    return built


def require_matching_model(network: xr.Dataset, built: Built) -> None:
    """Reject `built` if `network` was trained with another model, by its stored cost or else by its digest."""
    if not _has_stored_cost(network, built):
        validation.identify_replicates(network)
        return
    theta, _ = read_particles(network, built)
    xi, zeta, weight = (read_tensor(network, name) for name in validation.SAMPLE_VARIABLES)
    label_noise = float(validation.get_attribute(network, "label_noise_train"))
    data = Data(xi[None], zeta[None], weight, label_noise).to(theta.dtype)
    cost, stored = float(built.network.cost(theta[None], data)), float(read_tensor(network, "cost_train"))
    if not math.isclose(cost, stored, rel_tol=_COST_TOLERANCE, abs_tol=1e-6):
        cause = "Give the code that it was trained with. " if built.spec.code or built.spec.objects else ""
        raise UserError(
            f"this problem gives the particles a training cost of {cost:.6g}, and the run stored {stored:.6g}. "
            f"{cause}`concat` and `merge` keep only the first run's attribute `spec`, and arithmetic or `mean` "
            "gives particles of no run, so use the original run. If you changed the particles or the problem on "
            "purpose, drop `cost_train` from the dataset."
        )


def _has_stored_cost(network: xr.Dataset, built: Built) -> bool:
    """Return whether `network` has `cost_train` and all the particles and samples that it was computed from."""
    dimensions = {"sample", "state", "target", *(["cell"] if built.spec.problem.predicts == "paths" else [])}
    return (
        set(COST_VARIABLES) <= set(network)
        and dimensions <= set(network.dims)
        and network.sizes["particle"] == built.spec.network.particles
        and ("sample" in network["sample_weight"].dims)
        and _has_all_samples(network, built.spec)
    )


def _has_all_samples(network: xr.Dataset, spec: Spec) -> bool:
    if isinstance(spec.data.train_size, int) and spec.problem.predicts != "paths":
        return network.sizes["sample"] == spec.data.train_size
    return math.isclose(read_tensor(network, "sample_weight").double().sum(), 1, rel_tol=1e-6)
