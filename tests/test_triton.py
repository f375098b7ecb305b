"""The Triton kernels against autograd: on a GPU where there is one, and otherwise in Triton's interpreter."""

import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import torch
import xarray as xr
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("triton")

from mfnode.dynamics.costs import SquaredError
from mfnode.dynamics.descent import Descender
from mfnode.dynamics.integrators import INTEGRATORS
from mfnode.dynamics.measure import Data
from mfnode.dynamics.network import Network
from mfnode.dynamics.pointwise import Pointwise
from mfnode.dynamics.randomness import Purpose, odd_numbers, stream_keys
from mfnode.dynamics.ridge import ACTIVATIONS, Ridge
from mfnode.errors import UserError
from mfnode.kernels import gpu
from mfnode.kernels.choice import Signature, accelerated
from mfnode.kernels.formula import OPERATIONS
from mfnode.kernels.gpu import flat, launch, source, tiles, walk
from mfnode.problems.bounded.model import Waves
from mfnode.problems.linear_quadratic.model import Linear
from mfnode.spec import load_spec
from mfnode.training.train import train
from mfnode.training.trainer import Trainer

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
TOLERANCE = {torch.float64: 1e-10, torch.float32: 1e-5}
each_dtype = pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
fused = cache(lambda field: accelerated(field, "triton"))  # so that each is tried once


@pytest.fixture(autouse=True, scope="module")
def interpreter():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_INTERPRET", "1" if DEVICE.type == "cpu" else "0")
        yield


def signature(state, params, targets, dtype=torch.float64):
    return Signature(DEVICE, dtype, state, params, targets)


def assert_near(ours, theirs, tolerance):
    for our, their in zip(ours, theirs, strict=True):
        assert their.abs().max() > 0
        assert (our.cpu() - their).abs().max() <= tolerance * their.abs().max()


def assert_sweeps_agree(field, d, params, dtype, integrator="euler", weighted=False):
    """The kernels in `dtype`, against autograd on the CPU in float64."""
    rng = np.random.default_rng(3)
    theta, xi, zeta, logits, weight, cotangent = (
        torch.from_numpy(rng.standard_normal(shape, np.float32)).double()
        for shape in ((1, 2, 5, params), (1, 7, d), (1, 7, d), (1, 2, 5), (7,), (1, 3, 7, d))
    )
    data, masses = Data(xi, zeta, weight.softmax(0)), logits.softmax(-1) if weighted else None

    def swept(field, *place):
        network = Network(field, SquaredError(), 0.8, integrator)
        control = theta.to(*place), data.to(*place), masses.to(*place) if weighted else None
        passes = network.solve(*control)
        whole = network.drift(*control[:2]), *network.pullback(*control[:2], cotangent.to(*place))
        return passes.x, passes.adjoint, passes.drift, network.cost(*control), *whole

    assert_near(swept(fused(field), DEVICE, dtype), swept(field, "cpu"), TOLERANCE[dtype])
    backend = fused(field).backend(*(each.to(DEVICE, dtype) for each in (xi, theta, zeta)))
    assert backend.name == "triton" and backend.loop(INTEGRATORS[integrator], particles=5)


@each_dtype
@pytest.mark.parametrize("integrator", INTEGRATORS)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_activation_and_integrator(activation, integrator, dtype):
    assert_sweeps_agree(Ridge(1, activation=activation), 1, 3, dtype, integrator)


def every_operation(t, x, a, zeta):
    u, v = a[0] * x[0] + t, a[1] * x[1] - zeta[1]
    first = (
        u.sin() * v.cos() + u.atan() - v.erf() + u.tanh() / (2 + v.abs()) + (-u * u).exp() + (0.1 * v).expm1()
    )
    size = 1 + u * u
    second = size.log() + v.square().log1p() + size.sqrt() + size ** a[2].tanh() + size.log2() - size.log10()
    steps = (u < v).to(u.dtype) + (u <= 0) + (v > 1) + (v >= u) + (u == v) + (u != v) + v.round()
    return torch.stack([first, torch.where(u > 0, second, 0.1 * steps * u)])


