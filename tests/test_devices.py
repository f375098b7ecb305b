"""The GPU path. Meta tensors stand in for a GPU: they hold no values, so waiting for one is an error."""

from collections import defaultdict, deque

import pytest
import torch
import xarray as xr
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mfnode.dynamics import constants, gpu
from mfnode.dynamics.randomness import Purpose, normals, stream_keys
from mfnode.dynamics.schemes import State
from mfnode.spec import Spec, load_spec
from mfnode.training.build import build
from mfnode.training.sample import in_memory
from mfnode.training.train import train

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

OWN_CODE = """
import torch
from mfnode.dynamics.prior import Prior
from mfnode.problems.custom.model import Problem

SCALE = torch.tensor([0.5], dtype=torch.float64)

def build():
    return Problem(
        params=2,
        phi=lambda t, x, a, zeta: a[0] * torch.sin(a[[1]] * x + t) * x.new_tensor([0.9]),
        running_cost=lambda t, x, a, zeta: (SCALE.to(x.dtype) * a[0] * x).square().sum(),
        terminal_cost=lambda x, zeta: (x - zeta * x.new_tensor([1.1])).square().sum(),
        prior=Prior(lambda a: (a * a.new_tensor([1, 2])).pow(4).sum()),
    )
"""
KINDS = ["linear_quadratic", "regression", "classification", "interpolation", "bounded", "custom"]
VARIANTS = {
    "euler_maruyama": {"training.noise_step": 0.025},
    "leimkuhler_matthews": {"training.scheme": "leimkuhler_matthews", "training.noise": "per_layer"},
    "underdamped": {"training.scheme": "underdamped", "network.integrator": "heun", "network.blocks": 2},
    "minibatch": {"training.minibatch": 3, "training.sigma": 0},
}


@pytest.fixture(params=list(zip(KINDS * 2, [*VARIANTS] * 3, strict=True)), ids="-".join)
def spec(request, tmp_path) -> Spec:
    kind, variant = request.param
    (code := tmp_path / "own.py").write_text(OWN_CODE)
    problem = {"kind": kind, "factory": f"{code}:build"} if kind == "custom" else {"kind": kind}
    sizes = {"replicates": 2, "data": {"samples": 7, "holdout": 0}, "network": {"layers": 2, "particles": 5}}
    whole = {**sizes, "problem": problem, "training": {"time": 0.1}, "compute": {"dtype": "float64"}}
    return load_spec(whole).changed(VARIANTS[variant])


