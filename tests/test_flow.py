"""`mfnode.flow`, held to run files, to finite differences and to a network written out by hand."""

import copy
import io
import json

import numpy as np
import pytest
import torch
import xarray as xr
from torch import nn
from torch.autograd import gradcheck, gradgradcheck
from torch.func import functional_call

import mfnode
from mfnode.dynamics import differentiable

pytestmark = pytest.mark.xdist_group("flow")
SMALL = {"replicates": 2, "network": {"layers": 3, "particles": 5}, "compute": {"dtype": "float64"}}
OWN_CODE = """
import torch, mfnode

def build():
    open(__file__ + ".ran", "w").close()
    return mfnode.Problem(
        params=2,
        phi=lambda t, x, a, zeta: a[0] * torch.sin(a[1] * x + t),
        running_cost=lambda t, x, a, zeta: -0.1 * a[0] ** 2 * zeta[0].abs().log(),
    )
"""


def normal(*shape):
    return torch.from_numpy(np.random.default_rng(shape).standard_normal(shape))


def by_hand(theta, x):
    """Euler layers of Example 2 on [0, 1], at d = 2."""
    for cloud in theta:
        a1, a2, b = cloud[:, :2], cloud[:, 2:6].reshape(-1, 2, 2), cloud[:, 6:]
        x = x + (a1 * torch.tanh(torch.einsum("ijm,sm->sij", a2, x) + b)).mean(1) / len(theta)
    return x


def array(variable):
    return torch.tensor(variable.values)


@pytest.fixture(scope="module")
def run_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("flow") / "run.nc"
    network = {"layers": 3, "particles": 5, "blocks": 2}
    training = {"time": 0.3, "step": 0.1, "checkpoint_every": 1, "traced": 4}
    mfnode.train(
        SMALL | {"network": network, "training": training, "data": {"samples": 8, "holdout": 0}}, path
    )
    return path


@pytest.mark.parametrize("integrator", ["euler", "heun", "rk4"])
def test_the_kernels_gradients_are_those_of_finite_differences(integrator, monkeypatch):
    monkeypatch.delattr(differentiable, "_plain")
    flow = mfnode.flow(SMALL | {"network": {"layers": 2, "particles": 3, "integrator": integrator}})
    x = normal(3, 2).requires_grad_()
    assert gradcheck(lambda x, theta: functional_call(flow, {"theta": theta}, x), (x, flow.theta))
    assert gradcheck(lambda x, _: flow.trajectory(x), (x, flow.theta))


@pytest.mark.parametrize("kind", ["linear_quadratic", "bounded", "interpolation"])
def test_gradients_of_the_other_problems_and_in_zeta(kind):
    flow = mfnode.flow(SMALL | {"problem": {"kind": kind}})
    x, zeta = normal(2, flow.dim).requires_grad_(), normal(2, 3, 4) if kind == "interpolation" else None
    assert gradcheck(lambda x, _: flow(x, zeta), (x, flow.theta))
    if zeta is not None:
        assert gradcheck(lambda zeta: flow.read_out(x, zeta), zeta.requires_grad_())
        with pytest.raises(mfnode.UserError, match=r"reads zeta.*\[2, 3, 4\]"):
            flow(x)


def test_higher_derivatives_and_torch_func():
    flow, x = mfnode.flow(SMALL), normal(3, 2)
    assert gradgradcheck(flow, x.clone().requires_grad_())
    wanted = torch.autograd.functional.jacobian(lambda x: by_hand(flow.theta, x).sum(0), x).transpose(0, 1)
    for transform in (torch.func.jacrev, torch.func.jacfwd):
        torch.testing.assert_close(torch.vmap(transform(flow))(x), wanted)
    vectorised = torch.autograd.functional.jacobian(flow, x[0], vectorize=True)
    torch.testing.assert_close(vectorised, wanted[0])
    assert gradcheck(flow, x.requires_grad_(), check_forward_ad=True)