def effort(t, x, a, zeta):
    return (a[2] * x - zeta).square().sum() * (1 + t)


FIELDS = {
    "inputs_without_bias": (Ridge(3, inputs=2, bias=False), 3, 18),
    "own_activation": (Ridge(2, activation=torch.nn.functional.gelu), 2, 8),
    "every_operation": (Pointwise(every_operation, effort), 2, 3),
    "no_state_and_a_spare_parameter": (Pointwise(lambda t, x, a, zeta: a[1:2] * x.new_tensor([0.1])), 1, 2),
    "bounded": (Waves(1.3), 1, 2),
    "linear_quadratic": (Linear(((0.1, -1.0), (0.5, 0.2)), ((1.0,), (0.3,)), 0.4), 2, 1),
}


@each_dtype
@pytest.mark.parametrize("name", FIELDS)
def test_other_fields_with_weighted_particles(name, dtype):
    assert_sweeps_agree(*FIELDS[name], dtype, "heun" if name == "every_operation" else "euler", weighted=True)


def test_tanh_keeps_its_relative_accuracy_and_its_limits_in_float32():
    field = Pointwise(lambda t, x, a, zeta: (a * x).tanh())
    backend = gpu.backend(field, signature(1, 1, 1, torch.float32), insist=True)
    sizes = torch.cat(
        [torch.logspace(-20, 3, 100), torch.linspace(0, 2, 300), torch.tensor([np.inf, np.nan])]
    )
    x = torch.cat([sizes, -sizes]).to(DEVICE)[None, :, None]
    (ours, _), _ = backend.linearise(x.new_zeros(()), x, x.new_ones(1, 1, 1), None, x)
    torch.testing.assert_close(ours.double(), x.double().tanh(), rtol=1e-6, atol=0, equal_nan=True)


def test_the_formula_above_has_every_operation():
    backend = gpu.backend(Pointwise(every_operation), signature(2, 3, 2), insist=True)
    assert {name for name, *_ in backend.units.formula.nodes} >= set(OPERATIONS)


@pytest.fixture(scope="module")
def singular(interpreter):
    """Its phi is not finite where x or a is zero, so it fails if tiles are filled up with zeros."""
    field = Pointwise(lambda t, x, a, zeta: a[0].log() * a[1] / x + zeta.log())
    return field, gpu.backend(field, signature(1, 2, 1), insist=True)


def positive_layer(systems, samples, particles):
    normal = signature(1, 2, 1).random(4)
    x, zeta, p = (normal(systems, 1, 2 * samples).exp().mT[:, ::2] for _ in range(3))  # odd strides
    layer = x.new_zeros(()), x, normal(systems, particles, 2).exp(), None, zeta
    return layer, (p, normal(samples))


def linearised(linearise, layer, cotangent):
    (velocity, _), pullback = linearise(*layer)
    return [each.cpu() for each in (velocity, *pullback(*cotangent))]


@settings(max_examples=6)
@given(st.integers(1, 2), *[st.sampled_from([1, 2, 15, 17, 31, 32, 33, 64, 65, 131])] * 2)
def test_odd_shapes_in_the_tiles_of_a_gpu(singular, systems, samples, particles):
    (field, backend), arguments = singular, positive_layer(systems, samples, particles)
    taller = linearised(backend.linearise, *arguments)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(launch, "tile_rows", lambda on_a_gpu: on_a_gpu)
        ours = linearised(backend.linearise, *arguments)
    assert_near(ours, linearised(field.by_autograd, *arguments), 1e-12)
    torch.testing.assert_close(ours, taller, rtol=0, atol=0)


def test_a_system_has_the_same_bits_beside_any_others(singular):
    (t, x, cloud, _, zeta), (p, w) = arguments = positive_layer(2, 520, 3)
    together = linearised(singular[1].linearise, *arguments)
    alone = linearised(singular[1].linearise, (t, x[1:], cloud[1:], None, zeta[1:]), (p[1:], w))
    torch.testing.assert_close([each[1:] for each in together], alone, rtol=0, atol=0)


