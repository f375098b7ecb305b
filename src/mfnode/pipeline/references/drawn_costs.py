"""J of N independent draws from a control, less J of the control: Lemma 27. N is at most `network.particles`."""

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from mfnode.dynamics.randomness import Purpose
from mfnode.pipeline.references import Inputs
from mfnode.spec import Spec
from mfnode.store.datasets import load_result
from mfnode.training.build import Built, build
from mfnode.training.sample import in_memory

_LEVELS = 6
_AT_ONCE = 2**21  # numbers in the clouds that are drawn together


def _control(built: Built, optimum: xr.Dataset) -> tuple[Tensor, Tensor, str]:
    """Points [1, n, G, p], their weights, and what they are."""
    if "refusal" not in optimum.attrs:
        points, weight = (torch.from_numpy(optimum[name].to_numpy()[0]) for name in ("theta", "weight"))
        return points, weight, f"the optimum: {optimum.attrs['method']}"
    points = built.prior.draws(0, Purpose.PROBE, [0], 4096)[:, None].repeat(
        1, built.spec.network.layers, 1, 1
    )
    return (
        points,
        torch.full_like(points[..., 0], 1 / 4096),
        "4,096 draws of the prior, as no optimum was found",
    )


def make(spec: Spec, inputs: Inputs) -> xr.Dataset:
    built = build(spec)
    data = in_memory(built, range(1))
    points, weight, control = _control(built, load_result(inputs["optimum"]))
    exact, cumulative = float(built.network.cost(points, data, weight)), weight[0].cumsum(-1)
    layers, counts = (
        len(cumulative),
        [spec.network.particles >> halved for halved in reversed(range(_LEVELS))],
    )

    def costs(count: int) -> Tensor:
        rng, found = np.random.default_rng([spec.seed, count]), []
        widest = max(layers * count * points.shape[3], data.xi.numel() + data.zeta.numel())
        for replicates in torch.arange(spec.replicates).split(max(1, _AT_ONCE // widest)):
            uniform = torch.from_numpy(rng.random((len(replicates), layers, count)))
            picks = torch.searchsorted(cumulative, uniform.transpose(0, 1).flatten(1).contiguous())
            drawn = points[0, torch.arange(layers)[:, None], picks.clamp(max=weight.shape[2] - 1)]
            clouds = drawn.unflatten(1, (len(replicates), count)).transpose(0, 1)
            found.append(built.network.cost(clouds, data.repeated(len(replicates))))
        return torch.cat(found)

    errors = torch.stack([costs(count) for count in counts], 1) - exact
    return xr.Dataset(
        {"error": (("replicate", "particles"), errors.numpy())},
        {"particles": counts},
        {"control": control, "cost": exact},
    )