def test_it_follows_the_stored_trajectories_however_the_run_is_given(run_file):
    run = xr.load_dataset(run_file)
    x = array(run["xi"][1, :4])
    wanted = array(run["x"].sel(replicate=1, s=0.2, block=1))
    flows = [
        mfnode.flow(run_file, replicate=1, s=0.2, block=1),
        mfnode.flow(run, replicate=1, s=0.1 + 0.1, block=1),
        mfnode.flow(run.sel(replicate=1, s=0.2, block=1)),
        mfnode.flow(run.sel(replicate=[1], s=slice(0.2)).isel(particle=slice(5, None)).transpose()),
        mfnode.flow(run[["theta"]].sel(replicate=1), s=0.2, block=1),
    ]
    for flow in flows:
        torch.testing.assert_close(flow.trajectory(x), wanted)
    torch.testing.assert_close(flows[0].nodes, array(run["node"]))
    assert torch.equal(mfnode.flow(run).theta, array(run["theta"][0, -1, :, :5]))


def test_a_spec_gives_the_start_of_training_and_a_trainer_its_present_network(run_file):
    run = xr.load_dataset(run_file)
    spec = json.loads(run.attrs["spec"])
    trainer = mfnode.Trainer(spec)
    trainer.step(2)
    for source, s in ((spec, 0), (trainer, 0.2)):
        flow = mfnode.flow(source, replicate=1, block=1)
        assert torch.equal(flow.theta, array(run["theta"].sel(replicate=1, s=s)[:, 5:]))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda run: mfnode.flow(run, s=0.17), "nearest is 0.2"),
        (lambda run: mfnode.flow(run.sel(replicate=1), replicate=0), "replicate: the run does not hold 0"),
        (lambda run: mfnode.flow(run, block=2), "no block 2"),
        (lambda run: mfnode.flow(run.isel(t=slice(2))), "all 3 of its layers"),
        (lambda run: mfnode.flow(run.isel(t=0)), "every t and param"),
        (lambda run: mfnode.flow(run.isel(param=slice(3))), "Keep every param"),
        (lambda run: mfnode.flow(run.drop_vars("theta")), "not a run"),
        (lambda run: mfnode.flow(run["theta"]), "not a DataArray"),
        (lambda run: mfnode.flow(run)(normal(4, 3)), r"takes states \[..., 2\]"),
        (lambda run: mfnode.flow(SMALL, replicate=2), "no replicate 2"),
        (lambda run: mfnode.flow(SMALL, s=1), "for a stored run"),
    ],
)
def test_bad_input_is_refused(run_file, make, message):
    with pytest.raises(mfnode.UserError, match=message):
        make(xr.load_dataset(run_file))


@pytest.mark.parametrize("name", ["run", "blocks", "regressor", "classifier", "rings", "series"])
def test_files_of_format_1_give_their_stored_cost(root, name):
    path = root / f"tests/fixtures/{name}_v1.nc"
    with xr.open_dataset(path) as file:
        run = file.isel(replicate=0, s=-1).load()
    xi, zeta, weight = (array(run[key]) for key in ("xi", "zeta", "sample_weight"))
    flow = mfnode.flow(path)
    predicted = flow.read_out(xi, zeta).detach()
    if name in ("classifier", "rings"):
        costs = -(zeta * predicted.log()).sum(1)
    elif name == "series":
        costs = flow.network.horizon * (zeta[..., -1] * (predicted[..., 0] - zeta[..., -2]) ** 2).mean(1)
    else:
        costs = (predicted - zeta).square().sum(1)
    assert float(costs.double() @ weight) == pytest.approx(run["cost_train"].values.flat[0], rel=1e-4)


def test_an_optimum_flows_with_its_weights(root):
    optimum = xr.load_dataset(root / "tests/fixtures/optimum_v1.nc")
    trainer = mfnode.Trainer(json.loads(optimum.attrs["spec"]))
    data = trainer.langevin.data.to(torch.float64)
    errors = (mfnode.flow(optimum)(data.xi[0]) - data.zeta[0]).detach()[:, 0]
    costs = (1 + errors**2).sqrt() - 1  # of `bounded`
    assert float(costs @ data.weight) == pytest.approx(optimum["cost_train"].item())