def test_tensors_that_a_kernel_would_misread_are_refused(singular):
    (t, x, cloud, _, zeta), _ = positive_layer(1, 3, 2)
    for short in ((x, cloud[..., :1], None, zeta), (x, cloud, None, zeta[..., :0])):
        with pytest.raises(ValueError, match="do not fit"):
            singular[1].linearise(t, *short)
    with pytest.raises(TypeError, match="float64"):
        singular[1].linearise(t, x, cloud.float(), None, zeta)


@each_dtype
def test_the_noise_has_the_bits_of_the_cpu(singular, dtype):
    keys, ticks = stream_keys(7, Purpose.BROWNIAN, range(3), 41), range(2**33, 2**33 + 3)
    drawn = singular[1].odd_numbers(keys.to(DEVICE), ticks, 5, dtype)
    assert torch.equal(drawn.cpu(), odd_numbers(keys, ticks, 5, dtype))


def refuse(*_, **__):
    raise RuntimeError("at 3:1\nFailed to find C compiler")


def without_masses(patch):
    leaf = walk.Walk._leaf
    patch.setattr(walk.Walk, "_leaf", lambda *node: leaf(*node).removesuffix(" * share"))


FAULTS = {
    "different numbers for the mean of phi": lambda patch: patch.setitem(walk._INFIX, "mul", "+"),
    "different numbers for the gradient in x": without_masses,
    "different numbers for the gradient in a": lambda patch: patch.setattr(
        flat, "added", lambda parts: parts[0]
    ),
    "different noise": lambda patch: patch.setattr(flat, "ODD_NUMBERS", flat.ODD_NUMBERS.replace("27", "26")),
    "RuntimeError: Failed to find C compiler": lambda patch: patch.setattr(launch, "launch", refuse),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_or_failing_kernel_is_named_and_torch_carries_on(fault, monkeypatch, caplog):
    FAULTS[fault](monkeypatch)
    monkeypatch.setattr(gpu.log, "propagate", True)
    assert gpu.backend(Ridge(1), signature(1, 3, 1), insist=False) is None
    assert fault in caplog.text


SWEEP_FAULTS = {
    "different numbers for the states": lambda patch: patch.setattr(
        source._State, "mul", lambda self, _: self
    ),
    "moved the particles differently": lambda patch: patch.setattr(
        flat, "UPDATE", flat.UPDATE.replace("* scale", "")
    ),
}


@pytest.mark.parametrize("fault", SWEEP_FAULTS)
def test_wrong_sweeps_are_named_and_the_layers_carry_on(fault, monkeypatch, caplog):
    SWEEP_FAULTS[fault](monkeypatch)
    monkeypatch.setattr(gpu.log, "propagate", True)
    assert gpu.backend(Ridge(1), signature(1, 3, 1), insist=True).loop(INTEGRATORS["heun"], 5) is None
    assert fault in caplog.text


@pytest.mark.parametrize("particles", [65, 257, 2049])
def test_more_particles_have_wider_tiles_and_the_same_drift(particles):
    normal, field = signature(1, 3, 1).random(5), Ridge(1)
    theta, data = normal(1, 1, particles, 3), Data(normal(1, 3, 1), normal(1, 3, 1), normal(3))
    network, plain = Network(fused(field), SquaredError()), Network(field, SquaredError())
    assert network.loop(theta, data).lanes > tiles.lanes_for(particles // 2)
    assert_near([network.drift(theta, data)], [plain.drift(theta, data).cpu()], 1e-12)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {
            "training.scheme": "leimkuhler_matthews",
            "training.noise": "per_layer",
            "training.drift_scale": 0.5,
        },
    ],
    ids=["plain", "looking_ahead"],
)
def test_the_fused_update_has_the_bits_of_the_scheme(changes):
    steps = 100 if DEVICE.type == "cuda" else 2  # enough there for each size of graph
    own = {"replicates": 2, "compute.kernels": "triton", "training.time": 0.02 * steps}
    trainer = Trainer(load_spec(SPEC).changed(own | changes))
    *_, wanted = trainer.langevin.steps(trainer.state)
    assert isinstance(trainer.langevin.stepper(trainer.state, 0), Descender)
    trainer.step(steps - 1)
    trainer.step(1)
    assert torch.equal(trainer.state.theta, wanted.theta)


