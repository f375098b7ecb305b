"""The Python interface: stepping, objects in specs, modules, starts, schedules, and users' schemes and studies."""

import copy
import math
import re
import runpy

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
import yaml
from torch import nn

import mfnode
from mfnode.pipeline import status
from mfnode.pipeline.local import run_studies
from mfnode.pipeline.plan import Plan
from mfnode.spec.merging import merge
from mfnode.store import slices

SPEC = {
    "replicates": 3,
    "problem": {"dim": 1},
    "data": {"samples": 12, "holdout": 8},
    "network": {"layers": 3, "particles": 5},
    "training": {"time": 1.2, "step": 0.1, "checkpoint_every": 3},
    "compute": {"device": "cpu"},
}
PLAIN = {"compute": {"kernels": "torch", "dtype": "float64"}}


def spec(*changes, **dotted):
    merged = SPEC
    for each in (*changes, {key.replace("__", "."): value for key, value in dotted.items()}):
        merged = merge(merged, each)
    return merged


def sample(rng, count):
    xi = rng.uniform(-1, 1, (count, 2))
    return xi, xi[:, ::-1] * 1.5


def blocks_of(root, page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (root / "docs" / page).read_text(), re.DOTALL)


def write_named_blocks(root, page, folder):
    """Save each block that opens with a file's name, and return the other Python blocks."""
    others = []
    for block in (*blocks_of(root, page), *blocks_of(root, page, "yaml")):
        if named := re.match(r"# (\S+\.(?:py|yaml))\n", block):
            assert len(block.splitlines()) <= 30
            (folder / named[1]).write_text(block)
        elif block in blocks_of(root, page):
            others.append(block)
    return others


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"training.scheme": "underdamped", "network.blocks": 2, "training.minibatch": 4},
        {"training": {"sigma_start": 2, "scheme": "leimkuhler_matthews"}, "compute.kernels": "torch"},
    ],
)
def test_stepping_gives_the_bits_of_train(changes):
    run, trainer = mfnode.train(spec(changes)), mfnode.Trainer(spec(changes))
    for s, counts in zip(run["s"].values[1:], [(1, 2), (3,), (1, 1, 1), (3,)], strict=True):
        for count in counts:
            trainer.step(count)
        assert trainer.s == s
        np.testing.assert_array_equal(trainer.theta, run["theta"].sel(s=s))
        np.testing.assert_array_equal(trainer.cost(), run["cost_train"].sel(s=s))
    np.testing.assert_array_equal(trainer.cost(holdout=True), run["cost_holdout"].sel(s=s))


def test_a_trainer_goes_past_its_time_as_a_longer_run_would():
    trainer = mfnode.Trainer(spec(training__time=0.5))
    trainer.step(2)
    fork = copy.deepcopy(trainer)
    fork.theta *= 2
    fork.step(3)
    trainer.step(10)
    np.testing.assert_array_equal(trainer.theta, mfnode.train(SPEC)["theta"].sel(s=1.2))


def test_the_drift_is_the_gradient_of_the_cost_at_particles_set_by_hand():
    trainer = mfnode.Trainer(spec(PLAIN, network__blocks=2))
    trainer.step(2)
    drift, costs = trainer.drift()[1, 2, 7, 0].item(), []
    for shift in (1e-6, -2e-6):
        trainer.theta[1, 2, 7, 0] += shift
        costs.append(trainer.cost()[1, 1].item())
    assert (costs[0] - costs[1]) / 2e-6 * 5 * 3 == pytest.approx(drift, rel=1e-6)
    trainer.theta, trainer.sigma = 0.5, 0
    before = trainer.theta - 0.1 * trainer.drift()
    trainer.step()
    torch.testing.assert_close(trainer.theta, before)


