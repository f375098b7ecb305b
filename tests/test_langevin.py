"""Randomness, the schemes' stationary laws, threads and divergence."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from torch import Tensor

from mfnode.dynamics import brownian
from mfnode.dynamics.descent import Descender
from mfnode.dynamics.langevin import GROWTH_LIMIT, Langevin
from mfnode.dynamics.randomness import BLOCK, Purpose, draw, normals, odd, scramble, stream_keys
from mfnode.dynamics.schemes import State
from mfnode.errors import Diverged
from mfnode.spec import Spec, load_spec
from mfnode.training.build import build
from mfnode.training.sample import in_memory
from mfnode.training.train import train

seeded = settings(max_examples=25, deadline=None, derandomize=True, database=None)
SMALL = Spec.parse(
    {
        "replicates": 2,
        "data": {"samples": 20, "holdout": 0},
        "network": {"layers": 2, "particles": 6},
        "training": {"time": 0.4, "step": 0.05},
        "compute": {"device": "cpu", "dtype": "float64"},
    }
)
LINEAR = SMALL.changed(
    {"replicates": 1, "problem": {"kind": "linear_quadratic"}, "data.samples": "population", "prior.kappa": 2}
)


def started(spec: Spec) -> tuple[Langevin, State]:
    built, replicates = build(spec), range(spec.replicates)
    data = in_memory(built, replicates).to(built.dtype)
    return built.langevin(replicates, data), State(built.initial(replicates, data.xi))


def trained(spec: Spec) -> Tensor:
    langevin, state = started(spec)
    return langevin.stepper(state, 0)(len(langevin.edges) - 1).theta


def test_the_generator_is_splitmix64():
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert [z % 2**64 for z in scramble(torch.tensor(1234567), torch.arange(3)).tolist()] == published


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_normals_are_the_quantiles_of_their_counters(dtype):
    keys = stream_keys(1, Purpose.BROWNIAN, range(3), 5001)
    uniform = (odd(keys[None, :, None], torch.arange(10, 18).view(4, 1, 2, 1)).double() * 2.0**-24 + 1) / 2
    wanted = torch.from_numpy(stats.norm.ppf(uniform))
    torch.testing.assert_close(normals(keys, range(5, 9), 2, dtype).double(), wanted, rtol=1e-6, atol=1e-9)


def test_normals_are_standard_and_uncorrelated_along_every_address():
    keys = [stream_keys(seed, p, range(8), 128) for seed in (0, 1) for p in (Purpose.START, Purpose.BROWNIAN)]
    z = torch.stack([normals(key, range(16), 4, torch.float64) for key in keys]).unflatten(0, (2, 2)).numpy()
    assert stats.kstest(z.ravel(), "norm").pvalue > 1e-3
    for axis in range(z.ndim):
        along = np.moveaxis(z, axis, 0)
        for values in (along, (along**2 - 1) / 2**0.5):
            products = values[1:] * values[:-1]
            assert abs(products.mean()) < 4 / products.size**0.5


@seeded
@given(st.integers(0, 2**63 - 1), st.integers(0, 2), st.integers(1, 40), st.integers(0, 5))
def test_a_normal_depends_only_on_its_address(seed, replicate, particles, tick):
    whole = normals(stream_keys(seed, Purpose.BROWNIAN, range(3), 40), range(6), 3, torch.float32)
    keys = stream_keys(seed, Purpose.BROWNIAN, [replicate], particles)
    assert torch.equal(
        normals(keys, range(tick, 6), 3, torch.float32)[:, 0], whole[tick:, replicate, :, :particles]
    )


@seeded
@given(st.integers(1, 3 * BLOCK))
def test_fewer_samples_are_a_prefix_however_the_sampler_draws(count):
    def sampler(rng, size):
        return rng.random((2, size)).T, torch.randn(size, 1)

    few, many = (draw(sampler, 0, Purpose.TRAIN, 1, size) for size in (count, 3 * BLOCK + 1))
    assert all(
        np.array_equal(a, b[:count]) and len(np.unique(b)) > 2 * BLOCK for a, b in zip(few, many, strict=True)
    )


@seeded
@given(st.sets(st.integers(0, 40), min_size=2), st.sampled_from([1, 100, 2**18]))
def test_any_steps_see_one_brownian_path(edges, at_once):
    keys, edges = stream_keys(0, Purpose.BROWNIAN, range(2), 5), np.array(sorted(edges))
    ticks = normals(keys, range(40), 3, torch.float64).mT
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(brownian._AT_ONCE, "cpu", at_once)
        increments = list(brownian.Brownian(keys, 3, torch.float64).increments(edges))
    for z, first, last in zip(increments, edges[:-1], edges[1:], strict=True):
        torch.testing.assert_close(z[:, 0] * (last - first) ** 0.5, ticks[first:last].sum(0))


def test_runs_with_one_noise_step_share_their_noise_whatever_the_step_and_layers():
    def moved(changes):
        langevin, _ = started(SMALL.changed({"training.noise_step": 0.025, **changes}))
        return sum(h**0.5 * z for h, z, _ in langevin.noise(0))

    for changes in ({"training.step": 0.2}, {"network.layers": 5}, {"training.step_decay": 2}):
        torch.testing.assert_close(moved(changes), moved({}))
    apart = moved({"training.noise": "per_layer"})
    assert not torch.allclose(apart[:, 0], apart[:, 1])


def test_blocks_partition_a_larger_system():
    (blocks, start), (whole, whole_start) = (
        started(SMALL.changed(change)) for change in ({"network.blocks": 3}, {"network.particles": 18})
    )

    def joined(tensor):
        return torch.cat(tensor.unflatten(0, (2, 3)).unbind(1), 2)

    assert torch.equal(joined(start.theta), whole_start.theta)
    assert torch.equal(joined(next(blocks.noise(3))[1]), next(whole.noise(3))[1])
    assert torch.equal(trained(SMALL.changed({"network.blocks": 3}))[::3], trained(SMALL))


def test_minibatches_follow_the_weights():
    langevin, _ = started(
        SMALL.changed({"problem.dim": 1, "data.samples": "population", "training.minibatch": 20000})
    )
    picked, weight = next(langevin.samples(1)).xi[0], langevin.data.weight
    shares = (picked == langevin.data.xi[0].T).double().mean(0)
    assert ((shares - weight).abs() < 4 * (weight / len(picked)).sqrt()).all()
    assert not torch.equal(picked, next(langevin.samples(2)).xi[0])


def test_a_minibatch_is_the_same_however_far_ahead_it_was_picked():
    langevin, _ = started(SMALL.changed({"training.minibatch": 3}))
    in_turn = [data.xi for data in langevin.samples(0)]
    assert len(in_turn) > 3
    for step, picked in enumerate(in_turn):
        assert torch.equal(picked, next(langevin.samples(step)).xi)


def spread_over_exact(scheme: str, sigma: float, h_omega: float) -> tuple[float, float]:
    """The linear-quadratic cloud's variance over sigma^2 / (2 omega), and its relative standard error."""
    omega, particles = 2 * 0.1 + sigma**2 * 2 / 2, 50_000
    step, steps = h_omega / omega, round(5 / h_omega)
    training = {"scheme": scheme, "sigma": sigma, "step": step, "time": steps * step}
    # A short horizon keeps the cloud's mean stable at these steps.
    network = {"layers": 1, "particles": particles, "horizon": 0.1}
    theta = trained(LINEAR.changed({"training": training, "network": network}))
    return float(theta.var(2).mean()) / (sigma**2 / (2 * omega)), particles**-0.5


