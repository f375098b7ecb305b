"""Choosing a GPU and staying within its memory, with torch's answers about GPUs replaced."""

import logging
import subprocess
import sys
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from mfnode.dynamics.gpu import Halving
from mfnode.dynamics.network import Network
from mfnode.errors import UserError
from mfnode.pipeline.plan import Plan
from mfnode.pipeline.rules import Rules
from mfnode.prices.devices import least_device_memory, on_gpu, require_device_memory
from mfnode.prices.runs import of_run
from mfnode.spec import Spec, load_spec
from mfnode.training import build, devices
from mfnode.training.devices import choose_device
from mfnode.training.shapes import shape_of
from mfnode.training.trainer import Trainer

CUDA, CPU = (Spec().changed({"compute.device": name}) for name in ("cuda", "cpu"))


@pytest.fixture
def machine(monkeypatch, tmp_path, caplog):
    """`cards` has an entry for each GPU: whether torch has code for it."""
    state, ones = SimpleNamespace(cards=[], old_driver=False, current=0), torch.ones

    def is_available():
        if state.old_driver:
            warnings.warn("CUDA initialization: The NVIDIA driver on your system is too old", stacklevel=1)
        return bool(state.cards) and not state.old_driver

    def on_a_card(*shape, device):
        if not state.cards[device.index or 0]:
            raise RuntimeError("CUDA error: no kernel image is available\nFor debugging consider ...")
        return ones(*shape)

    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(state.cards))
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: setattr(state, "current", index))
    monkeypatch.setattr(torch, "ones", on_a_card)
    monkeypatch.setattr(devices, "_held", {})
    monkeypatch.setattr(devices.tempfile, "gettempdir", lambda: tmp_path)
    monkeypatch.setattr(logging.getLogger("mfnode"), "propagate", True)
    for name in ("MFNODE_GPU_JOB", "CUDA_VISIBLE_DEVICES", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS"):
        monkeypatch.delenv(name, raising=False)
    devices.warn_once.cache_clear()
    return state


def test_a_gpu_that_works_is_taken_without_tf32(machine, caplog):
    assert choose_device(Spec()).type == "cpu"
    assert not caplog.text
    machine.cards = [True]
    torch.set_float32_matmul_precision("high")
    assert [choose_device(spec).type for spec in (Spec(), CUDA, CPU)] == ["cuda", "cuda", "cpu"]
    assert torch.get_float32_matmul_precision() == "highest"


@pytest.mark.parametrize(
    ("fault", "cause"),
    [({"cards": [False]}, "no kernel image"), ({"cards": [True], "old_driver": True}, "driver .* too old")],
)
def test_a_gpu_that_torch_cannot_use_is_never_left_in_silence(machine, fault, cause, caplog, monkeypatch):
    vars(machine).update(fault)
    assert choose_device(Spec()).type == "cpu"
    assert "Training on the CPU" in caplog.text and cause.split()[0] in caplog.text
    with pytest.raises(UserError, match=rf"compute\.device: is cuda.*{cause}"):
        choose_device(CUDA)
    monkeypatch.setenv("MFNODE_GPU_JOB", "1")
    with pytest.raises(UserError, match=f"was given a GPU.*{cause}"):
        choose_device(Spec())
    assert choose_device(CPU).type == "cpu"


@pytest.mark.parametrize("variable", ["SLURM_JOB_GPUS", "CUDA_VISIBLE_DEVICES"])
def test_a_torch_without_cuda_says_so_in_a_job_of_ones_own(machine, variable, monkeypatch, caplog):
    monkeypatch.setenv(variable, "0")
    assert choose_device(Spec()).type == "cpu"
    assert "Training on the CPU" in caplog.text


def test_a_brief_study_takes_a_gpu_only_when_asked(machine, monkeypatch):
    monkeypatch.setenv("MFNODE_BRIEF_JOB", "1")
    machine.cards = [True]
    specs = Spec(), CUDA, Spec().changed({"compute.kernels": "triton"})
    assert [choose_device(spec).type for spec in specs] == ["cpu", "cuda", "cuda"]
    monkeypatch.setenv("MFNODE_GPU_JOB", "1")
    assert choose_device(Spec()).type == "cuda"


def test_only_a_study_that_trains_for_seconds_is_brief(tmp_path):
    long = {"kind": "contraction", "name": "long", "set": {"network.particles": 4096, "data.samples": 4096}}
    rules = Rules(Plan({"studies": [{"kind": "contraction"}, long]}, root=tmp_path), gpus_offered=False)
    assert [rules.is_brief({"study": name}) for name in rules.plan.studies] == [1, 0]


def test_each_job_takes_a_gpu_of_its_own(machine, monkeypatch):
    monkeypatch.setenv("MFNODE_GPU_JOB", "1")
    machine.cards, running = [True, False, True, True], []

    def new_job():
        monkeypatch.setattr(devices, "_held", {})
        device = choose_device(Spec())
        assert choose_device(Spec()) == device == torch.device("cuda", machine.current)
        running.append(devices._held[device.index])
        return device.index

    assert [new_job() for _ in range(3)] == [0, 2, 3]
    running[1].release()
    assert [new_job() for _ in range(4)] == [2, 0, 2, 3]


def test_a_cpu_run_neither_needs_nor_imports_triton():
    program = """if True:
        import sys, mfnode
        sizes = {"data": {"samples": 4, "holdout": 0}, "network": {"layers": 1, "particles": 2}}
        mfnode.Trainer({**sizes, "replicates": 1, "compute": {"device": "cpu"}}).step()
        assert "triton" not in sys.modules

        import torch
        from mfnode.dynamics.ridge import Ridge
        from mfnode.kernels import choice, gpu
        sys.modules["triton"] = None
        signature = choice.Signature(torch.device("meta"), torch.float32, 1, 3, 1)
        assert gpu.backend(Ridge(1), signature, insist=False) is None
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Triton is not installed" in done.stderr


def test_halving_remembers_its_size_and_ends_in_advice():
    tried, halving = [], Halving("replicates")

    def work(size, room=3):
        tried.append(size)
        if size > room:
            raise torch.OutOfMemoryError
        return size

    assert [halving.run(work, 10), halving.run(work, 10), halving.run(work, 2)] == [3, 3, 2]
    assert tried == [10, 5, 3, 3, 2]
    with pytest.raises(UserError, match=r"ran out of memory.*network\.particles"):
        halving.run(lambda size: work(size, room=0), 10)


def test_training_goes_on_in_smaller_slices_when_memory_runs_out(monkeypatch):
    sizes = {"replicates": 2, "data": {"samples": 12, "holdout": 0}, "network": {"layers": 2, "particles": 3}}
    spec = load_spec(sizes | {"compute": {"device": "cpu", "dtype": "float64", "kernels": "torch"}})
    spec = spec.changed({"problem": {"kind": "bounded"}})
    forward, refused = Network.forward, []

    def in_little_memory(network, theta, data, *rest, **options):
        if data.xi.shape[:2].numel() > 5:
            refused.append(data.xi.shape)
            raise torch.OutOfMemoryError
        return forward(network, theta, data, *rest, **options)

    def trained():
        trainer = Trainer(spec)
        trainer.step(2)
        return trainer.state.theta, trainer.costs()

    monkeypatch.setitem(build._NUMBERS_IN_A_BATCH, "cpu", 64)  # so that few copies fill up a batch
    wanted = trained()
    monkeypatch.setattr(Network, "forward", in_little_memory)
    torch.testing.assert_close(trained(), wanted, rtol=1e-12, atol=1e-14)
    assert refused


def test_the_memory_of_a_gpu_job():
    small, large = Spec(), Spec().changed({"problem.dim": 64, "network": {"particles": 8192, "layers": 128}})
    assert on_gpu(of_run(small, shape_of(small))).memory >= 3e9
    require_device_memory(small, shape_of(small), 2e9)
    theta = 4 * np.prod([128, 8192, shape_of(large).params])
    assert least_device_memory(large, shape_of(large)) > 3 * theta
    with pytest.raises(UserError, match=r"GB on the GPU, which has 80 GB\. Lower network\.particles"):
        require_device_memory(large, shape_of(large), 80e9)
