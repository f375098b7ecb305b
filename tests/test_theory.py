"""The studies against exact values and independent routes."""

import json
import math

import numpy as np
import pytest
import torch
import xarray as xr
import yaml

import mfnode
from mfnode.measures import estimates
from mfnode.pipeline.references import influence, rough
from mfnode.problems.linear_quadratic.exact import Solution
from mfnode.report.claims import rows
from mfnode.spec import Spec
from mfnode.spec.merging import merge
from mfnode.theory import gibbs, lipschitz
from mfnode.training.build import build
from mfnode.training.sample import in_memory

LAW = {
    "replicates": 16,
    "data": {"samples": "population", "holdout": "population"},
    "network": {"layers": 4, "particles": 16},
}
LINEAR = merge(
    LAW,
    {
        "problem.kind": "linear_quadratic",
        "prior.kappa": 2,
        "training": {"sigma": 0.8, "time": 2, "step": 0.1},
    },
)
BOUNDED = merge(
    LAW,
    {"problem.kind": "bounded", "prior.kappa": 64, "training": {"sigma": 0.465, "time": 0.4, "step": 0.02}},
)
# The step meets (21), which is h < 0.00427 here.
PROVED = merge(BOUNDED, {"training": {"time": 0.1, "step": 0.004}})


def claims(study):
    """The rows that have a verdict. Every row's recipe must give its estimate."""
    table = rows(study)
    for row in table[np.isfinite(table["estimate"])].itertuples():
        assert float(eval(row.recipe, {"np": np, "ds": study})) == pytest.approx(row.estimate, rel=1e-6)
    return table[table["role"] == "claim"]


@pytest.mark.parametrize(
    "study",
    [
        {"kind": "chaos_particles", "levels": [4, 8, 16], "reference": 64, "long_level": 0},
        {"kind": "chaos_samples", "levels": [2, 4, 8], "long_level": 0, "constant_runs": 0},
        {"kind": "step_size", "levels": [0.05, 0.1, 0.2], "refinement": 2},
    ],
)
def test_each_linear_quadratic_error_has_its_exact_value(run_study, study):
    found = run_study(merge(LINEAR, {"replicates": 400}), **study)
    for ratio in (found["error"] / found["error_exact"]).values.T:
        estimate = estimates.mean(ratio)
        assert abs(estimate.value - 1) < 4 * estimate.error < 0.3


def test_the_predicted_constants_are_those_of_the_closed_form():
    spec = Spec.parse(merge(LINEAR, {"data.samples": 64, "replicates": 4}))
    exact, predicted = Solution(spec), influence.make(spec, {})
    response = -2 * np.linalg.solve(exact.stiffness, exact.C.T)  # of the layers' means, to the sample's e
    mean = exact.optimum().mean.ravel()
    slope = 2 * exact.dt * (exact.C.T @ (exact.dt * exact.C @ mean + exact.e) + exact.r * mean)
    over_depth = response.reshape(exact.n, exact.p, -1).mean(0)
    assert float(predicted["mean_constant"]) == pytest.approx(
        np.trace(over_depth @ exact.Sigma @ over_depth.T), rel=5e-3
    )
    assert float(predicted["cost_constant"]) == pytest.approx(
        slope @ response @ exact.Sigma @ response.T @ slope, rel=5e-3
    )


def test_a_grids_lines_act_as_their_centres_of_mass():
    built = build(Spec.parse(merge(LAW, {"problem.dim": 1})))
    data, lines = in_memory(built, range(1)), gibbs.axes(built.prior, 2, 7)
    support = gibbs.grid(built.network, data, built.prior, 1.0, 4, lines)
    log_weight = torch.from_numpy(np.random.default_rng(0).normal(size=(1, 4, 7**3))).log_softmax(-1)
    points, weight = influence._few_points(support, log_weight, 7)
    assert points.shape[2] == 7**2
    assert float(built.network.cost(points, data, weight)) == pytest.approx(support.cost(log_weight), 1e-12)


