"""The part of J that depends on the states alone, given X at the nodes: [B, n + 1, N1, d]."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from mfnode.dynamics.constants import constants_on


class Cost:
    """Define `value` in torch. Autograd supplies the gradient, unless a subclass knows better."""

    # Kernels can take a cost that is one of these two.
    is_terminal: ClassVar[bool] = False  # it reads the last node alone
    is_by_cells: ClassVar[bool] = False  # it is the mean over a path's cells of a function at each one's end

    def value(self, x: Tensor, zeta: Tensor) -> Tensor:
        """Each sample's cost: [B, N1]."""
        raise NotImplementedError

    def at(self, x: Tensor, zeta: Tensor) -> Tensor:
        """g of one sample for a cost that `is_terminal`, or of one sample and cell for one that `is_by_cells`."""
        return self.value(x[None, None, None], zeta[None, None])[0, 0]

    def read_out(self, x: Tensor, zeta: Tensor) -> Tensor:
        """What the network predicts for each sample, in the units of zeta."""
        return x[:, -1, :, -zeta.shape[-1] :]

    def gradient(self, x: Tensor, zeta: Tensor, weight: Tensor) -> Tensor:
        """The gradient in x of the weighted sum over samples. At the last node it is P_T of (11)."""
        x = x.detach().requires_grad_()
        with torch.enable_grad():
            total = (self.value(x, zeta) * weight).sum()
        return torch.autograd.grad(total, x)[0] if total.requires_grad else torch.zeros_like(x)


@dataclass(frozen=True)
class Terminal(Cost):
    """g(X_T, zeta), from a function of one sample."""

    g: Callable[[Tensor, Tensor], Tensor]

    is_terminal = True

    def value(self, x: Tensor, zeta: Tensor) -> Tensor:
        with constants_on(x.device):
            # torch's batching rules for losses such as mse_loss are wrong under a nested vmap.
            return torch.vmap(self.g)(x[:, -1].flatten(0, 1), zeta.flatten(0, 1)).unflatten(0, zeta.shape[:2])

    def at(self, x: Tensor, zeta: Tensor) -> Tensor:
        return self.g(x, zeta)


class SquaredError(Cost):
    """g = |X_T - zeta|^2, over as many of the state's last components as zeta has."""

    is_terminal = True

    def value(self, x: Tensor, zeta: Tensor) -> Tensor:
        return (x[:, -1, :, -zeta.shape[-1] :] - zeta).square().sum(-1)

    def gradient(self, x: Tensor, zeta: Tensor, weight: Tensor) -> Tensor:
        gradient, targets = torch.zeros_like(x), zeta.shape[-1]
        error = x[:, -1, :, -targets:] - zeta
        torch.mul(error, (weight + weight)[:, None], out=gradient[:, -1, :, -targets:])
        return gradient
