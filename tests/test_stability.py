"""Too few layers are reported as such, and stable networks are not reported."""

import logging

import pytest
import torch

import mfnode
from mfnode.training.divergence import diagnose_depth

SPEC = {
    "replicates": 1,
    "data": {"samples": 8, "holdout": 0},
    "compute": {"device": "cpu", "kernels": "torch"},
}


@pytest.fixture(autouse=True)
def propagate_log(monkeypatch):
    monkeypatch.setattr(logging.getLogger("mfnode"), "propagate", True)


def create_spec(matrix, layers, integrator="euler", step=0.05):
    """The field is `matrix @ x`, and a shift that is trained."""
    matrix = torch.as_tensor(matrix, dtype=torch.float32)
    problem = mfnode.Problem(
        1,
        lambda t, x, a, zeta: matrix @ x + a,
        sample=lambda rng, count: tuple(rng.uniform(-1, 1, (2, count, len(matrix)))),
    )
    network = {"layers": layers, "particles": 4, "integrator": integrator}
    return SPEC | {"problem": problem, "network": network, "training": {"time": 2 * step, "step": step}}


@pytest.mark.parametrize(
    ("matrix", "layers", "integrator", "stable_layers"),
    [
        ([[-50]], 8, "euler", 64),
        ([[-250]], 64, "euler", 256),
        ([[0, 40], [-40, 0]], 8, "rk4", 64),
        (torch.diag(torch.tensor([-50] + [-1] * 19)), 8, "heun", 64),
    ],
)
def test_unstable_layers_are_rejected_with_a_count_that_is_stable(
    matrix, layers, integrator, stable_layers, caplog
):
    with pytest.raises(mfnode.UserError, match=f"Raise network.layers to {stable_layers},") as raised:
        mfnode.train(create_spec(matrix, layers, integrator, step=1e-6))
    assert "training.step" not in str(raised.value)
    trainer = mfnode.Trainer(create_spec(matrix, stable_layers, integrator))
    assert "network.layers" not in caplog.text
    assert trainer.cost().item() < 4 * len(matrix)


def test_mildly_unstable_layers_get_a_warning_and_the_blame_for_a_divergence(caplog):
    trainer = mfnode.Trainer(create_spec([[-22]], 8, step=0.5))
    assert f"amplify perturbations {1.75**8:.2g} times" in caplog.text
    with pytest.raises(mfnode.UserError, match=r"diverged, because network\.layers = 8"):
        trainer.step(64)


def test_a_long_training_step_is_still_blamed_and_growth_of_the_ode_is_not(caplog):
    with pytest.raises(mfnode.UserError, match=r"smaller training\.step") as raised:
        mfnode.Trainer(create_spec([[8]], 4)).step(64)
    assert "network.layers" not in str(raised.value) + caplog.text


@pytest.mark.parametrize("kind", ["regression", "classification", "interpolation", "bounded", "chizat"])
def test_the_built_in_problems_are_stable(kind):
    trainer = mfnode.Trainer(SPEC | {"problem": {"kind": kind}})
    trainer.step(10)
    assert diagnose_depth(trainer.built, trainer.state.theta, trainer.langevin.data)[0] < 1.2
