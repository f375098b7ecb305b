"""A user's function gives one result, compiled or not, and cannot affect the tensors of training."""

import copy
import logging
import pickle

import numpy as np
import pytest
import torch
from random_functions import PARAMETER_COUNT, STATE_SIZE, generate_function, generate_source
from torch import nn
from torch.nn import functional

import mfnode
from mfnode.dynamics.measure import Data
from mfnode.dynamics.pointwise import Pointwise
from mfnode.kernels.choice import Signature
from mfnode.kernels.formula import NotAFormula
from mfnode.kernels.tracing import of_field

# The sizes are equal, because torch's wrong batching rules raise only where they differ.
SPEC = {
    "replicates": 3,
    "data": {"samples": 3, "holdout": 0},
    "network": {"layers": 2, "particles": 3},
    "training": {"time": 0.4, "step": 0.1, "checkpoint_every": 2},
}
BOTH_PATHS = pytest.mark.parametrize("kernels", ["auto", "torch"])


def sample_states(rng, count):
    return tuple(rng.normal(size=(2, count, STATE_SIZE)))


def compute_velocity(t, x, a, zeta):
    return a[:3] * torch.tanh(a[3:] * x)


def create_spec(kernels, phi=compute_velocity, dtype="float64", **arguments):
    problem = mfnode.Problem(PARAMETER_COUNT, phi, sample=sample_states, **arguments)
    return SPEC | {"problem": problem, "compute": {"device": "cpu", "kernels": kernels, "dtype": dtype}}


def train_briefly(spec):
    trainer = mfnode.Trainer(spec)
    trainer.step(2)
    return trainer.theta, trainer.cost(), trainer.drift()


@BOTH_PATHS
def test_in_place_operations_change_only_a_copy_of_each_argument(kernels):
    in_place = create_spec(
        kernels,
        lambda t, x, a, zeta: (
            compute_velocity(t, x.relu_(), a.mul_(2), zeta) * zeta.clamp_min_(0) * t.add_(1)
        ),
        running_cost=lambda t, x, a, zeta: (t * x.neg_() * a[:3] * zeta).sum(),
        terminal_cost=lambda x, zeta: x.sub_(zeta.mul_(2)).square().sum(),
        prior=mfnode.Prior(lambda a: a.sub_(1).square().sum()),
    )
    pure = create_spec(
        "torch",
        lambda t, x, a, zeta: compute_velocity(t, x.relu(), a * 2, zeta) * zeta.clamp_min(0) * (t + 1),
        running_cost=lambda t, x, a, zeta: (t * -x * a[:3] * zeta).sum(),
        terminal_cost=lambda x, zeta: (x - zeta * 2).square().sum(),
        prior=mfnode.Prior(lambda a: (a - 1).square().sum()),
    )
    torch.testing.assert_close(train_briefly(in_place), train_briefly(pure))


def test_an_activation_may_work_in_place(tmp_path):
    (tmp_path / "mine.py").write_text("def activate(x):\n    return x.tanh_()\n")
    in_place, built_in = (
        train_briefly(
            SPEC | {"problem": {"dim": 1, "activation": activation}, "compute": {"kernels": "torch"}}
        )
        for activation in (f"{tmp_path}/mine.py:activate", "tanh")
    )
    torch.testing.assert_close(in_place, built_in)


class ScaleGradient(torch.autograd.Function):
    factor, generate_vmap_rule = 1.0, True
    forward = staticmethod(lambda x: x * 1)
    setup_context = staticmethod(lambda context, inputs, output: None)
    backward = staticmethod(lambda context, gradient: gradient * ScaleGradient.factor)


@pytest.mark.parametrize("route", ["threshold", "array in the cost", "backward pass"])
def test_a_change_between_steps_takes_effect_on_both_paths(route, monkeypatch):
    limit, weights = [50.0], np.ones(3)  # no probe point reaches either value of the limit

    def phi(t, x, a, zeta):
        return ScaleGradient.apply(compute_velocity(t, x.clamp(min=-limit[0]), a, zeta))

    def terminal_cost(x, zeta):
        return (torch.from_numpy(weights) * (x - zeta) ** 2).sum()

    trainers = [
        mfnode.Trainer(create_spec(kernels, phi, terminal_cost=terminal_cost))
        for kernels in ("auto", "torch")
    ]
    for trainer in trainers:
        trainer.step()
        assert not trainer.is_edited
    unchanged = copy.deepcopy(trainers[0])
    unchanged.step()
    if route == "threshold":
        limit[0] = 0.1
    elif route == "array in the cost":
        weights[1] = 3
    else:
        monkeypatch.setattr(ScaleGradient, "factor", -1.0)
    for trainer in trainers:
        trainer.step()
        assert trainer.is_edited
    assert trainers[0].kernels == "cpu"
    torch.testing.assert_close(trainers[0].theta, trainers[1].theta)
    assert not torch.allclose(trainers[0].theta, unchanged.theta)


