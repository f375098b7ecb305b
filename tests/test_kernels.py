"""The kernels as a whole: each processor's tiling, the cache on disk, and what is left when a part fails."""

import errno
import logging
import os
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
import torch
from llvmlite import binding as llvm
from numba.core import caching

import mfnode
from mfnode.dynamics.costs import SquaredError, Terminal
from mfnode.dynamics.measure import Data
from mfnode.dynamics.network import Network
from mfnode.dynamics.pointwise import Pointwise
from mfnode.dynamics.ridge import Ridge
from mfnode.kernels.choice import accelerated, pair_operations
from mfnode.kernels.cpu import cache, compiler, counters, form, layer, ridge
from mfnode.kernels.cpu.compiler import Processor, Program, host
from mfnode.kernels.cpu.factors import Side
from mfnode.measures import assignment
from mfnode.prices.gradients import gradient
from mfnode.problems.bounded.model import PseudoHuber, Waves
from mfnode.problems.interpolation.model import Tracking
from mfnode.problems.linear_quadratic.model import Linear
from mfnode.spec import load_spec
from mfnode.training.build import build
from mfnode.training.shapes import shape_of


def neuron(t, x, a, zeta):
    return a[:9] * torch.tanh(a[9:18] @ x + a[18])


def two_layers(t, x, a, zeta):
    hidden = torch.sigmoid(a[:14].view(2, 7) @ x + t * zeta[0])
    return a[14:28].view(7, 2) @ hidden - x * a[28] + x.cos()


def effort(t, x, a, zeta):
    return (a[:7] @ x) ** 2 / 7 + a[28] ** 2


# Each field and cost, with d and p.
FIELDS = {
    "narrow ridge": (Ridge(2, 1), SquaredError(), 2, 10),
    "wide ridge": (Ridge(7, 1, activation="sigmoid"), SquaredError(), 7, 70),
    "neuron": (Pointwise(neuron), SquaredError(), 9, 19),
    "two layers": (Pointwise(two_layers, effort), Terminal(lambda x, zeta: (x * zeta).tanh().sum()), 7, 29),
    "separable": (Waves(0.7), PseudoHuber(), 1, 2),
}


def problem(name, samples, particles):
    field, cost, d, params = FIELDS[name]
    rng = np.random.default_rng(0)
    shapes = (2, 2, particles, params), (2, samples, d), (2, samples, d), (samples,)
    theta, xi, zeta, weight = (torch.from_numpy(rng.standard_normal(shape)) for shape in shapes)
    networks = (Network(each, cost, 1.3, "heun") for each in (accelerated(field), field))
    return *networks, theta / d**0.5, Data(xi, zeta, weight.softmax(0))


@pytest.mark.parametrize(
    ("vector_bytes", "registers", "dtype"),
    [(32, 16, torch.float32), (64, 32, torch.float32), (64, 32, torch.float64)],
)
@pytest.mark.parametrize("name", FIELDS)
def test_each_tiling_gives_the_definition(monkeypatch, name, vector_bytes, registers, dtype):
    """LLVM splits a vector that is too long for this processor, so the tiles of any other run here."""
    monkeypatch.setattr(form, "host", lambda: host()._replace(vector_bytes=vector_bytes, registers=registers))
    tilings = set()
    for samples, particles in ((147, 37), (3, 150), (7, 2)):
        fast, plain, theta, data = problem(name, samples, particles)
        rounded = theta.to(dtype), data.to(dtype)
        tilings.add(fast.backend(*rounded).form.tiling(samples, particles))
        close = {"rtol": 0, "atol": 300 * torch.finfo(dtype).eps}
        torch.testing.assert_close(fast.drift(*rounded).double(), plain.drift(theta, data), **close)
        torch.testing.assert_close(fast.cost(*rounded), plain.cost(theta, data), **close)
    assert len(tilings) == (1 if name == "separable" else 3)