@pytest.mark.parametrize(("sigma", "h_omega"), [(0.4, 0.1), (0.8, 0.05), (0.8, 0.5), (2.0, 0.2)])
def test_euler_maruyama_has_its_stationary_variance(sigma, h_omega):
    ratio, error = spread_over_exact("euler_maruyama", sigma, h_omega)
    assert ratio == pytest.approx(2 / (2 - h_omega), rel=4 * error)


def test_leimkuhler_matthews_removes_the_bias():
    assert spread_over_exact("euler_maruyama", 0.8, 0.3)[0] == pytest.approx(1.18, abs=0.02)
    assert spread_over_exact("leimkuhler_matthews", 0.8, 0.3)[0] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(("scheme", "step"), [("underdamped", 0.25), ("leimkuhler_matthews", 0.2)])
def test_particles_reach_the_linear_quadratic_law(scheme, step):
    """The optimum for eight Euler layers, solved by hand, has this mean in its first layer."""
    mean, variance, particles = torch.tensor([-2.27600174, 0.54737447]), 0.380952381, 8000
    training = {"scheme": scheme, "sigma": 0.8, "step": step, "time": 16, "friction": 1.5}
    theta = trained(LINEAR.changed({"training": training, "network": {"layers": 8, "particles": particles}}))[
        0, 0
    ]
    assert (theta.mean(0) - mean).abs().max() < 4 * (variance / particles) ** 0.5
    assert float(theta.var(0).mean()) == pytest.approx(variance, rel=4 * particles**-0.5)