def test_a_callback_may_keep_changing_a_buffer_and_the_run_then_has_no_key():
    class Gated(nn.Linear):
        def forward(self, x):
            return self.gate * super().forward(x)

    def train(kernels):
        module = Gated(1, 1)
        module.register_buffer("gate", torch.ones(()))
        spec = create_spec(kernels) | {"problem": mfnode.Problem.from_module(module)}
        spec["training"] = {"time": 0.5, "step": 0.1, "checkpoint_every": 1}
        return mfnode.train(spec, callback=lambda trainer: module.gate.mul_(0.5))

    compiled, plain = train("auto"), train("torch")
    assert compiled.attrs["key"] == plain.attrs["key"] == ""
    np.testing.assert_allclose(compiled["theta"], plain["theta"], atol=1e-10)


@BOTH_PATHS
def test_func_grad_and_loss_functions_equal_their_formulas(kernels):
    target = torch.tensor([0.5, -1, 2], dtype=torch.float64)
    library = create_spec(
        kernels,
        lambda t, x, a, zeta: -torch.func.grad(lambda state: compute_velocity(t, state, a, zeta).sum())(x),
        running_cost=lambda t, x, a, zeta: (
            functional.mse_loss(a[:3], zeta) + functional.smooth_l1_loss(a[3:], x, beta=100)
        ),
        terminal_cost=lambda x, zeta: functional.mse_loss(x, target),
    )
    by_hand = create_spec(
        "torch",
        lambda t, x, a, zeta: -a[:3] * a[3:] / torch.cosh(a[3:] * x) ** 2,
        running_cost=lambda t, x, a, zeta: (a[:3] - zeta).square().mean() + (a[3:] - x).square().mean() / 200,
        terminal_cost=lambda x, zeta: (x - target).square().mean(),
    )
    torch.testing.assert_close(train_briefly(library), train_briefly(by_hand))


def trace_function(phi, dtype=torch.float64):
    signature = Signature(torch.device("cpu"), dtype, STATE_SIZE, PARAMETER_COUNT, STATE_SIZE)
    return of_field(Pointwise(phi), signature)


@pytest.mark.parametrize(
    "integer",
    [
        lambda x: (x > 8).to(torch.uint8) - (x > 6).to(torch.uint8),
        lambda x: ((x > 8) * 200).to(torch.int8),
        lambda x: (x > 8) * (2**24 + 1) - (x > 7) * 2**24,
        lambda x: ((x > 8).to(torch.int8) * 100).cumsum(0, dtype=torch.int8),
        lambda x: (x > 8).sum(dtype=torch.bool).expand(3),
    ],
)
def test_integer_arithmetic_that_may_wrap_or_round_is_left_to_torch(integer):
    with pytest.raises(NotAFormula, match="overflow"):
        trace_function(lambda t, x, a, zeta: a[:3] * integer(x), torch.float32)


def test_exact_integer_arithmetic_is_compiled():
    trace_function(lambda t, x, a, zeta: a[:3] * ((x > 8).int() - (x > 6).int() * 3 + (x < 0).sum()))


def is_compilable(phi):
    try:
        trace_function(phi)
    except Exception:  # any failure leaves the function to autograd
        return False
    return True


def evaluate_by_loops(phi, x, cloud, zeta):
    """Return X after one Euler layer of length 1, without vmap."""
    return torch.stack(
        [
            state + torch.stack([phi(x.new_zeros(()), state, a, target) for a in cloud]).mean(0)
            for state, target in zip(x, zeta, strict=True)
        ]
    )


@pytest.mark.parametrize("first_seed", range(0, 75, 25))
def test_random_functions_give_one_result_compiled_on_autograd_and_by_loops(first_seed):
    """The functions that compile are added up, so that one kernel tests about ten of them."""
    rng, compilable = np.random.default_rng(first_seed), {}
    x, zeta, cloud = (torch.from_numpy(rng.normal(size=(3, size))) for size in (3, 3, 6))
    for seed in range(first_seed, first_seed + 25):
        phi = generate_function(seed)
        try:
            expected = evaluate_by_loops(phi, x, cloud, zeta)
            spec = create_spec("torch", phi) | {"network": {"layers": 1, "particles": 3}}
            flow = mfnode.flow(spec | {"init": {"from": cloud}})
        except (RuntimeError, mfnode.UserError):
            continue  # torch rejects it, or its gradient is not finite
        torch.testing.assert_close(flow(x, zeta), expected, msg=generate_source(seed))
        if is_compilable(phi):
            compilable[seed] = phi
    assert len(compilable) >= 5

    def add_functions(*point):
        return sum(phi(*point).atan() for phi in compilable.values()) / 8

    sizes = {"data": {"samples": 37, "holdout": 0}, "network": {"layers": 2, "particles": 21}}
    compiled, plain = (
        mfnode.Trainer(create_spec(kernels, add_functions) | sizes) for kernels in ("auto", "torch")
    )
    assert compiled.kernels == "cpu"
    torch.testing.assert_close((compiled.cost(), compiled.drift()), (plain.cost(), plain.drift()))