def test_a_run_of_your_own_code_needs_that_code_and_no_other(tmp_path):
    code, edited, mark = tmp_path / "own.py", tmp_path / "edited.py", tmp_path / "own.py.ran"
    code.write_text(OWN_CODE)
    edited.write_text(OWN_CODE.replace("sin", "cos"))
    spec, other = (
        SMALL
        | {"problem": {"kind": "custom", "factory": f"{file}:build"}, "training": {"time": 0.1, "traced": 3}}
        | {"compute": {"dtype": "float64", "kernels": "torch"}}
        for file in (code, edited)
    )
    mfnode.train(spec, received := tmp_path / "run.nc").close()
    mark.unlink()
    with pytest.raises(mfnode.UserError, match="may not start"):
        mfnode.flow(received)
    assert not mark.exists()
    with pytest.raises(mfnode.UserError, match="the run stored"):
        mfnode.flow(received, other)
    with pytest.raises(mfnode.UserError, match=r"my_problem\.py:build"):
        mfnode.flow(code)
    assert mfnode.flow(received, f"{code}:build").labels == ["a[0]", "a[1]"]
    flow, run = mfnode.flow(received, spec), xr.load_dataset(received)
    x = array(run["xi"][0, :3])
    torch.testing.assert_close(flow.trajectory(x), array(run["x"][0, -1]))
    assert gradcheck(lambda x, _: flow(x), (x.requires_grad_(), flow.theta))


def test_a_problem_object_is_found_again_and_each_particle_is_a_copy_of_its_module():
    torch.manual_seed(0)
    block = nn.Sequential(nn.Linear(2, 1), nn.Tanh(), nn.Linear(1, 2)).double()
    problem = mfnode.Problem.from_module(
        block, sample=lambda rng, count: tuple(rng.normal(size=(2, count, 2)))
    )
    flow = mfnode.flow(mfnode.train(SMALL | {"problem": problem, "training": {"time": 0.1}}))
    x = wanted = normal(4, 2)
    for cloud in flow.theta.detach():
        slopes = []
        for particle in cloud:
            nn.utils.vector_to_parameters(particle, block.parameters())
            slopes.append(block(wanted))
        wanted = wanted + torch.stack(slopes).mean(0) / len(flow.theta)
    torch.testing.assert_close(copy.deepcopy(flow)(x), wanted)
    assert mfnode.flow(problem).theta.shape == (8, 64, 7)


def test_it_is_a_module_like_any_other():
    flow, x = mfnode.flow({"network": {"layers": 3, "particles": 5}}), normal(4, 3, 2)
    assert {name: tuple(each.shape) for name, each in flow.state_dict().items()} == {"theta": (3, 5, 8)}
    with torch.inference_mode():
        first = flow(x.float())
    wanted = by_hand(flow.theta.detach().double(), x.view(-1, 2)).view(4, 3, 2)
    torch.testing.assert_close(first, wanted.float())
    torch.testing.assert_close(flow(x.numpy()), first)
    torch.testing.assert_close(flow(x[0, 0].float()), first[0, 0])
    assert flow(x[:0]).shape == (0, 3, 2)
    torch.testing.assert_close(copy.deepcopy(flow).double()(x), wanted)
    torch.testing.assert_close(
        copy.deepcopy(flow).bfloat16()(x.bfloat16()), wanted.bfloat16(), atol=0.05, rtol=0
    )
    with torch.autocast("cpu"):
        torch.testing.assert_close(flow(x.float()), first)
    assert copy.deepcopy(flow).to("meta")(x.to("meta")).shape == x.shape

    torch.save(flow, saved := io.BytesIO())
    other = mfnode.flow({"seed": 1, "network": {"layers": 3, "particles": 5}})
    assert not torch.equal(other(x), flow(x))
    other.load_state_dict(flow.state_dict())
    assert torch.equal(other(x), flow(x))
    assert torch.equal(torch.load(io.BytesIO(saved.getvalue()), weights_only=False)(x), flow(x))


@pytest.mark.parametrize("optimiser", [torch.optim.Adam, torch.optim.LBFGS])
def test_as_a_layer_it_trains_as_the_same_layer_in_plain_torch_does(optimiser):
    class ByHand(nn.Module):
        def __init__(self, theta):
            super().__init__()
            self.theta = nn.Parameter(theta.detach().clone())

        def forward(self, x):
            return by_hand(self.theta, x)

    flow, x, y, losses = mfnode.flow(SMALL), normal(16, 3), normal(16, 1), []
    for layer in (ByHand(flow.theta), flow):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(3, 2), layer, nn.ReLU(inplace=True), nn.Linear(2, 1)).double()
        stepper = optimiser(model.parameters(), lr=0.02)

        def loss(model=model, stepper=stepper):
            stepper.zero_grad()
            (value := (model(x) - y).square().mean()).backward()
            return value.detach()

        losses.append([float(stepper.step(loss)) for _ in range(3)])
    assert losses[1] == pytest.approx(losses[0], rel=1e-6)
    assert losses[1][-1] < losses[1][0]


