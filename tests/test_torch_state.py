"""Results do not depend on the caller's torch settings, and those settings are left as they were."""

import contextlib
import inspect
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import mfnode
from mfnode.dynamics.fields import constant

SPEC = {
    "replicates": 2,
    "problem": {"dim": 1},
    "data": {"samples": 16, "holdout": 8},
    "network": {"layers": 2, "particles": 8},
    "training": {"time": 0.2, "step": 0.1},
    "compute": {"device": "cpu", "kernels": "torch"},
}
# These only hold values or are subclassed by the user, and run no torch code of their own.
PLAIN_CLASSES = {"Problem", "Prior", "Scheme", "State", "Study", "Need", "UserError"}


@contextlib.contextmanager
def override_setting(setter, value, standard_value):
    setter(value)
    try:
        yield
    finally:
        setter(standard_value)


STATES = {
    "inference mode": torch.inference_mode,
    "no grad": torch.no_grad,
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
    "default dtype": lambda: override_setting(torch.set_default_dtype, torch.float64, torch.float32),
    "default device": lambda: override_setting(torch.set_default_device, "meta", None),
    "device block": lambda: torch.device("meta"),
    "precision": lambda: override_setting(torch.set_float32_matmul_precision, "medium", "highest"),
    "anomaly detection": lambda: override_setting(torch.set_anomaly_enabled, True, False),
    "flushed denormals": lambda: override_setting(torch.set_flush_denormal, True, False),
    "lossy hooks": lambda: torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: (tensor.half(), tensor.dtype), lambda packed: packed[0].to(packed[1])
    ),
}


@contextlib.contextmanager
def enter_all_states():
    with contextlib.ExitStack() as stack:
        for name in STATES.keys() - {"device block"}:
            stack.enter_context(STATES[name]())
        yield


def read_state():
    return (
        torch.is_inference_mode_enabled(),
        torch.is_grad_enabled(),
        torch.is_autocast_enabled("cpu"),
        torch.get_default_dtype(),
        torch.empty(0).device,
        torch.get_float32_matmul_precision(),
        torch.is_anomaly_enabled(),
        float(np.finfo(np.float64).tiny) / 2,
        torch.get_rng_state().numpy().tobytes(),
        np.random.get_state()[1].tobytes(),
        random.getstate(),
    )


def compute_velocity(t, x, a, zeta):
    return a[0] * torch.tanh(torch.linspace(0.1, 0.7, 3)[1] * a[1] * (torch.eye(1) @ x)) + (x > 0) * 0.1


def sample_with_torch(rng, count):
    xi = torch.rand(count, 1)
    return xi, 2 * xi


PROBLEM = mfnode.Problem(2, compute_velocity, sample=sample_with_torch)


def compute_results():
    run = mfnode.train(SPEC)
    trainer = mfnode.Trainer(SPEC | {"problem": PROBLEM})
    trainer.step(2)
    flow = mfnode.flow(trainer)
    tensors = trainer.theta, trainer.drift(), trainer.cost(holdout=True), flow([[0.5]]), flow.nodes
    return [run["theta"].values, run["cost_train"].values, *(tensor.detach().numpy() for tensor in tensors)]


@pytest.fixture(scope="module")
def expected_results():
    return compute_results()


@pytest.mark.parametrize("name", STATES)
def test_results_are_bitwise_identical_and_the_state_is_restored(name, expected_results):
    constant.cache_clear()
    with STATES[name]():
        state = read_state()
        results = compute_results()
        assert read_state() == state
    np.testing.assert_equal(results, expected_results)
    np.testing.assert_equal(compute_results(), expected_results)  # with the constants that were cached above


def test_every_export_is_behind_the_boundary():
    for name in set(mfnode.__all__) - PLAIN_CLASSES:
        export = getattr(mfnode, name)
        functions = {name: export}
        if inspect.isclass(export):
            functions = {
                f"{name}.{attribute}": member.fget if isinstance(member, property) else member
                for base in export.__mro__
                if base.__module__.startswith("mfnode")
                for attribute, member in vars(base).items()
                if not attribute.startswith("_")
                if not attribute.endswith(("_request", "_params"))  # scikit-learn's configuration
                if isinstance(member, property) or inspect.isfunction(member)
            }
        assert functions
        assert not [
            key for key, function in functions.items() if not hasattr(function, "isolates_torch_state")
        ]
        assert pickle.loads(pickle.dumps(export)) is export


