"""One training step (gradient, noise and update) in mfnode and in each peer.

A contender returns the drift at the starting particles, and a function that takes some steps and waits
for them. The peers are batched over replicates, hold samples innermost, and measure depth in layers.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from cases import KAPPA, SIGMA, STEP, Arrays, Case

from mfnode.dynamics.brownian import Brownian
from mfnode.dynamics.langevin import Langevin
from mfnode.dynamics.measure import Data
from mfnode.dynamics.network import Network
from mfnode.dynamics.prior import Gaussian
from mfnode.dynamics.randomness import Purpose, stream_keys
from mfnode.dynamics.schemes import EulerMaruyama, State
from mfnode.kernels.choice import accelerated

Contender = tuple[np.ndarray, Callable[[int], None]]
_MOST_STEPS = 10**6


def wait(device: str) -> None:
    if device == "cuda":
        torch.cuda.synchronize()


def mfnode(case: Case, arrays: Arrays, device: str, kernels: str = "auto") -> Contender:
    model, (theta, xi, zeta) = case.model(), (torch.from_numpy(a).to(device) for a in arrays)
    theta, params = theta.mT.contiguous().mT, theta.shape[-1]
    data = Data(xi, zeta, xi.new_full((case.samples,), 1 / case.samples)).to()
    network = Network(accelerated(model.field, kernels), model.cost, 1.0, case.integrator)
    prior = Gaussian(theta.new_full((params,), KAPPA), theta.new_zeros(params))
    keys = stream_keys(0, Purpose.BROWNIAN, range(case.replicates), case.particles).to(device)
    brownian = Brownian(keys, params, theta.dtype)
    langevin = Langevin(
        network, prior, data, EulerMaruyama(SIGMA), brownian, np.arange(_MOST_STEPS + 1), STEP
    )
    advance, left = langevin.stepper(State(theta), 0), _MOST_STEPS

    def run(steps: int) -> None:
        nonlocal advance, left
        if steps > left:
            advance, left = langevin.stepper(State(theta), 0), _MOST_STEPS
        left -= steps
        advance(steps)
        wait(device)

    return network.drift(theta, data).cpu().numpy(), run


def _velocity(xp: Any, case: Case, x: Any, cloud: Any, u: Any) -> Any:
    """dX per layer, in torch or jax.numpy, for x [B, d, N1], a cloud [B, p, N2] and inputs [B, du, N1]."""
    d, (systems, _, particles) = case.dim, cloud.shape
    scale = 1 / (particles * case.layers)
    if case.kind == "sine":
        return (cloud[:, :1] * scale) @ xp.sin(cloud[:, 1, :, None] * x)
    if case.kind == "neuron":
        return (cloud[:, :d] * scale) @ xp.tanh(cloud[:, d:-1].mT @ x + cloud[:, -1, :, None])
    a1, a2, a3, b = cloud[:, :d], cloud[:, d : d + d * d], cloud[:, d + d * d : -d], cloud[:, -d:]
    if xp is not torch and d + case.inputs <= 4:  # XLA fuses a short sum into the tanh
        inner = b[..., None] + sum(a2[:, m::d, :, None] * x[:, m, None, None] for m in range(d))
        inner += sum(a3[:, m :: case.inputs, :, None] * u[:, m, None, None] for m in range(case.inputs))
    else:
        blocks = [block.reshape(systems, d, block.shape[1] // d, particles) for block in (a2, a3, b)]
        z = xp.concatenate([x, u, xp.ones_like(x[:, :1])], axis=1)
        inner = xp.einsum("bjmi,bms->bjis", xp.concatenate(blocks, axis=2), z)
    return xp.einsum("bji,bjis->bjs", a1 * scale, xp.tanh(inner))


def _scaled_cost(case: Case, nodes: Any, zeta: Any) -> Any:
    """(N2 / dt) J, summed over replicates, from X after each layer."""
    if case.kind == "interpolation":
        total = (zeta[:, :, 3] * (nodes[:, :, 0] - zeta[:, :, 2]) ** 2).sum() / case.layers
    else:
        total = ((nodes[-1] - zeta) ** 2).sum()
    return total * (case.particles * case.layers / case.samples)


def _laid_out(case: Case, arrays: Arrays) -> list[np.ndarray]:
    """theta [n, B, p, N2], xi [B, d, N1], zeta with samples last, and the inputs [n, B, du, N1]."""
    theta, xi, zeta = arrays
    zeta = zeta.transpose(2, 0, 3, 1) if case.inputs else zeta.swapaxes(1, 2)
    u = zeta[:, :, :2] if case.inputs else np.zeros((case.layers, len(xi), 0, case.samples), xi.dtype)
    return [np.ascontiguousarray(a) for a in (theta.transpose(1, 0, 3, 2), xi.swapaxes(1, 2), zeta, u)]


def _updated(theta: Any, drift: Any, z: Any) -> Any:
    return theta * (1 - STEP * SIGMA**2 * KAPPA / 2) - STEP * drift + SIGMA * math.sqrt(STEP) * z


def torchdiffeq(case: Case, arrays: Arrays, device: str) -> Contender:
    from torchdiffeq import odeint
    from torchdiffeq._impl import fixed_grid, rk_common

    fixed_grid.rk4_alt_step_func = rk_common.rk4_step_func  # the classical rule, not the 3/8 rule
    theta, xi, zeta, u = (torch.from_numpy(a).to(device) for a in _laid_out(case, arrays))
    grid = torch.arange(case.layers + 1.0, dtype=xi.dtype, device=device)
    options = {"perturb": case.integrator == "rk4"}  # keeps the last stage inside its layer

    def drift(theta: torch.Tensor) -> torch.Tensor:
        clouds = theta.requires_grad_().unbind()

        def field(t: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
            k = int(t)
            return _velocity(torch, case, x, clouds[k], u[k])

        nodes = odeint(field, xi, grid, method=case.integrator, options=options)
        return torch.autograd.grad(_scaled_cost(case, nodes[1:], zeta), theta)[0]

    def run(steps: int) -> None:
        nonlocal theta
        for _ in range(steps):
            theta = _updated(theta.detach(), drift(theta), torch.randn_like(theta[0]))
        wait(device)

    return drift(theta).permute(1, 0, 3, 2).cpu().numpy(), run


def diffrax(case: Case, arrays: Arrays, device: str) -> Contender:
    """Scans a solver's `step` over the layers, which stores every layer and so recomputes nothing."""
    import diffrax as dfx
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_platforms", device)
    jax.config.update("jax_enable_x64", case.dtype == "float64")
    jax.config.update("jax_default_matmul_precision", "highest")

    class RK4(dfx.AbstractERK):
        tableau = dfx.ButcherTableau(
            c=np.array([0.5, 0.5, 1]),
            b_sol=np.array([1, 2, 2, 1]) / 6,
            b_error=np.zeros(4),
            a_lower=(np.array([0.5]), np.array([0, 0.5]), np.array([0, 0, 1.0])),
        )
        interpolation_cls = dfx.ThirdOrderHermitePolynomialInterpolation.from_k

    solver = RK4(scan_kind="bounded") if case.integrator == "rk4" else dfx.Euler()
    term = dfx.ODETerm(lambda t, x, args: _velocity(jnp, case, x, *args))
    theta, *data = (jnp.asarray(a) for a in _laid_out(case, arrays))

    @jax.grad
    def drift(theta: Any, xi: Any, zeta: Any, u: Any) -> Any:
        def layer(x: Any, args: Any) -> Any:
            x = solver.step(term, 0.0, 1.0, x, args, solver.init(term, 0.0, 1.0, x, args), False)[0]
            return x, x

        return _scaled_cost(case, jax.lax.scan(layer, xi, (theta, u))[1], zeta)

    @jax.jit
    def step(theta: Any, key: Any, *data: Any) -> Any:
        key, now = jax.random.split(key)
        slope = drift(theta, *data)
        return _updated(theta, slope, jax.random.normal(now, theta.shape[1:], theta.dtype)), key, slope

    theta, key, first = step(theta, jax.random.key(0), *data)

    def run(steps: int) -> None:
        nonlocal theta, key
        for _ in range(steps):
            theta, key, _ = step(theta, key, *data)
        theta.block_until_ready()

    return np.asarray(first).transpose(1, 0, 3, 2), run
