"""A field on the GPU kernels, as a backend."""

import logging

import torch
from torch import Tensor

from mfnode.dynamics.backend import Backend
from mfnode.dynamics.fields import Field, Means, Pullback
from mfnode.dynamics.integrators import Stages
from mfnode.kernels.choice import Signature
from mfnode.kernels.gpu import flat, reason_for, tiles, trial
from mfnode.kernels.gpu.sweeps import Sweeps
from mfnode.kernels.gpu.units import units_of

log = logging.getLogger("mfnode")

_LONGEST_LAYER = 4000  # nodes in all of a layer's stages. More take minutes to compile


class Fused(Backend):
    """Each binary is compared with torch before its first use. Meta tensors hold no values to compare."""

    name = "triton"
    is_batch_invariant = True

    def __init__(self, field: Field, signature: Signature) -> None:
        self.field, self.signature = field, signature
        self.units, self.dtype = units_of(field, signature), str(signature.dtype).removeprefix("torch.")
        self.one_layer = Sweeps(self.units, self.dtype, stages=())
        self._loops: dict[tuple[Stages, int], Sweeps | None] = {}
        if signature.device.type != "meta":
            trial.try_layer(self.one_layer, field, signature)

    def linearise(
        self, t: Tensor, x: Tensor, cloud: Tensor, weight: Tensor | None, zeta: Tensor
    ) -> tuple[Means, Pullback]:
        return self.one_layer.linearise(t, x, cloud, weight, zeta)

    def odd_numbers(self, keys: Tensor, ticks: range, components: int, dtype: torch.dtype) -> Tensor:
        return flat.odd_numbers(keys, ticks, components, dtype)

    def loop(self, stages: Stages, particles: int) -> Sweeps | None:
        if (key := (stages, tiles.lanes_for(particles))) not in self._loops:
            self._loops[key] = self._tried(Sweeps(self.units, self.dtype, *key))
        return self._loops[key]

    def _tried(self, sweeps: Sweeps) -> Sweeps | None:
        if len(self.units.formula.nodes) * len(sweeps.stages) > _LONGEST_LAYER:
            return None
        try:
            if self.signature.device.type != "meta":
                trial.try_sweeps(sweeps, self.field, self.signature)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            log.warning(
                "Launching the GPU kernels a layer at a time, which is slower: %s.", reason_for(error)
            )
            return None
        return sweeps
