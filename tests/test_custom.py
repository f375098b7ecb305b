"""Users' own problems, activations and priors, and the shipped examples."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import mfnode
from mfnode.errors import UserError
from mfnode.spec import load_spec
from mfnode.training.train import train

SMALL = {
    "replicates": 2,
    "data": {"samples": 16, "holdout": 16},
    "network": {"layers": 2, "particles": 4},
    "training": {"time": 0.5},
    "compute": {"dtype": "float64"},
}
HEAD = "import numpy as np, torch, mfnode\n"
GOOD = "lambda t, x, a, zeta: a[0] * torch.tanh(a[1] * x + a[2])"


def trained(folder, changes, name="run.nc"):
    train(load_spec(SMALL).changed(changes), folder / name)
    return xr.load_dataset(folder / name)


def written(folder, text, function="build"):
    (folder / "mine.py").write_text(HEAD + text)
    return f"{folder / 'mine.py'}:{function}"


def problem(folder, phi=GOOD, more=""):
    """A custom problem whose phi is on line 4, and whose other arguments are on line 5."""
    text = f"def build():\n    return mfnode.Problem(params=3,\n        phi={phi},\n        {more})\n"
    return {"problem": {"kind": "custom", "factory": written(folder, text)}}


def test_the_ridge_written_by_hand_trains_as_the_built_in_one(tmp_path):
    ours, theirs = trained(tmp_path, {"problem.dim": 1}), trained(tmp_path, problem(tmp_path), "own.nc")
    np.testing.assert_allclose(theirs["theta"], ours["theta"], atol=1e-10)


@pytest.mark.parametrize(
    ("phi", "more", "message"),
    [
        ("lambda t, x, a, zeta: a * x", "", r"line 4: phi must return a tensor of shape \[1\].*shape \[3\]"),
        ("lambda t, x, a, zeta: 1.0", "", "line 4: phi must return .* a float"),
        ("lambda t, x, a, zeta: a[0] * torch.log(x)", "", "line 4: phi is not finite"),
        ("lambda t, x, a, zeta: a[5] * x", "", r"line 4 \(.*a\[5\].*\): IndexError"),
        ("lambda t, x, a, zeta: a[0] * x if x > 0 else x", "", "line 4 .*torch.where"),
        ("lambda t, x, a, zeta: 2 * x", "", "line 4: phi has no gradient in a"),
        ("lambda x, a: a[0] * x", "", "line 4: TypeError"),
        ("lambda t, x, a, zeta: a[0] * * x", "", "line 4: SyntaxError"),
        (GOOD, "terminal_cost=lambda x, zeta: x - zeta", "line 5: terminal_cost must return a scalar"),
        (GOOD, "running_cost=lambda t, x, a, zeta: (0 * a).sum().sqrt()", "line 5: the gradient of running"),
        (GOOD, "sample=lambda rng, n: (rng.random(n), rng.random(n))", r"line 5: sample.*xi \[count, d\]"),
        (GOOD, "sample=lambda rng, n: tuple(np.random.rand(2, n, 1))", "line 5: .*Draw from rng"),
        (GOOD, "colour=1", "line 3 .*TypeError.*colour"),
    ],
)
def test_a_mistake_is_reported_with_its_line(tmp_path, phi, more, message):
    with pytest.raises(UserError, match=rf"mine\.py, {message}"):
        trained(tmp_path, problem(tmp_path, phi, more))
    assert not (tmp_path / "run.nc").exists()


def test_editing_the_file_trains_again(tmp_path):
    def run(phi):
        return train(load_spec(SMALL).changed(problem(tmp_path, phi)), tmp_path / "run.nc")

    assert [run(GOOD), run(GOOD), run(GOOD.replace("tanh", "sin"))] == [True, False, True]


def test_an_own_activation_trains_as_the_fused_one(tmp_path):
    own = written(tmp_path, "def act(x):\n    return 1 / (1 + torch.exp(-x))\n", "act")
    ours = trained(tmp_path, {"problem.activation": "sigmoid"})
    theirs = trained(tmp_path, {"problem.activation": own}, "own.nc")
    np.testing.assert_allclose(theirs["theta"], ours["theta"], atol=1e-10)


def test_an_activation_must_act_entry_by_entry(tmp_path):
    own = written(tmp_path, "def act(x):\n    return x.softmax(-1)\n", "act")
    with pytest.raises(UserError, match=r"line 2: .*each entry"):
        trained(tmp_path, {"problem.activation": own})


def test_an_own_prior_trains_as_the_same_gaussian(tmp_path):
    own = written(tmp_path, "def build():\n    return mfnode.Prior(lambda a: 4.5 * a.square().sum())\n")
    ours = trained(tmp_path, {"prior.kappa": 9, "init.scale": 1.5})  # the same start as at kappa = 4
    theirs = trained(tmp_path, {"prior.factory": own}, "own.nc")
    np.testing.assert_allclose(theirs["theta"], ours["theta"], atol=1e-10)


def test_particles_start_from_an_own_priors_sampler(tmp_path):
    prior = "mfnode.Prior(lambda a: a.pow(4).sum(), sample=lambda rng, n: rng.uniform(1, 2, (n, 3)))"
    own = written(tmp_path, f"def build():\n    return {prior}\n")
    start = trained(tmp_path, {"problem.dim": 1, "prior.factory": own})["theta"].sel(s=0)
    assert 1 <= start.min() < start.max() <= 2
    with pytest.raises(UserError, match="line 3: sample must return 8 columns"):
        trained(tmp_path, {"prior.factory": own})


@pytest.mark.parametrize("own", ["activation", "problem"])
def test_opening_a_model_runs_no_code_that_it_names(tmp_path, own):
    text = (
        f"open({str(tmp_path / 'ran')!r}, 'w').close()\n"
        "def act(x):\n    return torch.sin(x)\n"
        "def build():\n    return mfnode.Problem(2, lambda t, x, a, zeta: a * torch.tanh(x[0]))\n"
    )
    settings = {"problem.activation": written(tmp_path, text, "act"), "training.time": 3}
    if own == "problem":
        settings = {"problem": {"kind": "custom", "factory": written(tmp_path, text)}, "training.time": 3}
    table = pd.DataFrame({"x": np.linspace(-1, 1, 20), "y": np.linspace(0, 4, 20)})
    model = mfnode.fit(table, "y", settings=settings)
    (tmp_path / "ran").unlink()
    with pytest.raises(UserError, match="--code"):
        mfnode.predict(model, table)
    assert not (tmp_path / "ran").exists()
    moved = (tmp_path / "mine.py").rename(tmp_path / "moved.py")
    assert mfnode.predict(model, table, code=moved)["prediction"].corr(table["y"]) > 0.9


def test_the_worked_example_is_short_and_learns(tmp_path, root):
    file = root / "examples/my_problem.py"
    assert len(file.read_text().splitlines()) <= 40
    own = {"problem": {"kind": "custom", "factory": f"{file}:build"}, "network.particles": 32}
    cost = trained(tmp_path, {**own, "training": {"sigma": 0.1, "time": 10, "step": 0.2}})["cost_train"]
    assert (cost.isel(s=-1) < cost.sel(s=0) / 2).all()


def test_example_1_is_gradient_descent_on_a_residual_network(tmp_path, root):
    changes = {"compute.dtype": "float64", "training": {"time": 0.1}}
    train(load_spec(root / "examples/resnet.yaml").changed(changes), tmp_path / "run.nc")
    run = xr.load_dataset(tmp_path / "run.nc").isel(replicate=0, particle=0)
    layers = json.loads(run.attrs["spec"])["network"]["layers"]
    weights, x = torch.tensor(run["theta"][0].values, requires_grad=True), torch.tensor(run["xi"].values)
    for a in weights:
        x = x + a[:2] * torch.tanh(x @ a[2:6].view(2, 2).T + a[6:]) / layers
    (x - torch.tensor(run["zeta"].values)).square().sum(1).mean().backward()
    stepped = weights.detach() - 0.1 * layers * weights.grad
    np.testing.assert_allclose(run["theta"][1], stepped, atol=1e-10)
