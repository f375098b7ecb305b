"""The Fokker-Planck flow at the run's checkpoints, on a grid and on a coarser one, and the run's entropy."""

import numpy as np
import torch
import xarray as xr

from mfnode.pipeline.references import Inputs
from mfnode.spec import Spec
from mfnode.store.datasets import load_result
from mfnode.theory import certificate, fokker_planck, gibbs
from mfnode.training.build import Built, build
from mfnode.training.sample import in_memory

_POINTS = {1: (96, 64), 2: (64, 44), 3: (40, 28)}  # along each axis of the two grids, by p
_REACH = 5.5  # of the flow's first grid, in the prior's standard deviations
_WITH_ENTROPY = 8  # replicates whose entropy is estimated
_ON_FACES = 1e-4  # the mass from which that grid is widened


def _on_two_grids(built: Built, times: list[float]) -> list[list[fokker_planck.Moment]]:
    """The flow on a fine grid and a coarse one, both widened until it stays clear of their faces."""
    spec, params = built.spec, built.shape.params
    if params > gibbs.MOST_PARAMS:
        raise fokker_planck.OffGrid(
            f"A Fokker-Planck grid needs p of at most 3, and this problem has {params}. "
            "Set training.sigma to 0, where the theorem needs no grid."
        )
    data, (fine, coarse) = in_memory(built, range(1)), _POINTS[params]

    def moments(count: int, wider: float) -> list[fokker_planck.Moment]:
        lines = gibbs.axes(built.prior, _REACH * wider, round(count * wider))
        support = gibbs.grid(
            built.network, data, built.prior, spec.training.sigma, spec.network.layers, lines
        )
        return list(fokker_planck.flow(support, lines, times))

    for wider in (1, 1.4) if params == 3 else (1, 1.4, 2, 2.8):
        rough = moments(coarse, wider)
        if max(moment.on_faces for moment in rough) < _ON_FACES:
            return [moments(fine, wider), rough]
    raise fokker_planck.OffGrid("The flow leaves the widest grid. Lower training.time, or raise prior.kappa.")


def make(spec: Spec, inputs: Inputs) -> xr.Dataset:
    built, run = build(spec), load_result(inputs["run"])
    try:
        flows = np.array(_on_two_grids(built, run["s"].values.tolist()))
    except fokker_planck.OffGrid as refusal:
        return xr.Dataset(attrs={"refusal": str(refusal)})
    columns = {
        name: (("grid", "s"), flows[..., i]) for i, name in enumerate(fokker_planck.Moment._fields) if i
    }
    theta = torch.from_numpy(run["theta"][:_WITH_ENTROPY].to_numpy()).double()
    entropy = [
        [certificate.neighbour_entropy(cloud, built.prior, spec.network.horizon) for cloud in each]
        for each in theta
    ]
    return xr.Dataset(
        {**columns, "entropy": (("replicate", "s"), entropy)},
        {"s": run["s"].values, "replicate": run["replicate"].values[:_WITH_ENTROPY]},
    )
