"""Both sides of Theorem 3 at sigma = 0, over single steps spread through a run: dJ/ds = -sum_k dt mean_i |drift|^2."""

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from mfnode.pipeline.references import Inputs
from mfnode.spec import Spec
from mfnode.training.trainer import Trainer

_TIMES = 8


def make(spec: Spec, inputs: Inputs) -> xr.Dataset:
    trainer = Trainer(spec.changed({"compute.dtype": "float64"}))
    network, data = trainer.built.network, trainer.langevin.data

    def square(drift: Tensor) -> Tensor:
        return network.horizon * drift.square().sum(-1).mean((1, 2))

    times, columns = [], []
    for step in np.unique(np.arange(_TIMES) * trainer.steps // _TIMES).tolist():
        trainer.step(step - trainer.taken)
        s, cost, drift = trainer.s, trainer.costs(), network.drift(trainer.state.theta, data)
        trainer.step()
        descent = (cost - trainer.costs()) / (trainer.s - s)
        change = network.drift(trainer.state.theta, data) - drift
        # The two sides differ by the drift's product with its mean change over the step, which is about half this.
        turn = (square(drift) * square(change)).sqrt()
        times.append(s)
        columns.append(torch.stack([cost, descent, square(drift), turn]))
    values = torch.stack(columns, -1).cpu().numpy()
    names = ("cost", "descent", "dissipation", "turn")
    return xr.Dataset(
        {name: (("replicate", "s"), value) for name, value in zip(names, values, strict=True)}, {"s": times}
    )