def test_a_constant_that_symmetry_holds_at_zero_has_no_estimate(run_study):
    spec = merge(LAW, {"problem": {"dim": 1, "bias": False}, "training": {"time": 0.2, "step": 0.1}})
    found = run_study(
        spec, kind="chaos_samples", levels=[2, 4], long_level=0, constant_runs=4, constant_size=8
    )
    (row,) = rows(found).query("statistic == 'constant of 1/N₁'").itertuples()
    assert row.verdict == "inconclusive" and "symmetry" in row.reason
    assert np.isnan([row.estimate, row.low, row.high]).all()


def test_the_costs_derivatives_are_those_of_a_quadratic():
    spec = Spec.parse(merge(LINEAR, {"problem.r": 0}))
    built, exact = build(spec), Solution(spec)
    eta = torch.tensor([[[1.0, -2.0], [0.5, 3.0]]], dtype=torch.float64)
    theta = torch.zeros(1, 4, 3, 2, dtype=torch.float64)
    first, second = lipschitz.derivatives(built.network, theta, in_memory(built, range(1)), eta)
    one, other = (exact.dt * exact.C @ np.tile(point, 4) for point in eta[0].numpy())
    assert [first.item(), second.item()] == pytest.approx([2 * exact.e @ one, 2 * one @ other], rel=1e-3)


def test_the_rough_start_has_exponent_one_half():
    sums = [rough.weierstrass(np.arange(n) / n).mean() for n in (4, 8, 16, 32)]
    np.testing.assert_allclose(np.diff(np.log2(-np.diff(sums))), -0.5)


def test_a_plan_ends_its_interval_at_the_target_and_writes_all_four_choices(run_study, tmp_path):
    levels = {"particles": [8, 16, 32, 64], "reference": 512, "samples": [4, 8, 16, 32, 64], "data_sets": 400}
    base = merge(LINEAR, {"replicates": 64, "training": {"step": 0.05, "time": 3}})
    study = run_study(base, kind="generalisation", constant_runs=0, steps=[0.0125, 0.025, 0.05], **levels)
    ratio = claims(study).set_index("statistic").loc["ratio to exact"]
    assert abs(ratio["estimate"] - 1) < ratio["tolerance"]
    for target in (1e-1, 1e-2, 1e-3):
        planned = mfnode.plan(study, target, tmp_path / "spec.yaml")
        written = yaml.safe_load((tmp_path / "spec.yaml").read_text())
        chosen = [
            written["data"]["samples"],
            written["network"]["particles"],
            *map(written["training"].get, ("step", "time")),
        ]
        assert chosen == [planned[key][0] for key in ("samples", "particles", "step", "time")]
        assert 0.3 < Solution(Spec.parse(written)).cost_error() / target < 1
        assert (planned["high"] <= target * (1 + 1e-9)).all()
        assert planned["work"][0] < planned["work"][1]
    study["verdict"][0] = "fails here"
    with pytest.raises(mfnode.UserError, match="did not hold"):
        mfnode.plan(study, 1e-2)


def test_study_files_of_the_last_release_still_give_rows_and_plans(root):
    old = xr.load_dataset(root / "tests/fixtures/generalisation_v1.nc")
    assert list(rows(old)["verdict"]) == list(old["verdict"].values)
    assert set(rows(old)["hypotheses"]) == {"unknown"}
    assert mfnode.plan(old, 1e-2)["high"][0] <= 1e-2


def test_both_sides_of_theorem_3_agree(run_study):
    found = run_study(merge(BOUNDED, {"network.particles": 256, "training.time": 0.16}), kind="descent")
    np.testing.assert_allclose(found["descent"], found["dissipation"], rtol=0.02)
    assert (found["objective"].diff("s") < 0).all()
    fall = claims(found).iloc[1]
    assert abs(fall["estimate"] - fall["expected"]) < fall["tolerance"] < fall["expected"] / 2