@pytest.mark.parametrize(("layers", "cells"), [(3, 3), (6, 2), (2, 1)])
def test_a_cost_along_the_path_is_compiled_and_gives_the_definition(layers, cells):
    rng, field = np.random.default_rng(0), Ridge(3, 2)
    cost = Tracking(readout=((1.0, 0.0, 0.5), (0.0, -2.0, 1.0)), horizon=1.3)
    shapes = (2, layers, 5, len(field.labels)), (2, 147, 3), (2, 147, cells, 6), (147,)
    theta, xi, zeta, weight = (torch.from_numpy(rng.standard_normal(shape)) for shape in shapes)
    data = Data(xi, zeta, weight.softmax(0))
    fast, plain = (Network(each, cost, 1.3, "heun") for each in (accelerated(field), field))
    assert fast.loop(theta, data).steps_at_once(fast, theta, data.part(slice(None), slice(9)))
    torch.testing.assert_close(fast.drift(theta, data), plain.drift(theta, data), rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", ["narrow ridge", "two layers"])
def test_pullback_is_the_slope_of_the_nodes(name):
    fast, plain, theta, data = problem(name, 5, 3)
    rng, step = np.random.default_rng(1), 1e-6
    shapes = theta.shape, data.xi.shape, plain.forward(theta, data)[0].shape
    along_theta, along_xi, cotangent = (torch.from_numpy(rng.standard_normal(shape)) for shape in shapes)

    def moved(by):
        start = Data(data.xi + by * along_xi, data.zeta, data.weight)
        return float((plain.forward(theta + by * along_theta, start)[0] * cotangent).sum())

    for network in (fast, plain):
        to_xi, to_theta = network.pullback(theta, data, cotangent)
        slope = (to_xi * along_xi).sum() + (to_theta * along_theta).sum()
        assert float(slope) == pytest.approx((moved(step) - moved(-step)) / (2 * step), rel=1e-7)


@pytest.mark.parametrize("name", ["neuron", "two layers"])
def test_the_compiled_hamiltonian_is_autograds(name):
    fast, plain, theta, data = problem(name, 5, 150)
    _, t, x, zeta, p, w = plain.solve(theta, data).stages[0]
    point = t, x, theta[:, 0], zeta, p, w
    torch.testing.assert_close(fast.backend(theta, data).hamiltonian(*point), plain.field.hamiltonian(*point))


def test_fields_that_separate_do_nothing_for_each_pair():
    identity = ((1.0, 0.0), (0.0, 1.0))
    own = Pointwise(lambda t, x, a, zeta: (a.exp() * x.sin() - x) / (1 + t))
    assert pair_operations(Waves(0.7), torch.float32, 1, 2, 1) == 0
    assert pair_operations(Linear(identity, identity, 0.1), torch.float32, 2, 2, 2) == 0
    assert pair_operations(own, torch.float32, 2, 2, 2) == 0
    assert 6 * 9 < pair_operations(Pointwise(neuron), torch.float32, 9, 19, 9) < 6 * 9 + 30
    assert pair_operations(Pointwise(lambda t, x, a, zeta: (a * x).lgamma()), torch.float32, 1, 1, 1) is None


@pytest.mark.parametrize(
    ("triple", "name", "features", "fused"),
    [
        ("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma", "vfmadd231ps\t%ymm"),
        ("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f", "vfmadd231ps\t%zmm"),
        ("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon", "fmla\tv"),
    ],
)
def test_each_processor_gets_its_own_vector_instructions(triple, name, features, fused):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        llvm.Target.from_triple(triple)
    except RuntimeError:
        pytest.skip(f"this LLVM cannot write code for {triple}")
    processor = Processor.of(triple, name, features)
    module = compiler.written(
        processor, layer.write, torch.float32, ridge.units(Ridge(7), "tanh"), layer.Tiling(Side.SAMPLE, 2)
    )
    assert fused in processor.machine().emit_assembly(module)


@pytest.mark.parametrize(
    ("change", "error"),
    [
        (lambda theta, data: (theta[..., :-1], data), ValueError),
        (lambda theta, data: (theta[:1], data), ValueError),
        (lambda theta, data: (theta.float(), data), TypeError),
        (lambda theta, data: (theta, Data(data.xi, data.zeta[:, :2], data.weight)), ValueError),
        (lambda theta, data: (theta, Data(data.xi, data.zeta, data.weight[:2])), ValueError),
    ],
)
def test_tensors_that_do_not_fit_never_reach_the_kernels(change, error):
    fast, _, theta, data = problem("narrow ridge", 5, 3)
    with pytest.raises(error):
        fast.drift(*change(theta, data))


@pytest.fixture
def entries(tmp_path, monkeypatch):
    """The entries of an empty cache of this test's own."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    return lambda: sorted(cache.folder().glob("*"))


def test_two_processors_never_share_an_entry(entries, monkeypatch):
    other = host()._replace(name="generic", features="")
    for processor in (host(), other):
        Program(processor, counters.write, torch.float32)
    assert len({entry.read_bytes()[32:] for entry in entries()}) == 2
    monkeypatch.setattr(compiler, "written", None)  # each now comes from the disk
    assert all(Program(each, counters.write, torch.float32).address("fill") for each in (host(), other))


def test_a_damaged_or_swapped_entry_is_made_again(entries):
    for text in "ab":
        cache.obtain(text, lambda text=text: text.encode() * 99)
    first, second = entries()
    second.write_bytes(first.read_bytes())
    first.write_bytes(first.read_bytes()[:-1])
    assert [cache.obtain(text, lambda: b"new") for text in "ab"] == [b"new", b"new"]
    assert cache.obtain("a", lambda: b"unused") == b"new"


def test_the_least_recently_used_entries_go(entries, monkeypatch):
    monkeypatch.setattr(cache, "MOST_ENTRIES", 3)
    for edit in range(8):
        for entry in entries():
            os.utime(entry, (then := entry.stat().st_mtime - 10, then))
        cache.obtain("built in", lambda edit=edit: b"made at %d" % edit)
        cache.obtain(f"edit {edit}", lambda: b"code")
    assert len(entries()) == 3 and cache.obtain("built in", bytes) == b"made at 0"


def test_a_full_disk_stops_nothing_and_keeps_nothing(entries, monkeypatch):
    def fill_up(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    assert Program(host(), counters.write, torch.float32).address("fill")
    assert not entries()


def test_no_home_or_no_writable_folder_stops_nothing(monkeypatch, tmp_path):
    def homeless():
        raise RuntimeError("Could not determine home directory.")

    for name in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "file").touch()
    for home in (homeless, lambda: tmp_path / "file"):
        monkeypatch.setattr(Path, "home", home)
        assert cache.obtain("a", lambda: b"code") == b"code"


@pytest.mark.parametrize("trouble", ["another processor", "no folder", "a full disk"])
def test_the_assignment_solver_outlives_trouble_with_numbas_cache(trouble, monkeypatch, tmp_path):
    def fill_up(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(assignment, "_solve", lambda cost: cost.size)  # the real one takes seconds to compile
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    compiled = assignment._compiled.__wrapped__
    if trouble == "another processor":
        compiled()
        monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: "another")
    elif trouble == "no folder":
        monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [])
    else:
        monkeypatch.setattr(caching.IndexDataCacheFile, "save", fill_up)
    assert compiled()(np.ones((2, 3))) == 6
    assert len(list(tmp_path.rglob("*.nbi"))) == (2 if trouble == "another processor" else 0)


def test_a_compiled_phi_is_priced_by_its_operations():
    def price(phi, **changes):
        problem = mfnode.Problem(params=2, phi=phi)
        built = build(load_spec({"problem": problem, "network": {"particles": 256}, **changes}))
        return gradient(built.spec, built.priced_shape, 1024).each

    def sine(t, x, a, zeta):
        return a[0] * torch.sin(a[1] * x)

    spec = load_spec({"problem": {"kind": "regression", "dim": 1}, "network": {"particles": 256}})
    built_in = gradient(spec, shape_of(spec), 1024).each
    assert built_in < price(sine) < 3 * built_in
    assert price(lambda t, x, a, zeta: a[0] * torch.sin(x)) < built_in / 10
    assert price(lambda t, x, a, zeta: (2 + (a[0] * x) ** 2).lgamma()) > 3 * price(sine)
    assert price(sine, compute={"kernels": "torch"}) > 3 * price(sine)


def test_the_tracer_fails_alone(monkeypatch, caplog):
    """As when torch renames a private module. The built-in networks do not need it."""
    monkeypatch.delattr(mfnode.kernels, "tracing", raising=False)
    monkeypatch.delitem(sys.modules, "mfnode.kernels.tracing", raising=False)
    monkeypatch.setitem(sys.modules, "torch._decomp", None)
    for name, is_compiled in (("neuron", False), ("separable", False), ("narrow ridge", True)):
        fast, plain, theta, data = problem(name, 5, 3)
        with caplog.at_level(logging.INFO, "mfnode"):
            assert fast.is_compiled(theta, data) == is_compiled
        torch.testing.assert_close(fast.drift(theta, data), plain.drift(theta, data))
    assert "torch._decomp" in caplog.text


WITHOUT_KERNELS = """
import sys
sys.modules.update(dict.fromkeys(["mfnode.kernels", "numba", "llvmlite"]))
import numpy as np, torch
from mfnode.dynamics import brownian, costs, langevin, measure, network, prior, randomness, ridge, schemes

start = prior.Gaussian(torch.ones(3).double(), torch.zeros(3).double())
xi = torch.linspace(-1, 1, 8).double().view(1, 8, 1)
data, net = measure.Data(xi, 2 * xi, torch.ones(8).double() / 8), network.Network(ridge.Ridge(1), costs.SquaredError())
noise = brownian.Brownian(randomness.stream_keys(0, 3, [0], 16), 3, torch.float64)
theta = start.draws(0, 2, [0], 16)[:, None]
training = langevin.Langevin(net, start, data, schemes.EulerMaruyama(0.1), noise, np.arange(41), 0.1)
assert net.cost(training.stepper(schemes.State(theta), 0)(40).theta, data) < net.cost(theta, data) / 2
"""


def test_the_dynamics_train_without_the_kernels():
    subprocess.run([sys.executable, "-c", WITHOUT_KERNELS], check=True)
