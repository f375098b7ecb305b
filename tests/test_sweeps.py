"""The forward sweep and its adjoint, against autograd, closed forms and the field's definition in torch."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import Tensor

from mfnode.dynamics import network as network_module
from mfnode.dynamics.costs import SquaredError, Terminal
from mfnode.dynamics.measure import Data
from mfnode.dynamics.network import Network
from mfnode.dynamics.pointwise import Pointwise
from mfnode.dynamics.ridge import ACTIVATIONS, Ridge
from mfnode.kernels.choice import accelerated
from mfnode.kernels.cpu.layer import SLICE
from mfnode.problems.bounded.model import Waves
from mfnode.problems.interpolation.model import Tracking
from mfnode.problems.linear_quadratic.model import Linear

HORIZON = 1.3
ORDERS = {"euler": 1, "heun": 2, "rk4": 4}
TOLERANCE = {torch.float32: 2e-5, torch.float64: 1e-12}
A, B = ((0.0, 1.0), (-1.0, -0.5)), ((1.0, 0.0), (0.5, 1.0))


def normal(seed: int, *shapes: tuple[int, ...]) -> list[Tensor]:
    rng = np.random.default_rng(seed)
    return [torch.from_numpy(rng.standard_normal(shape)) for shape in shapes]


def assert_agree(got: Tensor, wanted: Tensor, tolerance: float) -> None:
    assert got.shape == wanted.shape
    assert (got.double() - wanted).abs().max() <= tolerance * max(1, wanted.abs().max())


def textbook_step(integrator: str, rate: Callable, t: float, y: Tensor, dt: float) -> Tensor:
    k1 = rate(t, y)
    if integrator == "euler":
        return y + dt * k1
    if integrator == "heun":
        return y + dt / 2 * (k1 + rate(t + dt, y + dt * k1))
    k2 = rate(t + dt / 2, y + dt / 2 * k1)
    k3 = rate(t + dt / 2, y + dt / 2 * k2)
    return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + rate(t + dt, y + dt * k3))


def textbook_cost(
    integrator: str, phi: Callable, f: Callable, g: Callable, theta: Tensor, data: Data
) -> Tensor:
    """J of one system, a sample and a particle at a time, with the running cost as one more state."""
    dt, total = HORIZON / len(theta), theta.new_zeros(())
    for xi, zeta, weight in zip(data.xi[0], data.zeta[0], data.weight, strict=True):
        y = torch.cat([xi, xi.new_zeros(1)])
        for k, cloud in enumerate(theta):

            def rate(t: float, y: Tensor, cloud: Tensor = cloud, zeta: Tensor = zeta) -> Tensor:
                each = [(y.new_tensor(t), y[:-1], a, zeta) for a in cloud]
                return torch.stack([torch.cat([phi(*at), f(*at)[None]]) for at in each]).mean(0)

            y = textbook_step(integrator, rate, k * dt, y, dt)
        total = total + weight * (y[-1] + g(y[:-1], zeta))
    return total


def swirl(t, x, a, zeta):
    return a[0] * torch.sin(a[1] * x.flip(0) + t) + a[2] * zeta


def effort(t, x, a, zeta):
    return (1 + t) * (a[0] * x[0] - zeta[1]) ** 2 + 0.1 * a.square().sum()


def quartic(x, zeta):
    return (x - zeta).pow(4).sum()


def squared(x, zeta):
    return (x - zeta).square().sum()


def free(t, x, a, zeta):
    return x.new_zeros(())


# Each field and cost, with d, p, and the same phi, f and g written for one sample and one particle.
PROBLEMS = {
    "custom": (Pointwise(swirl, effort), Terminal(quartic), 2, 3, swirl, effort, quartic),
    "linear": (
        *(Linear(A, B, 0.1), SquaredError(), 2, 2),
        lambda t, x, a, zeta: x.new_tensor(A) @ x + x.new_tensor(B) @ a,
        lambda t, x, a, zeta: 0.1 * a.square().sum(),
        squared,
    ),
    "ridge": (
        *(Ridge(2), SquaredError(), 2, 8),
        lambda t, x, a, zeta: a[:2] * torch.tanh(a[2:6].view(2, 2) @ x + a[6:]),
        *(free, squared),
    ),
    "ridge with inputs": (
        *(Ridge(2, 1, False, "sigmoid"), Terminal(quartic), 2, 8),
        lambda t, x, a, zeta: a[:2] * torch.sigmoid(a[2:6].view(2, 2) @ x + a[6:] * zeta[0]),
        *(free, quartic),
    ),
    "bounded": (
        *(Waves(0.7), SquaredError(), 1, 2),
        lambda t, x, a, zeta: a[0].tanh() * torch.cos(0.7 * x) + a[1].tanh() * torch.sin(0.7 * x),
        *(free, squared),
    ),
}


@pytest.mark.parametrize("integrator", ORDERS)
@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize("kernels", ["auto", "torch"])
def test_drift_is_the_scaled_gradient_of_the_cost(kernels, problem, integrator):
    field, cost, d, params, *functions = PROBLEMS[problem]
    field = accelerated(field, kernels)
    layers, particles = 3, 5
    theta, xi, zeta, weight = normal(0, (2, layers, particles, params), (2, 3, d), (2, 3, d), (3,))
    data, network = Data(xi, zeta, weight.softmax(0)), Network(field, cost, HORIZON, integrator)
    assert network.is_compiled(theta, data) == (kernels == "auto")
    last = theta[1].clone().requires_grad_()
    value = textbook_cost(integrator, *functions, last, data.part(slice(1, 2)))
    wanted = torch.autograd.grad(value, last)[0] * particles / (HORIZON / layers)
    assert_agree(network.cost(theta, data)[1], value.detach(), 1e-12)
    assert_agree(network.drift(theta, data)[1], wanted, 1e-10)
    assert_agree(network.solve(theta, data).drift[1], wanted, 1e-10)


def test_tracking_cost_and_its_gradient():
    x, zeta, weight = normal(1, (2, 7, 5, 3), (2, 5, 3, 8), (5,))
    readout = ((1.0, 0.5, 0.0), (0.0, -1.0, 2.0))
    zeta[..., -2:] = zeta[..., -2:] > 0
    error = x.requires_grad_()[:, [2, 4, 6]].transpose(1, 2) @ x.new_tensor(readout).T - zeta[..., 4:6]
    wanted = (zeta[..., 6:] * error**2).sum((2, 3)) * HORIZON / 3
    cost = Tracking(readout, HORIZON)
    assert_agree(cost.value(x.detach(), zeta), wanted.detach(), 1e-12)
    assert_agree(
        cost.gradient(x.detach(), zeta, weight), torch.autograd.grad((wanted * weight).sum(), x)[0], 1e-12
    )


@pytest.mark.parametrize(("integrator", "order"), ORDERS.items())
def test_integrators_have_their_order(integrator, order):
    """x' = x^2 cos t from 1/2 is solved by 1 / (2 - sin t)."""
    network = Network(Pointwise(lambda t, x, a, zeta: a * x**2 * t.cos()), SquaredError(), 1.0, integrator)
    one = torch.ones(1, 1, 1, dtype=torch.float64)
    ends = [
        network.forward(one.expand(1, n, 1, 1), Data(one / 2, one, one[0, 0]))[0][0, -1] for n in (32, 64)
    ]
    coarse, fine = (abs(end.item() - 1 / (2 - np.sin(1))) for end in ends)
    assert np.log2(coarse / fine) == pytest.approx(order, abs=0.1)


