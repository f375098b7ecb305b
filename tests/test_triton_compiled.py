"""What the interpreter cannot show: that the kernels compile for real GPUs, and how much work they launch."""

import re
import subprocess
from types import SimpleNamespace

import pytest
import torch

pytest.importorskip("triton")

import triton
from test_triton import FIELDS
from triton.backends.compiler import GPUTarget

from mfnode.dynamics.costs import SquaredError
from mfnode.dynamics.measure import Data
from mfnode.dynamics.network import Network
from mfnode.dynamics.ridge import ACTIVATIONS, Ridge
from mfnode.kernels import gpu
from mfnode.kernels.choice import Signature
from mfnode.kernels.gpu import flat

each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
each_target = pytest.mark.parametrize("capability", [80, 90], ids="sm_{}".format)
# Large kernels take seconds to compile, so each target meets one dtype.
crosswise = pytest.mark.parametrize(
    ("capability", "dtype"), [(80, torch.float32), (90, torch.float64)], ids=str
)


@pytest.fixture
def binaries(capability, monkeypatch, tmp_path):
    """Launches go Triton's usual way as far as the binary, for a GPU that is not there, and are listed here."""
    made, run = [], triton.JITFunction.run
    driver = SimpleNamespace(
        get_current_device=lambda: capability,
        get_current_stream=lambda device: None,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )

    def compile_only(function, *args, warmup, **options):
        made.append(run(function, *args, warmup=True, **options))
        assert f".target sm_{capability}" in made[-1].asm["ptx"]

    monkeypatch.setattr(triton.runtime.jit, "driver", SimpleNamespace(active=driver))
    monkeypatch.setattr(triton.JITFunction, "run", compile_only)
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    return made


def launch_a_layer(field, d, params, dtype, samples=5, particles=3, integrator=None):
    """One layer's mean and pullback or, with an integrator, a whole gradient."""
    backend = gpu.backend(field, Signature(torch.device("meta"), dtype, d, params, 2), insist=True)
    x, zeta, cloud = (
        torch.zeros(1, *sizes, dtype=dtype) for sizes in ((samples, d), (samples, 2), (particles, params))
    )
    if integrator:
        network = Network(field, SquaredError(), integrator=integrator)
        data = Data(x, zeta[..., :d], x[0, :, 0])
        backend.loop(network.stages, particles).drift(network, cloud[:, None], data)
    else:
        _, pullback = backend.linearise(x.new_zeros(()), x, cloud, None, zeta)
        pullback(x, x[0, :, 0])
    return backend


def assert_sound(binaries, folder, may_spill=False):
    assert {"forward", "backward", "to_a"} <= {binary.name for binary in binaries}
    for binary in binaries:
        assert not re.search(r"\b(atom|red|mma|wgmma)\.|tf32", binary.asm["ptx"])
        (file := folder / "kernel.cubin").write_bytes(binary.asm["cubin"])
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file], text=True)
        assert may_spill or re.search(r" STACK:0 .*LOCAL:0 ", usage), usage


@each_target
@each_dtype
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_built_in_kernels_spill_no_register(activation, dtype, binaries, tmp_path):
    launch_a_layer(Ridge(2, activation=activation), 2, 8, dtype, integrator="euler")
    assert_sound(binaries, tmp_path)


@pytest.mark.parametrize("capability", [90])
def test_nor_does_the_widest(binaries, tmp_path):
    dtype = torch.float64
    field = Ridge(gpu.WIDEST[dtype], activation="sigmoid")
    launch_a_layer(field, field.dim, len(field.labels), dtype, integrator="euler")
    assert_sound(binaries, tmp_path)


@crosswise
def test_nor_do_four_stages_and_many_particles(dtype, binaries, tmp_path):
    launch_a_layer(Ridge(3, inputs=2), 3, 21, dtype, particles=4096, integrator="rk4")
    assert_sound(binaries, tmp_path)


@crosswise
def test_every_operation_compiles(dtype, binaries, tmp_path):
    launch_a_layer(*FIELDS["every_operation"], dtype)
    assert_sound(binaries, tmp_path, may_spill=True)  # sine keeps a table on the stack for huge angles


@each_target
@each_dtype
def test_the_binaries_that_were_tried_serve_every_shape(dtype, binaries, tmp_path):
    for samples, particles in ((520, 67), (1, 1), (16, 4096)):
        backend = launch_a_layer(Ridge(2), 2, 8, dtype, samples, particles)
        keys = torch.zeros(1, particles, dtype=torch.int64)
        backend.odd_numbers(keys, range(samples, samples + 1), 8, dtype)
        theta = torch.zeros(1, samples, particles, 8, dtype=dtype)
        flat.updated(theta, theta, theta[:, :1], theta.new_zeros(3, 8), theta.new_zeros(()))
    distinct = set(binaries)
    names = ["add_parts", "backward", "forward", "odd_numbers", "to_a", "update"]
    assert sorted(binary.name for binary in distinct) == names
    assert_sound(distinct, tmp_path)


@pytest.mark.parametrize("shape", ["large", "ensemble"])
def test_launches_and_memory_traffic(shape, root, monkeypatch):
    monkeypatch.syspath_prepend(root / "benchmarks")
    from gpu_counts import CASES, counts

    (drift, step), (plain_drift, plain_step) = (counts(CASES[shape], each, 2) for each in ("triton", "torch"))
    assert 0 < drift.launches < step.launches <= 2
    assert 0 < drift.traffic <= plain_drift.traffic / 10
    assert step.traffic <= plain_step.traffic / 10
