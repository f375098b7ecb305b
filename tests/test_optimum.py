"""The optimum against other routes to it, and the studies that rest on it."""

import dataclasses
import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from click.testing import CliRunner

import mfnode
from mfnode import problems
from mfnode.cli import commands
from mfnode.dynamics.schemes import EulerMaruyama
from mfnode.prices.references import of_reference
from mfnode.prices.runs import of_run
from mfnode.spec import load_spec
from mfnode.spec.merging import merge
from mfnode.theory.gibbs import NotFound
from mfnode.theory.optimum import gaussian, grid, particles, routes
from mfnode.training.build import build
from mfnode.training.sample import in_memory

FILE = Path(__file__).parent / "cases/optima.py"
KNOWN = runpy.run_path(str(FILE))
LAW = {"replicates": 16, "data": {"samples": "population", "holdout": 0}, "network": {"layers": 4}}
LINEAR = merge(LAW, {"problem.kind": "linear_quadratic", "prior.kappa": 2, "training.sigma": 0.8})
NONLINEAR = merge(LAW, {"problem.dim": 1, "prior.kappa": 4, "training.sigma": 0.5**0.5})
CONTRACTIVE = merge(NONLINEAR, {"prior": {"kappa": 64, "mean": [0, 1.5, 0.5]}, "training.sigma": 0.125**0.5})
BOUNDED = merge(
    LAW,
    {
        "problem.kind": "bounded",
        "prior.kappa": 64,
        "network": {"layers": 2, "particles": 512},
        "training": {"sigma": 0.465, "time": 0.8, "step": 0.02},
    },
)


def custom(name, sigma, kappa=4, **network):
    problem = {"kind": "custom", "factory": f"{FILE}:{name}"}
    return merge(LAW, {"problem": problem, "prior.kappa": kappa, "training.sigma": sigma, "network": network})


def by(route, spec):
    built = build(load_spec(spec))
    return route.find(built, in_memory(built, range(1)))


def assert_found(found, exact):
    cost, error = found["cost_train"].item(), found["cost_error"].item()
    assert abs(cost - exact) <= 4 * error <= 0.01 * exact


def claims(study):
    table = study[["of", "role", "tests", "verdict", "reason", "remedy"]].to_dataframe()
    return table[table.role == "claim"].set_index("of")


@pytest.mark.parametrize("route", [None, gaussian, grid])
def test_three_routes_give_the_linear_quadratic_values(route):
    spec = merge(LINEAR, {"network.layers": 8})
    law = by(route, spec) if route else routes.of_spec(build(load_spec(spec)))
    mean = (law.weight[0, 0] @ law.theta[0, 0]).tolist()
    expected = [-2.27600174, 0.54737447, 2 * 0.380952381, 2.82445869, 5.64558681]
    assert [*mean, law.spread, law.cost, law.entropy] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("spec", "cost", "entropy"), [(CONTRACTIVE, 0.6884, "2.51"), (NONLINEAR, 0.6337, "0.876")]
)
def test_the_nonlinear_optimum(spec, cost, entropy):
    found = mfnode.optimum(spec)
    assert found["cost_train"].item() - 0.09 == pytest.approx(cost, abs=1e-4)
    assert f"{found['entropy'].item():.3g}" == entropy


def test_low_noise_beyond_three_parameters():
    found, (cost, spread) = mfnode.optimum(custom("shift", 0.05, layers=1)), KNOWN["shift_optimum"](0.05, 4)
    assert_found(found, cost)
    assert found["spread"].item() == pytest.approx(spread)
    assert found["theta"].weighted(found["weight"]).var("particle").sum() == pytest.approx(spread)


def test_the_pendulum():
    found = mfnode.optimum(custom("pendulum", 0.05, kappa=1, horizon=5, layers=25))
    assert_found(found, KNOWN["pendulum_cost"](0.05, 1, 5, 25))


def test_a_custom_linear_quadratic_problem_with_80_parameters():
    built_in = merge(LAW, {"problem": KNOWN["linear_keys"](80), "training.sigma": 0.05, "network.layers": 2})
    exact = problems.solution(load_spec(built_in)).optimum().cost
    assert_found(mfnode.optimum(custom("linear_80", 0.05, layers=2)), exact)


@pytest.mark.parametrize(("params", "method"), [(1, "grid"), (6, "average over training")])
def test_a_law_that_is_not_gaussian_at_low_noise(params, method):
    found = mfnode.optimum(custom(f"saturating_{params}", 0.05, layers=1))
    assert method in found.attrs["method"]
    assert_found(found, params * KNOWN["saturating_cost"](0.05, 4))


def test_particles_agree_with_the_grid_whatever_the_specs_training():
    spec = merge(NONLINEAR, {"training.sigma": 1.5, "network.layers": 2})
    trained, exact = by(particles, spec), by(grid, spec)
    assert abs(trained.cost - exact.cost) <= 4 * trained.cost_error <= 0.01 * exact.cost
    assert abs(trained.spread - exact.spread) <= 4 * trained.spread_error <= 0.1 * exact.spread
    other = {"seed": 5, "init.shift": 3, "network.particles": 2, "training": {"step": 0.25, "minibatch": 1}}
    assert by(particles, merge(spec, other)).cost == trained.cost


def test_a_local_minimum_is_not_taken_for_the_optimum(monkeypatch):
    found = mfnode.optimum(custom("two_wells_1", 0.2, layers=1))
    assert "local minima" in found.attrs["method"]
    assert found["cost_train"].item() < 0.9  # the well that the prior falls into costs 1.2
    monkeypatch.setattr(particles, "WORK", 0)
    monkeypatch.setattr(particles, "_SURE_STEPS", 512)
    with pytest.raises(mfnode.UserError, match=r"settle apart.*not known"):
        mfnode.optimum(custom("two_wells_4", 0.4, layers=1))


