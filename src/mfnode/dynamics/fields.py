"""A field is the integrand of (5) and of the running cost, averaged over a cloud of particles.

Within one layer x is [B, N1, d], a cloud is [B, N2, p], and its weight is [B, N2], or None for 1 / N2.
"""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from mfnode.dynamics.backend import Backend

# (p [B, N1, d], w [N1]) -> grad_x of H = p . Phi + w F, and grad_a of h at each particle: (10), (12)
Pullback = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
Means = tuple[Tensor, Tensor | None]
Matrix = tuple[tuple[float, ...], ...]


@cache
def constant(matrix: Matrix, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A problem's fixed matrix, copied to each device once."""
    return torch.tensor(matrix, dtype=dtype, device=device)


def components_outermost(tensor: Tensor) -> Tensor:
    """The same values, laid out so that taking one component reads a contiguous run."""
    return tensor if tensor.mT.is_contiguous() else tensor.mT.contiguous().mT


def average(values: Tensor, weight: Tensor | None) -> Tensor:
    """The mean of values [B, N2, k] over particles: [B, 1, k]."""
    return values.mean(1, keepdim=True) if weight is None else weight[:, None] @ values


def _gradients(means: Means, p: Tensor, w: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
    """Of p . Phi + w F. Given that one number and no cotangents, autograd saves a slow import."""
    with torch.enable_grad():
        terms = [
            (mean * factor).sum() for mean, factor in zip(means, (p, w), strict=True) if mean is not None
        ]
        total = sum(terms[1:], terms[0])
    if not total.requires_grad:
        return tuple(torch.zeros_like(tensor) for tensor in inputs)
    return torch.autograd.grad(total, inputs, materialize_grads=True)


class Field:
    """Define `mean` in torch. Autograd supplies the rest, unless there is a `backend`."""

    outer: int = 0  # if phi is linear in a particle's first few parameters and f = 0, how many

    def mean(self, t: Tensor, x: Tensor, cloud: Tensor, weight: Tensor | None, zeta: Tensor) -> Means:
        """Phi [B, N1, d] and F [B, N1] (None for f = 0): the means of phi and f over the cloud."""
        raise NotImplementedError

    def footprint(self, x: Tensor, particles: int) -> int:
        """How many numbers `mean` holds for each sample. Sweeps cut their slices by it."""
        return x.shape[-1] * particles

    def at(self, t: Tensor, x: Tensor, a: Tensor, zeta: Tensor) -> Tensor:
        """phi, followed by f if there is one, for one sample and one particle."""
        velocity, running = self.mean(t, x[None, None], a[None, None], None, zeta[None, None])
        return velocity[0, 0] if running is None else torch.cat([velocity[0, 0], running[0]])

    def backend(self, x: Tensor, cloud: Tensor, zeta: Tensor) -> Backend | None:
        """A faster way for arguments like these. `kernels.choice.accelerated` gives a field one."""
        return None

    def linearise(
        self, t: Tensor, x: Tensor, cloud: Tensor, weight: Tensor | None, zeta: Tensor
    ) -> tuple[Means, Pullback]:
        """`mean`, and its pullback."""
        backend = self.backend(x, cloud, zeta)
        return (backend.linearise if backend else self.by_autograd)(t, x, cloud, weight, zeta)

    def by_autograd(
        self, t: Tensor, x: Tensor, cloud: Tensor, weight: Tensor | None, zeta: Tensor
    ) -> tuple[Means, Pullback]:
        x, cloud = x.detach().requires_grad_(), cloud.detach().requires_grad_()
        with torch.enable_grad():
            velocity, running = self.mean(t, x, cloud, weight, zeta)

        def pullback(p: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
            to_x, to_cloud = _gradients((velocity, running), p, w, x, cloud)
            return to_x, to_cloud * cloud.shape[1] if weight is None else to_cloud / weight[..., None]

        return (velocity.detach(), None if running is None else running.detach()), pullback

    def hamiltonian(self, t: Tensor, x: Tensor, points: Tensor, zeta: Tensor, p: Tensor, w: Tensor) -> Tensor:
        """h of (10), summed over samples, at each of `points`, up to a constant: H's slope in their masses."""
        if self.outer:
            _, pullback = self.linearise(t, x, points, None, zeta)
            _, to_a = pullback(p, w)
            return (points[..., : self.outer] * to_a[..., : self.outer]).sum(-1)
        backend = self.backend(x, points, zeta)
        if backend and (h := backend.hamiltonian(t, x, points, zeta, p, w)) is not None:
            return h
        weight = torch.full_like(points[..., 0], 1 / points.shape[1]).requires_grad_()
        with torch.enable_grad():
            means = self.mean(t, x, points, weight, zeta)
        return _gradients(means, p, w, weight)[0]