def test_a_formula_that_is_finite_on_no_whole_cloud_is_still_compared(monkeypatch):
    field = Pointwise(lambda t, x, a, zeta: (a[0] * x - a[1]).sqrt())
    monkeypatch.setitem(walk._INFIX, "mul", "+")
    with pytest.raises(UserError, match="numbers"):
        gpu.backend(field, signature(1, 2, 1), insist=True)


def test_insisting_on_kernels_that_cannot_run_is_an_error(monkeypatch):
    with pytest.raises(UserError, match=r"compute\.kernels: .* has no kernel.* Set it to auto"):
        gpu.backend(Pointwise(lambda t, x, a, zeta: a.lgamma() * x), signature(1, 1, 1), insist=True)
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    spec = load_spec(SPEC | {"compute": {"device": "cpu", "kernels": "triton"}})
    with pytest.raises(UserError, match="TRITON_INTERPRET=1"):
        Trainer(spec)
    # A run that insisted on them can still be evaluated on a CPU.
    assert Trainer(spec, device=torch.device("cpu")).kernels == "cpu"


def test_large_and_separable_fields_are_left_to_torch_unless_told():
    def has_kernels(field, d, params, insist):
        return bool(gpu.backend(field, Signature(torch.device("meta"), torch.float32, d, params, 1), insist))

    def scaled(t, x, a, zeta):
        return a.sum() * x

    assert has_kernels(Ridge(32), 32, 32 * 34, insist=False)
    assert has_kernels(Pointwise(scaled), 1, 79, insist=False)
    for field in ((Ridge(32, inputs=1), 32, 32 * 35), (Waves(1.0), 1, 2), (Pointwise(scaled), 1, 80)):
        assert not has_kernels(*field, insist=False)
        assert has_kernels(*field, insist=True)


SPEC = {
    "replicates": 1,
    "problem": {"kind": "interpolation"},
    "data": {"samples": 5, "holdout": 3},
    "network": {"layers": 2, "particles": 3},
    "training": {"time": 0.04, "step": 0.02, "traced": 2},
}


def test_through_the_command(tmp_path, command):
    spec = SPEC | {"compute": {"dtype": "float64", "kernels": "triton"}}
    (tmp_path / "spec.yaml").write_text(yaml.safe_dump(spec))
    command(tmp_path, "train", "spec.yaml", "-o", "triton.nc")
    train(
        load_spec(spec).changed({"compute.kernels": "torch", "compute.device": "cpu"}), tmp_path / "torch.nc"
    )
    ours, theirs = (xr.load_dataset(tmp_path / f"{name}.nc") for name in ("triton", "torch"))
    xr.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-12)
    assert (ours.attrs["kernels"], theirs.attrs["kernels"]) == ("triton", "torch")


CHECK = """
import runpy, sys
for name in ("pydantic", "xarray", "netCDF4", "pandas", "yaml", "click", "dask", "psutil", "diffrax"):
    sys.modules[name] = None
sys.path.insert(0, "benchmarks")
runpy.run_path("benchmarks/gpu.py", run_name="__main__")
"""


def test_the_check_command_needs_only_the_numerical_libraries(root):
    pytest.importorskip("torchdiffeq")
    options = "--device", DEVICE.type, "--checks", "tanh", "--shapes", "tiny", "--seconds", "0"
    done = subprocess.run([sys.executable, "-c", CHECK, *options], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("| yes | ok |") == 2 and "| tiny |" in done.stdout and "n/a" not in done.stdout