def test_a_run_that_a_callback_stops_or_changes_is_not_taken_for_the_whole(tmp_path):
    whole, path = mfnode.train(SPEC), tmp_path / "run.nc"
    xr.testing.assert_equal(mfnode.train(SPEC, callback=lambda trainer: trainer.cost()), whole)
    stopped = mfnode.train(SPEC, path, callback=lambda trainer: trainer.s >= 0.6).load()
    xr.testing.assert_equal(stopped, whole.sel(s=slice(0.6)))
    xr.testing.assert_equal(mfnode.train(SPEC, path).load(), whole)
    changed = mfnode.train(SPEC, path, callback=lambda trainer: setattr(trainer, "theta", 1.0)).load()
    assert (changed["theta"].sel(s=1.2) == 1).all()
    xr.testing.assert_equal(mfnode.train(SPEC, path).load(), whole)


def test_named_parameters_and_a_module_train_as_flat_ones():
    def flat(t, x, a, zeta):
        return a[9:15].view(2, 3) @ torch.tanh(a[:6].view(3, 2) @ x + a[6:9])

    def named(t, x, a, zeta):
        return a["v"] @ torch.tanh(a["w"] @ x + a["b"])

    block = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 2, bias=False))
    forms = [
        (mfnode.Problem(15, flat, sample=sample), [2] * 9 + [8] * 6),
        (mfnode.Problem({"w": (3, 2), "b": 3, "v": (2, 3)}, named, sample=sample), {"w": 2, "b": 2, "v": 8}),
        (mfnode.Problem.from_module(block, sample=sample), {"0": 2, "2.weight": 8}),
    ]
    runs = [mfnode.train(spec(problem=problem, prior__kappa=kappa)) for problem, kappa in forms]
    assert {run.attrs["kernels"] for run in runs} == {"cpu"}
    assert list(runs[2]["param"].values[[1, 6, 14]]) == ["0.weight[0,1]", "0.bias[0]", "2.weight[1,2]"]
    for run in runs[1:]:
        np.testing.assert_allclose(run["theta"], runs[0]["theta"], atol=1e-5)


