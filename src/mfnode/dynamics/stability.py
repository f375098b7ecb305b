"""Whether the layers of a network are a stable discretisation of (5).

One layer multiplies a perturbation along an eigenvector of the Jacobian of Phi by R(dt lambda), where R is the
integrator's stability function. The ODE multiplies it by exp(dt lambda). A network is unstable if its layers amplify
perturbations that the ODE does not.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mfnode.dynamics.integrators import Stages, layer
from mfnode.dynamics.measure import Data
from mfnode.dynamics.network import Network

_MAX_SAMPLES, _MAX_LAYERS, _MAX_EIGENVALUES = 5, 8, 6
_MAX_FOOTPRINT = 2**18  # numbers that the field holds for one sample. It limits the particles that are used
_MIN_PARTICLES = 64  # fewer would overestimate the Jacobian of their mean
_SUBSPACE_ITERATIONS = 4
STABLE_AMPLIFICATION = 2.0  # over the whole depth


@dataclass(frozen=True)
class Spectrum:
    """The largest eigenvalues of the Jacobian of Phi along some trajectories: [layers, samples, eigenvalues]."""

    eigenvalues: Tensor
    stages: Stages
    horizon: float

    def compute_amplification(self, layer_count: int) -> float:
        """Return the factor by which `layer_count` layers amplify more than the ODE does, for the median sample."""
        z = self.eigenvalues * (self.horizon / layer_count)
        growth = layer(self.stages, 1.0, torch.ones_like(z), lambda _, point: z * point)
        excess = (growth.abs().amax(-1).log() - z.real.amax(-1).clamp(min=0)).clamp(min=0)
        return float((excess.mean(0).median() * layer_count).exp())

    def find_stable_layer_count(self) -> int:
        """Return a power of two at which no layer overshoots, and the amplification is stable."""
        rate = float(self.eigenvalues.abs().amax((0, 2)).median())
        layer_count = 2 ** math.ceil(math.log2(max(1, rate * self.horizon)))
        while self.compute_amplification(layer_count) > STABLE_AMPLIFICATION and layer_count < 2**30:
            layer_count *= 2
        return layer_count


def estimate_spectrum(network: Network, theta: Tensor, data: Data) -> Spectrum:
    """Estimate the spectrum for the first system of `theta` [B, n, N2, p], on a few samples and layers."""
    theta, data = theta[:1], data.part(slice(1), slice(_MAX_SAMPLES)).to()
    layer_count, times = theta.shape[1], network.depths(theta)[:, 0]
    nodes, _ = network.forward(theta, data)
    particle_count = max(_MIN_PARTICLES, _MAX_FOOTPRINT // network.field.footprint(data.xi, 1))
    eigenvalues = []
    for k in np.linspace(0, layer_count - 1, min(layer_count, _MAX_LAYERS)).round().astype(int).tolist():
        point = times[k], nodes[0, k], theta[:, k, :particle_count], data.zeta_at(k, layer_count)[0]
        jacobians = _project_jacobians(network, *point)
        if jacobians.isfinite().all():  # the states of later layers may have overflowed
            eigenvalues.append(torch.linalg.eigvals(jacobians))
    stacked = torch.stack(eigenvalues) if eigenvalues else torch.zeros(1, 1, 1, dtype=torch.complex128)
    return Spectrum(stacked, network.stages, network.horizon)


def _project_jacobians(network: Network, t: Tensor, x: Tensor, cloud: Tensor, zeta: Tensor) -> Tensor:
    """Return the Jacobian at each of the states x [N1, d] on its dominant subspace of size k: [N1, k, k]."""
    sample_count, dim = x.shape
    rank = min(dim, _MAX_EIGENVALUES)
    states, targets = (tensor.repeat_interleave(rank, 0)[None] for tensor in (x, zeta))
    image = torch.from_numpy(np.random.default_rng(0).standard_normal((sample_count, rank, dim)))
    for _ in range(1 if rank == dim else _SUBSPACE_ITERATIONS):
        basis = torch.linalg.qr(image.mT).Q.mT
        _, pullback = network.field.by_autograd(t, states, cloud, None, targets)
        grad_x, _ = pullback(basis.flatten(0, 1)[None].to(x), x.new_zeros(sample_count * rank))
        image = grad_x.reshape(sample_count, rank, dim).to("cpu", torch.float64)
    return image @ basis.mT
