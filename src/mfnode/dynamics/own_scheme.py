"""A user's scheme, kept apart from the tensors of training and from the other systems."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from mfnode.dynamics.batches import Batches
from mfnode.dynamics.schemes import Scheme, State


@dataclass(frozen=True)
class Guarded(Scheme):
    """Steps `own` on copies, which it may overwrite, and in `Batches`, since it may call any torch operation."""

    own: type[Scheme] = Scheme
    batches: Batches = field(default_factory=Batches)

    @property
    def looks_ahead(self) -> bool:  # type: ignore[override]
        return self.own.looks_ahead

    def step(self, state: State, force: Tensor, h: float, z: Tensor, z_next: Tensor) -> State:
        scheme, theta = self.own(self.sigma, self.friction), state.theta
        noises = [each.expand_as(theta) for each in (z, z_next)]
        stepped = []
        for systems, wanted in self.batches.cover(len(theta), theta.device):
            kept = {name: tensor[systems] for name, tensor in state.kept.items()}
            new = scheme.step(
                State(theta[systems], kept), force[systems], h, *(each[systems] for each in noises)
            )
            stepped.append(
                {name: tensor[wanted] for name, tensor in {"theta": new.theta, **new.kept}.items()}
            )
        joined = {name: torch.cat([each[name] for each in stepped]).mT.contiguous().mT for name in stepped[0]}
        return State(joined.pop("theta"), joined)