def test_a_module_may_take_the_time_and_hold_fixed_tensors_and_a_prior_takes_names():
    class Field(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain, self.fixed = nn.Parameter(torch.ones(())), nn.Linear(3, 2).requires_grad_(False)

        def forward(self, time, y):
            return self.gain * self.fixed(torch.cat([y, time.expand(len(y), 1)], dim=1))

    module, prior = Field(), mfnode.Prior(lambda a: 2 * a["gain"] ** 2)
    w, b = module.fixed.weight.double(), module.fixed.bias.double()
    by_hand = mfnode.Problem(1, lambda t, x, a, zeta: a * (w[:, :2] @ x + w[:, 2] * t + b), sample=sample)
    ours = mfnode.train(spec(PLAIN, problem=mfnode.Problem.from_module(module, sample=sample, prior=prior)))
    assert list(ours["param"].values) == ["gain"]
    np.testing.assert_allclose(ours["theta"], mfnode.train(spec(PLAIN, problem=by_hand))["theta"], atol=1e-12)


def test_a_mistake_in_a_module_is_named_with_its_line():
    class Wrong(nn.Linear):
        def forward(self, x):
            return x @ self.weights

    with pytest.raises(mfnode.UserError, match=r"test_library\.py, line \d+ \(return x @ self\.weights\)"):
        mfnode.Trainer(spec(problem=mfnode.Problem.from_module(Wrong(2, 2), sample=sample)))
    with pytest.raises(
        mfnode.UserError, match=r"test_library\.py, line \d+: phi must return .* \[2\].*\[3\]"
    ):
        mfnode.Trainer(spec(problem=mfnode.Problem.from_module(nn.Linear(2, 3), sample=sample)))
    with pytest.raises(mfnode.UserError, match=r"Dropout.*\.eval\(\)"):
        mfnode.Problem.from_module(nn.Sequential(nn.Linear(2, 2), nn.Dropout()))


def test_a_changed_object_is_trained_again_and_an_unchanged_one_is_not(tmp_path):
    edge, path = {"at": 50.0}, tmp_path / "run.nc"
    problem = mfnode.Problem(2, lambda t, x, a, zeta: a.clamp(max=edge["at"]) * x, sample=sample)

    def written():
        mfnode.train(spec(PLAIN, problem=problem), path).close()
        return path.stat().st_ino, path.stat().st_mtime_ns

    first = written()
    assert written() == first
    edge["at"] = 60.0  # no trial point would show this
    assert written() != first


def test_independent_layers_are_coupled_as_shared_ones_are():
    shared = mfnode.Trainer(spec(network__particles=600)).theta
    apart = mfnode.Trainer(spec(network__particles=600, init__layers="independent")).theta
    smaller = mfnode.Trainer(spec(network__blocks=2, init__layers="independent")).theta
    assert torch.equal(apart[:, 0], shared[:, 0])
    assert torch.equal(smaller, apart[:, :, :10])
    np.testing.assert_allclose(np.cov(apart.transpose(0, 1).flatten(1)), np.eye(3) / 4, atol=4 * 0.35 / 73)


def test_a_start_from_an_array_a_file_or_a_slice_of_a_run(tmp_path):
    np.save(tmp_path / "start.npy", cloud := np.arange(15.0).reshape(5, 3) / 8)
    for source in (cloud, torch.tensor(cloud), cloud.tolist(), tmp_path / "start.npy"):
        np.testing.assert_array_equal(mfnode.Trainer(spec({"init.from": source})).theta[2, 1], cloud)
    with pytest.raises(mfnode.UserError, match=r"init\.from: .*\[3, 5\].*\[3, 3, 5, 3\]"):
        mfnode.Trainer(spec({"init.from": cloud.T}))
    whole = mfnode.train(SPEC)
    carried = mfnode.train(spec({"init.from": whole.sel(s=0.6), "training.time": 0.6}))
    np.testing.assert_array_equal(carried["theta"], whole["theta"].sel(s=slice(0.6, None)))


def test_annealing_follows_its_schedule_and_carries_on_exactly():
    cooling = {"training": {"sigma_start": 1.6, "sigma": 0.1, "anneal_time": 0.8}}
    by_hand = mfnode.Trainer(spec(PLAIN))
    for step in range(12):
        by_hand.sigma = max(0.1, 1.6 / math.sqrt(2) ** step)
        by_hand.step()
    whole = mfnode.train(spec(PLAIN, cooling))
    np.testing.assert_allclose(whole["theta"].sel(s=1.2), by_hand.theta, atol=1e-12)
    first = mfnode.train(spec(PLAIN, cooling, training__time=0.3))
    rest = mfnode.train(spec(PLAIN, cooling, {"init.from": first, "training.time": 0.9}))
    np.testing.assert_array_equal(rest["theta"][:, -1], whole["theta"][:, -1])


def test_the_preconditioned_example_keeps_the_invariant_law(root):
    """Without data the law is the prior. Eight particles would be 25% too narrow without the divergence term."""
    kappa = np.array([1.0, 30.0, 900.0])
    changes = {
        "replicates": 256,
        "prior.kappa": kappa.tolist(),
        "network": {"layers": 1, "particles": 8},
        "training": {"sigma": 1, "time": 8, "step": 0.02, "drift_scale": 0, "checkpoint_at": []},
    }
    run = mfnode.train(spec(changes, training__scheme=f"{root}/examples/preconditioned.py:Preconditioned"))
    ratio = (run["theta"].isel(s=-1) ** 2 * kappa).mean().item()
    assert ratio == pytest.approx(1, abs=4 * math.sqrt(2 / (256 * 8 * 3)) + 0.02)


def test_an_own_scheme_resumes_with_its_state(root, tmp_path, monkeypatch):
    write_named_blocks(root, "library.md", tmp_path)
    own = spec(training__scheme=f"{tmp_path}/heavy_ball.py:HeavyBall", compute__save_every=0)
    whole, save = mfnode.train(own), slices.Slice.save

    def interrupted(self):
        save(self)
        if self.about["step"] == 5:
            raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(slices.Slice, "save", interrupted)
        mfnode.train(own, tmp_path / "run.nc")
    xr.testing.assert_equal(mfnode.train(own, tmp_path / "run.nc").load(), whole)
    assert whole["momentum"].std() > 0


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("return state.theta - h * force", "line 3: step must return an mfnode.State"),
        ("return mfnode.State(state.theta - h * forse)", "line 4 .*NameError"),
        ("return mfnode.State(state.theta + torch.randn_like(z))", "line 3: .*Take all noise from z"),
        ("return mfnode.State(state.theta - state.theta.mean(0))", "line 3: step mixes the systems"),
        ("return mfnode.State(state.theta, {'v': z})", r"line 3: step kept \['v'\]"),
    ],
)
def test_a_mistake_in_a_scheme_is_named_with_its_line(tmp_path, step, message):
    head = (
        "import mfnode, torch\nclass Mine(mfnode.Scheme):\n    def step(self, state, force, h, z, z_next):\n"
    )
    (tmp_path / "mine.py").write_text(f"{head}        {step}\n")
    with pytest.raises(mfnode.UserError, match=rf"mine\.py, {message}"):
        mfnode.Trainer(spec(training__scheme=f"{tmp_path}/mine.py:Mine"))


