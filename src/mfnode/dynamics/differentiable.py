"""The forward sweep (5) as a function that autograd can go through."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from mfnode.dynamics.fields import Field
from mfnode.dynamics.measure import Data
from mfnode.dynamics.network import Network
from mfnode.dynamics.snapshot import Snapshot
from mfnode.errors import UserError
from mfnode.torch_state import standard_torch_state

_AT_ONCE = 2**22  # numbers in one evaluation of a plain field


class _Taped(Field):
    """A field whose mean stays on autograd's tape."""

    def __init__(self, field: Field) -> None:
        self.field = field

    def linearise(self, t: Tensor, x: Tensor, cloud: Tensor, weight: Tensor | None, zeta: Tensor) -> Any:
        return self.field.mean(t, x, cloud, weight, zeta), None


def _data(xi: Tensor, zeta: Tensor) -> Data:
    return Data(xi[None], zeta[None], xi.new_zeros(len(xi)))


def _plain(network: Network, theta: Tensor, xi: Tensor, zeta: Tensor, weight: Tensor | None = None) -> Tensor:
    """By the definitions, which have derivatives of every order in every argument."""
    taped = replace(network, field=_Taped(network.field))
    samples = max(1, _AT_ONCE // network.field.footprint(xi, theta.shape[1]))
    mass = None if weight is None else weight[None]
    parts = zip(xi.split(samples), zeta.split(samples), strict=True)
    return torch.cat([taped.forward(theta[None], _data(*part), mass)[0][0] for part in parts], 1)


class _Sweep(torch.autograd.Function):
    """The kernels give the value and the first derivatives in theta and xi. The definitions give all others."""

    @staticmethod
    def forward(network: Network, theta: Tensor, xi: Tensor, zeta: Tensor, snapshot: Snapshot) -> Tensor:
        nodes, _ = network.forward(theta.detach()[None], _data(xi.detach(), zeta.detach()))
        return nodes[0].detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Tensor) -> None:
        ctx.network, *tensors, ctx.snapshot = inputs
        ctx.save_for_backward(*tensors)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        theta, xi, zeta = ctx.saved_tensors
        with standard_torch_state(keep_grad_mode=True):
            if torch.is_grad_enabled() or ctx.needs_input_grad[3] or not _holds_numbers(cotangent):
                if ctx.snapshot.refresh() is not ctx.snapshot:
                    raise UserError(
                        "a value that phi reads has changed since the forward pass, which this derivative must "
                        "repeat. Change it after the backward pass."
                    )
                pullback = torch.func.vjp(lambda *tensors: _plain(ctx.network, *tensors), theta, xi, zeta)[1]
                return None, *pullback(cotangent), None
            data = _data(xi.detach(), zeta.detach())
            to_xi, to_theta = ctx.network.pullback(theta.detach()[None], data, cotangent.detach()[None])
            return None, to_theta[0].contiguous(), to_xi[0].contiguous(), None, None


def _holds_numbers(tensor: Tensor) -> bool:
    """Not so inside the transforms of `torch.func`, whose tensors the kernels cannot read."""
    try:
        tensor.data_ptr()
    except RuntimeError:
        return False
    return True


def _has_tangent(tensor: Tensor) -> bool:
    return torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None


def trajectory(
    network: Network, theta: Tensor, xi: Tensor, zeta: Tensor, weight: Tensor | None, snapshot: Snapshot
) -> Tensor:
    """X at the nodes, [n + 1, N1, d], for one system: theta [n, N2, p], xi [N1, d] and weights [n, N2] or None.

    `snapshot` is that of the user's functions in `network`. The caller has entered `standard_torch_state`.
    """
    if not len(xi):
        return xi.expand(len(theta) + 1, -1, -1)
    is_ordinary = all(_holds_numbers(tensor) and not _has_tangent(tensor) for tensor in (theta, xi, zeta))
    # The kernels have no gradient in a tensor that phi captures.
    is_ordinary = is_ordinary and not (torch.is_grad_enabled() and snapshot.captures_gradients())
    suits_kernels = is_ordinary and weight is None and theta.dtype in (torch.float32, torch.float64)
    if suits_kernels and network.backend(theta[None], _data(xi, zeta)):
        return _Sweep.apply(network, theta, xi, zeta, snapshot)
    return _plain(network, theta, xi, zeta, weight)
