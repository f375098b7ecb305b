"""Remark 22: Picard's iteration on flows of measures, with the noise held fixed."""

import torch
from torch import Tensor

from mfnode.dynamics.langevin import Langevin
from mfnode.dynamics.schemes import State
from mfnode.theory.hamiltonian import Hamiltonian


def errors(langevin: Langevin, start: Tensor, iterates: int) -> Tensor:
    """[B, iterates + 1]: the largest squared coupled distance over s from each iterate to the particle system.

    Iterate 0 stays at the start. Iterate k moves in the field of iterate k - 1, so all can step together.
    """
    network = langevin.network
    flows = [State(start)] * (iterates + 1)
    worst = start.new_zeros(len(start), iterates + 1)
    for solution, noise, data in zip(
        langevin.steps(State(start)), langevin.noise(0), langevin.samples(0), strict=False
    ):
        for k in range(iterates, 0, -1):
            theta = flows[k].theta
            drift = Hamiltonian(network, flows[k - 1].theta, data).gradient(theta)
            flows[k] = langevin.scheme.step(flows[k], langevin.force(theta, drift), *noise)
        apart = [(flow.theta - solution.theta).square().sum(-1).mean((1, 2)) for flow in flows]
        worst = torch.maximum(worst, network.horizon * torch.stack(apart, 1))
    return worst