def test_a_table_model_is_the_same_in_all_states_at_once():
    inputs = pd.DataFrame({"u": np.linspace(-1, 1, 40)})
    settings = {key: SPEC[key] for key in ("replicates", "network", "training", "compute")}

    def fit_and_predict():
        return mfnode.MeanFieldRegressor(settings).fit(inputs, inputs["u"] ** 2).predict(inputs)

    with enter_all_states():
        predictions = fit_and_predict()
    np.testing.assert_array_equal(predictions, fit_and_predict())


@pytest.mark.parametrize("kernels", ["auto", "torch"])
def test_a_trainer_may_be_created_in_one_state_and_stepped_in_another(kernels):
    def create_trainer():
        weight = torch.tensor([[0.5]], dtype=torch.float32, device="cpu")
        problem = mfnode.Problem(
            2,
            lambda t, x, a, zeta: a[0] * torch.tanh(weight @ x * a[1]),
            terminal_cost=lambda x, zeta: (weight[0] * (x - zeta) ** 2).sum(),
            prior=mfnode.Prior(lambda a: (weight[0] * a * a).sum()),
        )
        return mfnode.Trainer(SPEC | {"problem": problem, "compute": {"device": "cpu", "kernels": kernels}})

    expected, stepped_inside = create_trainer(), create_trainer()
    with enter_all_states():
        created_inside = create_trainer()
        stepped_inside.theta.mul_(2)
        stepped_inside.step(2)
    for trainer in (expected, created_inside):
        trainer.theta.mul_(2)
        trainer.step(2)
    assert created_inside.kernels == expected.kernels
    assert torch.equal(created_inside.theta, expected.theta)
    assert torch.equal(stepped_inside.theta, expected.theta)


def test_a_callback_runs_in_the_callers_state():
    states = []
    with enter_all_states():
        mfnode.train(SPEC, callback=lambda trainer: states.append(read_state()))
        assert states == [read_state()]


def test_a_setting_that_a_problem_file_changes_does_not_reach_the_caller(tmp_path):
    (tmp_path / "problem.py").write_text(
        "import torch, mfnode\n"
        "torch.set_default_dtype(torch.float64)\n"
        "torch.set_float32_matmul_precision('high')\n"
        "def build():\n"
        "    return mfnode.Problem(1, lambda t, x, a, zeta: a * (torch.eye(1) @ x))\n"
    )
    state, problem = read_state(), {"kind": "custom", "factory": f"{tmp_path}/problem.py:build"}
    mfnode.Trainer(SPEC | {"problem": problem, "compute": {"dtype": "float64", "kernels": "torch"}}).step()
    assert read_state() == state


def test_overlapping_threads_restore_the_shared_settings():
    barrier = Barrier(2)

    def train(_):
        return mfnode.train(SPEC, callback=lambda trainer: barrier.wait(60))["theta"].values

    with STATES["default dtype"](), ThreadPoolExecutor(2) as pool:
        first, second = pool.map(train, range(2))
        assert torch.get_default_dtype() == torch.float64
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("kernels", ["auto", "torch"])
def test_a_flow_follows_the_callers_grad_mode(kernels):
    with torch.inference_mode():
        torch.manual_seed(0)
        module = nn.Sequential(nn.Linear(1, 1).requires_grad_(False), nn.Linear(1, 1))
        flow = mfnode.flow(
            SPEC | {"problem": mfnode.Problem.from_module(module), "compute": {"kernels": kernels}}
        )
        inference_input = torch.ones(3, 1)
        assert not flow(inference_input).requires_grad
    with torch.no_grad():
        assert not flow(inference_input).requires_grad
    x = torch.ones(3, 1)
    gradients = [
        torch.autograd.grad(output.sum(), flow.theta)[0] for output in (flow(inference_input), flow(x))
    ]
    assert gradients[0].any()
    assert all(torch.equal(gradient, gradients[0]) for gradient in gradients)