def assert_fused_is_the_definition(field, dtype, integrator, systems, layers, samples, particles, seed):
    d, params = field.dim, len(field.labels)
    target = (systems, samples, layers, field.inputs + 2) if field.inputs else (systems, samples, 1 + d // 2)
    clouds = (systems, layers, particles)
    theta, xi, zeta, weight, mass = normal(
        seed, (*clouds, params), (systems, samples, d), target, (samples,), clouds
    )
    theta, mass, data = theta / d**0.5, mass.softmax(-1), Data(xi, zeta, weight.softmax(0))
    cost = Tracking(((1.0,) * d,), HORIZON) if field.inputs else SquaredError()
    fused = Network(accelerated(field), cost, HORIZON, integrator)
    defined = replace(fused, field=field)
    rounded, tolerance = (theta.to(dtype), data.to(dtype)), TOLERANCE[dtype]
    assert fused.is_compiled(*rounded)
    assert_agree(fused.drift(*rounded), defined.drift(theta, data), tolerance)
    assert_agree(fused.cost(*rounded, mass.to(dtype)), defined.cost(theta, data, mass), tolerance)
    for got, wanted in zip(
        fused.solve(*rounded, mass.to(dtype))[:3], defined.solve(theta, data, mass), strict=False
    ):
        assert_agree(got, wanted, tolerance)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("activation", ACTIVATIONS)
@settings(max_examples=6, deadline=None, derandomize=True, database=None)
@given(
    form=st.tuples(st.sampled_from([1, 2, 3, 5, 17]), st.integers(0, 3), st.booleans()),
    integrator=st.sampled_from(list(ORDERS)),
    shape=st.tuples(st.integers(1, 3), st.integers(1, 3), st.integers(1, 300), st.integers(1, 13))
    | st.tuples(st.integers(1, 3), st.integers(1, 3), st.integers(1, 24), st.integers(30, 99)),
    seed=st.integers(0, 99),
)
def test_fused_kernels_equal_the_definition(dtype, activation, form, integrator, shape, seed):
    assert_fused_is_the_definition(Ridge(*form, activation), dtype, integrator, *shape, seed)


@pytest.mark.parametrize(("dtype", "inputs"), [(torch.float32, 0), (torch.float64, 2)])
def test_an_own_activation_is_fused_too(dtype, inputs):
    field = Ridge(3, inputs, activation=torch.nn.functional.gelu)
    for integrator in ORDERS:
        assert_fused_is_the_definition(field, dtype, integrator, 2, 3, 131, 7, 0)
    assert_fused_is_the_definition(field, dtype, "heun", 2, 3, 7, 131, 0)


@pytest.mark.parametrize(
    ("inputs", "layers", "samples", "particles"),
    [
        (0, 2, 17 * SLICE + 5, 3),
        (2, 2, 17 * SLICE + 5, 3),
        (0, 5, 131, 2001),
        (1, 2, 19, 70_001),
    ],
    ids=["more slices than parts", "with inputs", "layers that are not kept", "a layer larger than the room"],
)
@pytest.mark.parametrize("integrator", ["euler", "heun"])
def test_fused_kernels_at_sizes_that_change_their_plan(integrator, inputs, layers, samples, particles):
    shape = 1, layers, samples, particles
    assert_fused_is_the_definition(Ridge(2, inputs), torch.float64, integrator, *shape, 0)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_fused_activations_and_slopes_over_the_whole_line(dtype, activation):
    x = torch.cat([torch.linspace(-20, 20, 4001), torch.tensor([-1e30, -100, -1e-20, 100, 1e30])]).to(dtype)
    exact = ACTIVATIONS[activation](point := x.double().clone().requires_grad_())
    x, one = x.view(1, -1, 1), x.new_ones(1, 1, 2)
    (value, _), pullback = accelerated(Ridge(1, 0, False, activation)).linearise(
        one[0, 0, 0], x, one, None, x
    )
    close = {"rtol": 0, "atol": 16 * torch.finfo(dtype).eps}
    scale = exact.detach().abs().clamp(min=1)
    torch.testing.assert_close(value.flatten() / scale, exact.detach() / scale, **close)
    slope = pullback(torch.ones_like(x), x.flatten())[0]
    torch.testing.assert_close(slope.flatten().double(), torch.autograd.grad(exact.sum(), point)[0], **close)


@pytest.mark.parametrize("particles", [5, 50])
def test_a_diverged_system_leaves_the_others_alone(particles):
    theta, xi, zeta = normal(2, (2, 3, particles, 8), (2, 7, 2), (2, 7, 2))
    network, data = Network(accelerated(Ridge(2)), SquaredError()), Data(xi, zeta, xi.new_full((7,), 1 / 7))
    sound = network.drift(theta, data)
    theta[0, 0, 0, 3] = torch.nan
    drift = network.drift(theta, data)
    assert drift[0].isnan().any() and torch.equal(drift[1], sound[1])


@pytest.mark.parametrize("room", [20, 200])
def test_slicing_changes_no_result(monkeypatch, room):
    theta, xi, zeta, weight = normal(3, (3, 2, 4, 3), (3, 9, 2), (3, 9, 2), (9,))
    network = Network(Pointwise(swirl, effort), Terminal(quartic))
    data = Data(xi, zeta, weight.softmax(0))
    drift, cost = network.solve(theta, data).drift, network.cost(theta, data)
    monkeypatch.setitem(network_module._AT_ONCE, "cpu", (room, 2**25))
    assert_agree(network.drift(theta, data), drift, 1e-12)
    assert_agree(network.cost(theta, data), cost, 1e-12)


@pytest.mark.parametrize("problem", PROBLEMS)
def test_hamiltonian_is_its_definition_up_to_a_constant(problem):
    field, _, d, params, phi, f, _ = PROBLEMS[problem]
    t, points, x, zeta, p, w = normal(4, (), (1, 5, params), (1, 3, d), (1, 3, d), (1, 3, d), (3,))
    samples = list(zip(x[0], zeta[0], p[0], w, strict=True))
    wanted = [sum(p @ phi(t, x, a, z) + w * f(t, x, a, z) for x, z, p, w in samples) for a in points[0]]
    assert_agree(
        accelerated(field).hamiltonian(t, x, points, zeta, p, w)[0].diff(), torch.stack(wanted).diff(), 1e-12
    )