def test_the_command_writes_a_file_and_replaces_no_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("spec.yaml").write_text("problem: {kind: linear_quadratic}\nreplicates: 1\ntraining: {time: 0.1}")
    run = mfnode.train("spec.yaml", "run.nc")
    for _ in range(2):
        assert "±" in CliRunner().invoke(commands, ["optimum", "spec.yaml"]).output
    stored = xr.load_dataset("optimum.nc")
    assert stored["cost_error"].dims == stored["cost_train"].dims == ("replicate", "s")
    data = mfnode.Trainer("spec.yaml").langevin.data.to(torch.float64)  # the sample, and not the law
    theta = torch.from_numpy(stored["theta"].values[0])
    assert build(load_spec("spec.yaml")).network.cost(theta, data) == pytest.approx(
        stored["cost_train"].item()
    )
    for name, cause in (("run.nc", "trained run"), ("spec.yaml", "input")):
        assert cause in CliRunner().invoke(commands, ["optimum", "spec.yaml", "-o", name]).output
    run.close()
    with pytest.raises(mfnode.UserError, match=r"training\.sigma"):
        mfnode.optimum({"training": {"sigma": 0}})


@pytest.mark.parametrize("drift_scale", [1, 0.5, 0])
def test_only_the_right_drift_supports_what_was_learnt(run_study, drift_scale):
    spec = merge(LINEAR, {"replicates": 6, "network": {"layers": 1, "particles": 512}})
    spec = merge(spec, {"training": {"drift_scale": drift_scale, "time": 5, "step": 0.1}})
    cost = claims(run_study(spec, kind="gibbs")).loc["cost J"]
    assert (cost.tests, cost.verdict) == ("learning", "confirmed" if drift_scale == 1 else "fails here")


def test_a_wrong_noise_scale_is_a_miss(run_study, monkeypatch):
    step, plain = EulerMaruyama.step, {"replicates": 8, "compute.kernels": "torch"}
    monkeypatch.setattr(
        EulerMaruyama,
        "step",
        lambda self, *rest: step(dataclasses.replace(self, sigma=self.sigma * 2**0.5), *rest),
    )
    found = claims(run_study(merge(BOUNDED, plain), kind="gibbs"))
    assert found.loc["variance of the particles"].verdict == "contradicted"


def test_an_unsettled_run_is_inconclusive_and_its_reason_works(run_study):
    spec = merge(BOUNDED, {"replicates": 8, "network.particles": 1024, "training.time": 0.2})
    early = claims(run_study(spec, kind="gibbs"))
    assert set(early.verdict) == {"inconclusive"}
    remedy = json.loads(early.loc["cost J"].remedy)
    assert list(remedy) == ["training.time"]
    later = claims(run_study(merge(spec, remedy), kind="gibbs"))
    assert later.loc["variance of the particles"].verdict == "confirmed"
    assert not later.reason.str.contains("settled").any()


def test_studies_carry_on_without_an_optimum(run_study, monkeypatch):
    def refuse(built):
        raise NotFound("Starts settle apart. Raise training.sigma.")

    monkeypatch.setattr(routes, "of_spec", refuse)
    spec = merge(BOUNDED, {"replicates": 8, "network.particles": 1024})
    found = claims(run_study(spec, kind="gibbs"))
    assert found.verdict.tolist() == ["inconclusive", "inconclusive", "confirmed"]
    assert found.reason.iloc[0] == "Starts settle apart. Raise training.sigma."
    drawn = run_study(merge(spec, {"replicates": 1024}), kind="cost_sampling")
    assert drawn["verdict"].item() == "confirmed"
    assert "prior" in drawn.attrs["notes"]
    assert "no bias to show" in run_study(spec, kind="schemes", levels=[0.01, 0.02, 0.04]).attrs["notes"]


def test_draws_from_the_optimum_give_the_exact_error_of_the_cost(run_study):
    spec = merge(custom("shift", 0.5, layers=1), {"replicates": 2048})
    found = run_study(spec, kind="cost_sampling", draws=256)
    mean, variance = 1 / (1.01 + 0.25), 1 / (0.16 + 4)
    # To first order the error is the mean of (2 (m - 1) a + r a^2) over the draws, in each of four dimensions.
    constant = 4 * ((2 * (mean - 1) + 0.02 * mean) ** 2 * variance + 2 * 0.01**2 * variance**2)
    assert 256 * found["error"].sel(particles=256).mean() == pytest.approx(constant, rel=0.1)


def test_the_papers_scheme_has_the_exact_first_order_bias(run_study):
    spec = merge(LINEAR, {"replicates": 4, "network": {"layers": 1, "particles": 2048}, "training.time": 48})
    found = run_study(spec, kind="schemes", levels=[0.06, 0.12, 0.24])
    h, omega = 1 / found["work"], 0.84
    exact = 0.1 * 2 * 0.64 / omega * (1 / (2 - h * omega) - 1 / 2)  # r p times the excess of the variance
    np.testing.assert_allclose(found["euler_maruyama_change"].mean("replicate"), np.diff(exact), rtol=0.1)
    for scheme in ("leimkuhler_matthews", "underdamped"):
        assert (found[f"{scheme}_change"].mean("replicate") < np.diff(exact) / 3).all()


def test_a_reference_is_priced_by_its_own_work():
    short = load_spec(merge(NONLINEAR, {"replicates": 1, "problem.dim": 4, "training.time": 0.05}))
    long, shape = short.changed({"training.time": 80}), build(short).shape
    price = of_reference("optimum", short, shape)
    assert price == of_reference("optimum", long, shape)
    assert price.seconds > 1000 * of_run(short, shape).seconds