class OnlyOn(TorchDispatchMode):
    """Fails on whatever passes between the host and the device. As on a GPU, a scalar on the CPU may."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self.device = device

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        tensors = [leaf for leaf in tree_leaves((args, kwargs, result)) if isinstance(leaf, Tensor)]
        if any(tensor.device.type == self.device for tensor in tensors):
            assert not any(t.is_cpu and t.ndim for t in tensors), f"{function} met a tensor on the cpu"
        return result


def prepared(spec: Spec, device: str):
    """A function that trains on the device, and returns theta, its cost and its adjoint."""
    built, replicates = build(spec), range(spec.replicates)
    langevin = built.langevin(replicates, in_memory(built, replicates).to(device, built.dtype))
    start, network, data = State(built.initial(replicates, langevin.data.xi)), langevin.network, langevin.data

    def run() -> list[Tensor]:
        theta = deque(langevin.steps(start), maxlen=1)[0].theta
        return [theta, network.cost(theta, data), network.solve(theta, data).adjoint]

    return run


@pytest.mark.parametrize("kernels", ["torch", "triton"])
def test_training_neither_touches_the_host_nor_waits_for_the_device(spec, kernels):
    if kernels == "triton":
        pytest.importorskip("triton")
    run = prepared(spec.changed({"compute.kernels": kernels}), "meta")
    run()  # constants are copied to a device once
    with OnlyOn("meta"):
        results = run()
    wanted = prepared(spec.changed({"compute.kernels": "torch"}), "cpu")()
    assert [(r.shape, r.dtype) for r in results] == [(r.shape, r.dtype) for r in wanted]


WEIGHTS, LAYER = torch.tensor([[1.0, 2.0], [float("nan"), -0.0]]), torch.nn.Linear(2, 2)
WITH_CONSTANTS = {
    "new_tensor": lambda x: x * x.new_tensor([1, 2]),
    "tensor": lambda x: x * torch.tensor([1.0, 2.0], device=x.device),
    "held": lambda x: WEIGHTS @ x + WEIGHTS.to(x.device)[0] + WEIGHTS[1].type_as(x),
    "module": LAYER,
    "positions": lambda x: x[[1, 0]],
    "in_a_list": lambda x: torch.cat([x[:1], torch.ones(1)]),
    "under_grad": torch.func.grad(lambda x: (WEIGHTS @ x * x.new_tensor([3, 4])).square().sum()),
}


@pytest.mark.parametrize("name", WITH_CONSTANTS)
def test_a_constant_in_a_users_function_is_copied_to_the_device_once(name, monkeypatch):
    monkeypatch.setattr(constants, "_copies", copies := defaultdict(list))
    function, x = torch.vmap(WITH_CONSTANTS[name]), torch.ones(3, 2, device="meta")
    with constants.constants_on(x.device):
        function(x)
    held = sum(map(len, copies.values()))
    with constants.constants_on(x.device), OnlyOn("meta"):
        assert function(x).shape == x.shape
    assert sum(map(len, copies.values())) == held > 0


def test_the_check_notices_a_stray_tensor_and_a_wait():
    there, here = torch.ones(2, device="meta"), torch.tensor([0, 1])
    with OnlyOn("meta"), pytest.raises(AssertionError, match="on the cpu"):
        there[here]
    with pytest.raises(RuntimeError):
        float(there.sum())


class Recording(TorchDispatchMode):
    """A CUDA graph on the CPU: a launch repeats the same operations on the same memory, and no Python."""

    def __init__(self):
        super().__init__()
        self.calls, self.launches = [], 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if not function.is_view:
            self.calls.append((function, args, kwargs or {}, result))
        return result

    def capture(self, work):
        work()
        with self:
            return work(), self.launch

    @torch.no_grad()
    def launch(self):
        self.launches += 1
        for function, args, kwargs, result in self.calls:
            for old, new in zip(tree_leaves(result), tree_leaves(function(*args, **kwargs)), strict=True):
                if isinstance(old, Tensor):
                    old.copy_(new)


def test_training_through_a_graph_changes_no_bit(spec, monkeypatch):
    spec = spec.changed({"compute.kernels": "torch"})
    wanted, graph = prepared(spec, "cpu")(), Recording()
    monkeypatch.setattr(gpu, "is_launch_bound", lambda *_: True)
    monkeypatch.setattr(gpu, "_capture", graph.capture)
    torch.testing.assert_close(prepared(spec, "cpu")(), wanted, rtol=0, atol=0)
    assert graph.launches == len(spec.training.edges())  # one for the check, and one for each step


def test_a_graph_that_fails_or_is_wrong_is_not_used(monkeypatch):
    def reads_a_value(x):
        return x * float(x[0])

    def refuse(work):
        raise RuntimeError("called a synchronizing CUDA operation")

    for capture in (Recording().capture, refuse):
        monkeypatch.setattr(gpu, "_capture", capture)
        assert gpu.graphed(reads_a_value, torch.ones(3)) is reads_a_value


@needs_gpu
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-10), ("float32", 1e-4)])
def test_cuda_agrees_with_the_cpu(spec, dtype, tolerance):
    there, here = (prepared(spec.changed({"compute.dtype": dtype}), device)() for device in ("cuda", "cpu"))
    torch.testing.assert_close(there, here, rtol=tolerance, atol=tolerance, check_device=False)


@needs_gpu
def test_cuda_uses_a_graph_and_stores_what_the_cpu_does(spec, tmp_path, caplog):
    with caplog.at_level("INFO", "mfnode"):
        for device in ("cuda", "cpu"):
            changes = {"compute.device": device, "training.checkpoint_every": 1}
            train(spec.changed(changes), tmp_path / f"{device}.nc")
    assert "without a CUDA graph" not in caplog.text
    there, here = (xr.load_dataset(tmp_path / f"{device}.nc") for device in ("cuda", "cpu"))
    xr.testing.assert_allclose(there, here, rtol=1e-9, atol=1e-10)


@needs_gpu
def test_cuda_draws_the_same_noise():
    keys = stream_keys(0, Purpose.BROWNIAN, range(3), 1000)
    there, here = (normals(keys.to(device), range(3, 9), 4, torch.float64) for device in ("cuda", "cpu"))
    torch.testing.assert_close(there.cpu(), here, rtol=1e-9, atol=1e-12)