@pytest.mark.parametrize("problem", [{"dim": 1}, mfnode.Problem(6, compute_velocity, sample=sample_states)])
def test_a_pickled_trainer_continues_with_the_same_bits(problem):
    training = SPEC["training"] | {"scheme": "underdamped", "minibatch": 2, "step_decay": 1}
    trainer = mfnode.Trainer(
        SPEC
        | {"problem": problem, "training": training, "init": {"from": [0.5]}, "compute": {"kernels": "torch"}}
    )
    trainer.sigma = 0.3
    trainer.step(7)  # past training.time
    trainer.theta.mul_(2)
    restored = pickle.loads(pickle.dumps(trainer))
    for copied in (trainer, restored):
        copied.step(9)
    assert (restored.s, restored.sigma) == (trainer.s, 0.3)
    assert torch.equal(restored.theta, trainer.theta)


def test_a_population_without_a_sampler_is_the_law_of_the_samples():
    population = np.eye(3), 2 * np.eye(3), [0, 1, 3]
    problem = mfnode.Problem(6, compute_velocity, population=population)
    spec = create_spec("torch") | {"problem": problem, "data": {"samples": 400, "holdout": 0}}
    data = mfnode.Trainer(spec).langevin.data
    np.testing.assert_allclose(data.xi.mean((0, 1)), [0, 0.25, 0.75], atol=4 * (0.25 * 0.75 / 1200) ** 0.5)
    assert torch.equal(data.zeta, 2 * data.xi)


def test_a_table_that_replaces_the_sampler_is_reported(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("mfnode"), "propagate", True)
    np.savetxt(
        table := tmp_path / "t.csv",
        np.random.default_rng(0).normal(size=(30, 3)),
        delimiter=",",
        header="u,v,y",
        comments="",
    )
    mfnode.Trainer(create_spec("torch") | {"data": {"file": str(table), "target": "y"}})
    assert "replaces the Problem's `sample`" in caplog.text


class AliasedBias(nn.Linear):
    def __init__(self):
        super().__init__(1, 1)
        self.shifts = [self.bias]

    def forward(self, x):
        return x @ self.weight + self.shifts[0]


PRIOR = mfnode.Prior(lambda a: a.square().sum())
POPULATION = np.eye(3), np.eye(3), np.ones(3)
ONE_REPLICATE = Data(torch.ones(1, 4, 3), torch.ones(1, 4, 3), torch.ones(4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mfnode.Trainer(create_spec("torch"), range(0, 3, 2)), "consecutive"),
        (lambda: mfnode.Trainer(create_spec("torch"), range(2, 5)), r"within range\(3\)"),
        (lambda: mfnode.Trainer(create_spec("torch"), data=ONE_REPLICATE), r"xi \[3, sample, 3\]"),
        (lambda: mfnode.Trainer(create_spec("torch"), device="gpu"), "device: torch cannot use"),
        (
            lambda: mfnode.Trainer(create_spec("torch", prior=PRIOR) | {"prior": {"factory": PRIOR}}),
            "Remove one",
        ),
        (lambda: setattr(mfnode.Trainer(create_spec("torch")), "sigma", "0.1"), "must be a number"),
        (lambda: mfnode.Prior(torch.sum, convexity=-1), "convexity"),
        (lambda: mfnode.Prior(torch.sum, 4), "sample must be a function"),
        (lambda: mfnode.Problem(1, torch.add, population=(*POPULATION[:2], [1])), "not shapes"),
        (lambda: mfnode.Problem.from_module(nn.Linear(1, 1), params=3), "does not take params"),
        (lambda: mfnode.Problem.from_module(nn.LazyLinear(1)), "lazy"),
        (
            lambda: mfnode.Trainer({"problem": mfnode.Problem.from_module(AliasedBias())}),
            "'bias' through a list",
        ),
    ],
)
def test_an_argument_that_cannot_take_effect_is_rejected(call, message):
    with pytest.raises(mfnode.UserError, match=message):
        call()
