"""h_t(a, nu, M) of (12) as a function of a, with the control nu held fixed."""

import torch
from torch import Tensor

from mfnode.dynamics.measure import Data
from mfnode.dynamics.network import Network

_AT_ONCE = 2**24  # numbers in one evaluation of the field


class Hamiltonian:
    def __init__(self, network: Network, theta: Tensor, data: Data, weight: Tensor | None = None) -> None:
        self.field, self.stages = network.field, network.solve(theta, data, weight).stages
        self.pairs = data.xi.shape[0] * data.xi.shape[1]

    def value(self, points: Tensor) -> Tensor:
        """h at points [B, n, G, p], up to a constant in each layer."""
        total = torch.zeros_like(points[..., 0])
        size = max(1, _AT_ONCE // (self.pairs * self.stages[0].x.shape[2]))
        for k, t, x, zeta, p, w in self.stages:
            parts = points[:, k].split(size, 1)
            total[:, k] += torch.cat([self.field.hamiltonian(t, x, part, zeta, p, w) for part in parts], 1)
        return total

    def gradient(self, points: Tensor) -> Tensor:
        """grad_a h at points [B, n, G, p]."""
        total = torch.zeros_like(points)
        for k, t, x, zeta, p, w in self.stages:
            total[:, k] += self.field.linearise(t, x, points[:, k], None, zeta)[1](p, w)[1]
        return total
