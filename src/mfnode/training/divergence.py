"""When a run's cost shows that it has diverged, and when its layers are too few.

Sound training lowers J^sigma. So J can rise only by the entropy and the momentum that the start had to spend, and
by the heat of the noise. A cost far above all of that was put there by a step that is too long.
"""

import logging

import numpy as np
import torch
from torch import Tensor

from mfnode.dynamics.measure import Data
from mfnode.dynamics.schemes import State
from mfnode.dynamics.stability import STABLE_AMPLIFICATION, estimate_spectrum
from mfnode.errors import Diverged
from mfnode.spec import Spec
from mfnode.training.build import Built

log = logging.getLogger("mfnode")
_MAX_INITIAL_AMPLIFICATION = 1000  # from which the states have nothing in common with those of the ODE
_GROWTH = 20  # times the cost at the start, or 1. It leaves room for minibatches and for a passing overshoot
_HEAT = 50  # times sigma^2 p T. A lone particle's mean is a quarter of that, and more near a stability limit


def headroom(built: Built, start: State) -> Tensor:
    """How far the noise and the prior could lift each system's cost above that of `start`: [systems]."""
    spec, theta = built.spec, start.theta.cpu()
    prior = built.prior.to(theta)
    potential = prior.value(theta) - prior.value(built.gaussian.mean.to(theta)[None])
    hottest = max(spec.training.sigma, spec.training.sigma_start or 0)
    energy = hottest**2 * (potential.abs().mean((1, 2)) + _HEAT * theta.shape[3])
    if "velocity" in start.kept:
        energy = energy + start.kept["velocity"].cpu().square().sum(3).mean((1, 2))
    return (spec.network.horizon * energy).to(torch.float64)


def require_sound_cost(spec: Spec, step: int, start: np.ndarray, cost: np.ndarray, room: np.ndarray) -> None:
    """Raise if any system's training cost after `step` steps has blown up from that at the `start`.

    `room` is each system's `headroom`. No system's fate depends on another's.
    """
    remedy = f"Try a smaller training.step, such as {spec.training.step / 4:g}"
    if not np.isfinite(cost).all():
        raise Diverged(f"the cost is not finite at step {step}. {remedy}, or more network.layers.")
    blown = np.flatnonzero(cost - start > _GROWTH * (np.abs(start) + 1) + room)
    if len(blown) and spec.training.drift_scale == 1:  # another drift does not descend J^sigma
        raise Diverged(
            f"training diverged by step {step}: the cost has risen from {start[blown[0]]:.4g} to "
            f"{cost[blown[0]]:.4g}, so the step is too long for the data's pull. {remedy}."
        )


def diagnose_depth(built: Built, theta: Tensor, data: Data) -> tuple[float, str]:
    """Return by how much the layers amplify more than the ODE does at `theta`, and advice if that is unstable."""
    network, spectrum = built.spec.network, estimate_spectrum(built.network, theta, data)
    amplification = spectrum.compute_amplification(network.layers)
    if amplification <= STABLE_AMPLIFICATION:
        return amplification, ""
    return amplification, (
        f"network.layers = {network.layers} is outside the stability region of the {network.integrator} "
        f"integrator: the layers amplify perturbations {amplification:.2g} times more than the ODE does, so the "
        f"states are not the ODE's. Raise network.layers to {spectrum.find_stable_layer_count()}, or lower "
        "network.horizon."
    )


def check_depth_stability(built: Built, theta: Tensor, data: Data, is_start: bool) -> None:
    """Warn if the layers are unstable at `theta`. Raise if they are far from stable before any training."""
    amplification, advice = diagnose_depth(built, theta, data)
    if is_start and amplification > _MAX_INITIAL_AMPLIFICATION:
        raise Diverged(advice)
    if advice:
        log.warning("At the %s of training, %s", "start" if is_start else "end", advice)