def test_a_grid_that_cannot_follow_the_flow_does_not_count_against_theorem_3(run_study):
    base = merge(LINEAR, {"replicates": 4, "network.layers": 2, "training": {"time": 0.4, "step": 0.05}})
    coarse, steep = (run_study(merge(base, {"prior.mean": mean}), kind="descent") for mean in (0, 30))
    assert abs(coarse["estimate"][0] - 1) > 0.02
    assert coarse["verdict"][0] == "inconclusive"
    assert list(steep["verdict"]) == ["not applicable"]


@pytest.mark.parametrize(
    ("base", "study", "verdict"),
    [
        (PROVED, {"kind": "step_size", "refinement": 4}, "sharper"),
        (PROVED, {"kind": "depth", "levels": [4, 8, 16], "reference": 64}, "confirmed"),
        (PROVED, {"kind": "depth", "levels": [4, 8, 16], "reference": 64, "start": "rough"}, "confirmed"),
        (BOUNDED, {"kind": "lipschitz"}, "confirmed"),
        (BOUNDED, {"kind": "picard"}, "confirmed"),
        (BOUNDED, {"kind": "moments"}, "confirmed"),
        (BOUNDED, {"kind": "contraction"}, "sharper"),
    ],
)
def test_a_study_supports_its_claim_where_the_hypotheses_are_proved(run_study, base, study, verdict):
    found = claims(run_study(base, **study))
    assert set(zip(found["verdict"], found["hypotheses"], strict=True)) == {(verdict, "proved")}


def test_the_priors_own_rate_is_that_of_its_linear_recursion(run_study):
    table = rows(run_study(BOUNDED, kind="contraction"))
    own = table[table["array"] == "prior_alone"]["estimate"].item()
    assert own == pytest.approx(-2 * math.log(1 - 0.02 * 0.465**2 * 64 / 2) / 0.02, rel=1e-4)
    assert own < table["estimate"][0]


def test_lemma_26_fails_for_a_field_that_is_unbounded_in_the_parameters(run_study):
    (row,) = claims(run_study(LINEAR, kind="lipschitz")).itertuples()
    assert (row.verdict, row.hypotheses, row.theorem) == ("fails here", "violated", "Lemma 26")


def test_dimension_tests_both_rates_and_both_constants(run_study):
    base = {
        "replicates": 32,
        "problem.nodes": 16,
        "network.layers": 1,
        "training": {"time": 0.5, "step": 0.1},
    }
    study = run_study(merge(LAW, base), kind="dimension", dims=[1, 3], levels=[8, 16, 32], reference=256)
    found = claims(study).set_index("array")
    assert [list(study[name]) for name in ("d", "p")] == [[1, 3], [3, 15]]
    assert list(found.loc["w2t", "at"].map(json.loads)) == [{"p": 3}, {"p": 15}]
    assert list(found.loc["w2t", "estimate"]) == pytest.approx([-2 / 3, -2 / 15], abs=0.2)
    assert list(found.loc["cost", "estimate"]) == pytest.approx([-1, -1], abs=0.25)
    assert found.loc["constant_7", "low"] > 0


def test_a_sweep_over_a_grid_has_each_key_as_a_coordinate(run_study):
    base = merge(LINEAR, {"replicates": 2, "network.layers": 2, "training": {"time": 1, "sigma": 0}})
    grid = {"problem.r": [0.1, 0.4], "training.scheme": ["euler_maruyama"]}
    study = run_study(
        base,
        kind="sweep",
        key="training.step",
        levels=[0.05, 0.1],
        along={"training.time": [2, 1]},
        grid=grid,
    )
    claims(study)
    assert study["cost_train"].dims == ("replicate", "level", *grid)
    assert list(study["training.time"]) == [2, 1]
    # Every mode of a squared distance relaxes at 4 r or faster, and the prior has no pull without noise.
    assert (study["contraction"] > 4 * study["problem.r"]).all()
    assert (study["contraction"].diff("problem.r") > 0).all()
    assert abs(study["prior_rate"]).max() < 1e-6
    assert json.loads(rows(study)["at"].iloc[-1]) == {
        "training.step": 0.1,
        "problem.r": 0.4,
        "training.scheme": "euler_maruyama",
    }