def test_the_page_runs_and_an_own_study_is_rehearsed_and_followed(root, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.py").write_text("\n".join(write_named_blocks(root, "library.md", tmp_path)))
    runpy.run_path("page.py")
    apart = [float(line.split()[1]) for line in capsys.readouterr().out.splitlines()[-3:]]
    assert np.log2(apart[0] / apart[2]) / 2 == pytest.approx(1, abs=0.25)  # the heavy ball is of first order

    config, study = yaml.safe_load((tmp_path / "config.yaml").read_text()), tmp_path / "spread.py"
    run_studies(config, tmp_path, report=True)
    (row,) = pd.read_csv("results/claims.csv").itertuples()
    assert (row.study, row.verdict) == ("Spread", "confirmed")
    assert "The cost fluctuates" in (tmp_path / "results/report.html").read_text()

    study.write_text(study.read_text().replace("margin=0.15", "margin=0.2"))
    assert {stage for stage, _, _ in status.due(Plan(config, [], tmp_path))} == {
        "analyse",
        "figure",
        "report",
    }
    study.write_text(study.read_text().replace('["cost_train"]', '["cost"]'))
    with pytest.raises(mfnode.UserError, match=r"spread\.py, line 18 .*KeyError"):
        Plan(config, [], tmp_path)


def test_a_fixed_sample_is_the_law_where_a_study_needs_a_population(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import mfnode\ndef build(d):\n"
        "    draw = lambda rng, count: (rng.normal(size=(count, d)), rng.normal(size=(count, d)))\n"
        "    return mfnode.Problem(1, lambda t, x, a, zeta: a * x, sample=draw)\n"
    )
    own = {"kind": "custom", "factory": f"{tmp_path}/mine.py:build", "arguments": {"d": 3}}
    law = mfnode.train(spec(PLAIN, problem=own, data__samples="population"))
    drawn = mfnode.train(spec(PLAIN, problem=own, problem__nodes=1024))
    assert law["xi"].shape == (3, 1024, 3)
    assert np.isin(drawn["xi"], law["xi"]).all()
    config = {
        "base": spec(problem=own, replicates=16),
        "studies": [{"kind": "cost_sampling"}, {"kind": "contraction"}],
    }
    jobs = Plan(config, [], tmp_path).jobs
    assert [
        jobs["analyse", name, 0].task.spec.problem.nodes for name in ("cost_sampling", "contraction")
    ] == [1024, None]


def test_a_modules_rates_from_the_manual(root, tmp_path, monkeypatch, trials_in_process):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.py").write_text("\n".join(write_named_blocks(root, "own-problem.md", tmp_path)))
    runpy.run_path("page.py")
    found = run_studies(yaml.safe_load((tmp_path / "config.yaml").read_text()), tmp_path)
    slopes = [each["estimate"].values[each["statistic"].values == "slope"][0] for each in found.values()]
    assert slopes == pytest.approx([-1, 2], abs=0.25)