@pytest.mark.parametrize("scheme", ["euler_maruyama", "leimkuhler_matthews", "underdamped"])
def test_starting_again_from_a_step_changes_no_bit(scheme):
    langevin, start = started(SMALL.changed({"training.scheme": scheme, "training.minibatch": 4}))
    states = list(langevin.steps(start))
    assert torch.equal(list(langevin.steps(states[2], 3))[-1].theta, states[-1].theta)


@pytest.mark.parametrize(
    "changes",
    [
        {"compute.dtype": "float32", "network.particles": 19, "training.step_decay": 2, "prior.mean": 0.3},
        {"data.samples": 300, "training.noise": "per_layer", "training.noise_step": 0.025},
        {"problem": {"kind": "bounded"}, "training.drift_scale": 0.3, "network.integrator": "heun"},
        {"problem": {"kind": "linear_quadratic"}, "training.sigma": 0},
        {"training.scheme": "leimkuhler_matthews", "training.step_decay": 2},
    ],
)
def test_steps_taken_without_python_have_the_same_bits(changes):
    langevin, start = started(SMALL.changed(changes))
    states, before = list(langevin.steps(start)), start.theta.clone()
    advance = langevin.stepper(start, 0)
    assert isinstance(advance, Descender)
    early, _, late = advance(3), advance(1), advance(len(states) - 4)
    assert torch.equal(early.theta, states[2].theta) and torch.equal(late.theta, states[-1].theta)
    assert torch.equal(start.theta, before)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_plain_torch_draws_the_same_noise_and_trains_alike(dtype):
    spec = SMALL.changed({"compute.dtype": dtype, "network.particles": 21})
    plain = spec.changed({"compute.kernels": "torch"})
    (fast, _), (slow, _) = started(spec), started(plain)
    assert (fast.kernels, slow.kernels) == ("cpu", "torch")
    assert all(torch.equal(a[1], b[1]) for a, b in zip(fast.noise(2), slow.noise(2), strict=True))
    torch.testing.assert_close(trained(spec), trained(plain))


def threads_change_no_bit() -> None:
    base = SMALL.changed(
        {
            "replicates": 3,
            "data.samples": 2777,
            "network": {"layers": 5, "particles": 37},
            "training.time": 0.1,
        }
    ).changed({"compute.dtype": "float32"})
    many = {"data.samples": 21, "network.particles": 2501}
    for changes in (
        {},
        {"replicates": 1, "data.samples": 40_001},
        {"replicates": 1, "data.samples": 40_001, "problem": {"kind": "classification"}},
        {"replicates": 1, "data.samples": 40_001, "problem": {"kind": "interpolation", "extra_states": 2}},
        {"problem": {"kind": "classification", "activation": "softplus"}},
        {"problem": {"kind": "interpolation"}},
        {"network.integrator": "rk4", "training.minibatch": 999},
        {**many, "training.scheme": "underdamped"},
        {**many, "training.scheme": "leimkuhler_matthews", "training.noise": "per_layer"},
    ):
        results = []
        for threads in (1, 2, 3):
            torch.set_num_threads(threads)
            langevin, _ = started(spec := base.changed(changes))
            results.append((theta := trained(spec), langevin.network.cost(theta, langevin.data)))
            assert torch.get_num_threads() == threads
        assert all(
            torch.equal(a, b) for other in results[1:] for a, b in zip(results[0], other, strict=True)
        ), changes


def test_threads_change_no_bit_on_the_fused_path():
    """In a process of its own, which has three threads however few the cores."""
    code = f"import runpy; runpy.run_path({str(Path(__file__))!r})['threads_change_no_bit']()"
    environment = os.environ | {"OMP_WAIT_POLICY": "passive"}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


def test_divergence_names_its_first_step_and_publishes_nothing(tmp_path):
    spec = LINEAR.changed({"training": {"sigma": 0.8, "step": 1.0, "time": 200, "checkpoint_every": 100}})
    langevin, start = started(spec)
    bound = GROWTH_LIMIT * max(1, start.theta.abs().max())
    first = next(
        step for step, state in enumerate(langevin.steps(start), 1) if state.theta.abs().max() > bound
    )
    assert 1 < first < 64
    with pytest.raises(Diverged, match=re.escape(f"at step {first} (s = {first})") + ".*training.step.*0.25"):
        train(load_spec(spec), tmp_path / "run.nc")
    assert not list(tmp_path.rglob("*.nc"))