@pytest.mark.parametrize(
    "keys", [{"network": {"layers": 32}}, {"network.horizon": 2}, {"compute": {"dtype": "float32"}}]
)
def test_a_spec_that_contradicts_the_run_is_rejected(run_file, keys):
    with pytest.raises(mfnode.UserError, match=r"the spec has .*, and the run was trained with"):
        mfnode.flow(run_file, keys)


def test_a_time_grid_is_not_taken_for_zeta():
    flow = mfnode.flow(SMALL)
    for method in (flow, flow.trajectory, flow.read_out):
        with pytest.raises(mfnode.UserError, match="no time grid"):
            method(normal(3, 2), [1.0, 0.0])


def create_flow(problem, kernels="torch"):
    return mfnode.flow(SMALL | {"problem": problem, "compute": {"kernels": kernels, "dtype": "float64"}})


class OptionalArguments(nn.Linear):
    def forward(self, x, t=None, *, zeta=None):
        return super().forward(x) + (0 if zeta is None else (t < 0.5) * zeta)


def test_zeta_is_required_wherever_phi_reads_it():
    early = mfnode.Problem(1, lambda t, x, a, zeta: a * x + (t < 0.1) * zeta)
    for problem in (early, mfnode.Problem.from_module(OptionalArguments(1, 1))):
        with pytest.raises(mfnode.UserError, match="reads zeta"):
            create_flow(problem)(normal(3, 1))
    create_flow(mfnode.Problem(1, lambda t, x, a, zeta: a * x + torch.zeros_like(zeta) * len(zeta)))(
        normal(3, 1)
    )


def create_frozen_module(seed):
    torch.manual_seed(seed)
    norm = nn.BatchNorm1d(2, affine=False).eval()
    norm.running_mean.normal_()
    return nn.Sequential(nn.Linear(1, 2).requires_grad_(False), norm, nn.Linear(2, 1))


@pytest.mark.parametrize("kernels", ["auto", "torch"])
def test_state_dict_restores_frozen_parameters_and_buffers_into_the_flow_alone(kernels):
    module, x = create_frozen_module(2), normal(3, 1)
    original = copy.deepcopy(module.state_dict())
    saved, restored = (
        create_flow(mfnode.Problem.from_module(m), kernels) for m in (create_frozen_module(1), module)
    )
    before, duplicate = restored(x), copy.deepcopy(restored)
    assert not torch.allclose(before, saved(x))
    restored.load_state_dict(saved.state_dict())
    assert torch.equal(restored(x), saved(x))
    assert torch.equal(duplicate(x), before)
    torch.testing.assert_close(module.state_dict(), original, rtol=0, atol=0)


def test_a_tensor_that_phi_captures_may_change_and_receives_its_gradient():
    gain, x = torch.tensor(2.0, dtype=torch.float64), normal(3, 1)
    problem = mfnode.Problem(1, lambda t, x, a, zeta: gain * a * x)
    compiled, plain = create_flow(problem, "auto"), create_flow(problem)
    output = compiled(x)
    gain.fill_(3).requires_grad_()
    with pytest.raises(mfnode.UserError, match="changed since the forward pass"):
        torch.autograd.grad(output.sum(), compiled.theta, create_graph=True)
    torch.testing.assert_close(*(torch.autograd.grad(flow(x).sum(), gain) for flow in (compiled, plain)))


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        layer = nn.Linear(1, 1)
        self.layers, self.tied = nn.Sequential(layer, nn.Tanh(), layer), nn.Linear(1, 1, bias=False)
        self.tied.weight = layer.weight
        self.register_buffer("call_count", torch.zeros(()))

    def forward(self, x):
        self.call_count += 1
        self.last_output = self.tied(self.layers(x))
        return self.last_output


def test_a_module_with_reused_layers_and_state_is_never_modified():
    module = Stateful()
    attributes, tensors = set(vars(module)), module.state_dict(keep_vars=True)
    flow, x = create_flow(mfnode.Problem.from_module(module)), normal(3, 1)
    expected = x
    for weight, bias in flow.theta.detach().mT:
        velocities = weight * (weight * torch.tanh(weight * expected + bias) + bias)
        expected = expected + velocities.mean(1, keepdim=True) / len(flow.theta)
    torch.testing.assert_close(flow(x), expected)
    assert set(vars(module)) == attributes
    assert all(tensor is tensors[name] for name, tensor in module.state_dict(keep_vars=True).items())
    assert module.call_count == 0
