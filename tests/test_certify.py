"""The verdict on a run's stationarity, and the stop for a cost that blows up."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner

import mfnode
from mfnode.cli import commands
from mfnode.errors import Diverged
from mfnode.spec import load_spec
from mfnode.spec.merging import merge
from mfnode.training.divergence import require_sound_cost

TESTS = Path(__file__).parent
BENCHMARK = runpy.run_path(str(TESTS.parent / "benchmarks/certify.py"))
LINEAR = {
    "problem": {"kind": "linear_quadratic"},
    "data": {"samples": 16, "holdout": 0},
    "network": {"layers": 2},
}


@pytest.fixture(scope="module")
def run():
    return mfnode.train(merge(LINEAR, {"network.particles": 256, "network.blocks": 2, "replicates": 2}))


@pytest.mark.parametrize("name", [name for name, *_ in BENCHMARK["cases"]() if name.startswith("linear:")])
def test_a_seeded_part_of_the_benchmark(name):
    spec, differs = next(case[1:] for case in BENCHMARK["cases"]() if case[0] == name)
    counts = BENCHMARK["verdicts"](merge(spec, {"data.samples": 16, "network.layers": 2}), differs, 6, 4)
    if name.endswith("converged"):
        assert counts["not stationary"] == 0
        assert counts["stationary"] >= 5
    else:
        assert counts["stationary"] == 0
        assert counts["not stationary"] >= 3


def test_a_run_that_only_wanders_is_told_to_lower_its_step():
    problem = {"kind": "custom", "factory": f"{TESTS}/cases/optima.py:pendulum"}
    network = {"horizon": 5, "layers": 25, "particles": 16}
    spec = {
        "replicates": 2,
        "problem": problem,
        "data": {"samples": "population", "holdout": 0},
        "network": network,
    }
    spec = merge(spec, {"prior.kappa": 1, "training": {"sigma": 0.05, "time": 30, "step": 0.01}})
    run = mfnode.train(merge(spec, {"training.checkpoint_every": 1000}))
    with pytest.raises(mfnode.UserError, match="--spec"):
        mfnode.certify(run)
    found = mfnode.certify(run, spec)
    assert found.attrs["verdict"] == "not stationary"
    assert "Lower training.step" in found.attrs["reason"]


def test_too_few_particles_are_undecided():
    weak = {
        "problem.kind": "bounded",
        "prior.kappa": 64,
        "training": {"sigma": 0.465, "time": 1, "step": 0.02},
    }
    for particles in (1, 8):
        found = mfnode.certify(
            mfnode.train(merge(LINEAR, {**weak, "replicates": 1, "network.particles": particles}))
        )
        assert found.attrs["verdict"] == "undecided"
        assert "network.particles" in found.attrs["reason"]


@pytest.mark.parametrize(
    ("selection", "verdict"),
    [
        ({}, "stationary"),
        ({"replicate": 1, "s": -1}, "stationary"),
        ({"replicate": [1], "s": slice(None, None, -1), "block": 0}, "stationary"),
        ({"s": 0}, "not stationary"),
        ({"particle": slice(20)}, "undecided"),
    ],
)
def test_a_selection_is_judged_alike_in_memory_and_saved(run, tmp_path, selection, verdict):
    part = run.isel(selection)
    found = mfnode.certify(part)
    assert found.attrs["verdict"] == verdict
    assert found["replicate"].values.tolist() == np.atleast_1d(part["replicate"]).tolist()
    part.to_netcdf(tmp_path / "part.nc")
    said = CliRunner().invoke(commands, ["certify", str(tmp_path / "part.nc")]).output
    assert said == f"{verdict}: {found.attrs['reason']}\n"


@pytest.mark.parametrize(
    "selection",
    [
        {"t": 0},
        {"t": [0]},
        {"param": [0]},
        {"sample": slice(4)},
        {"state": [0]},
        {"target": [0]},
        {"s": slice(0)},
    ],
)
def test_a_selection_that_is_no_run_is_refused(run, selection):
    with pytest.raises(mfnode.UserError, match="Select"):
        mfnode.certify(run.isel(selection))


def test_a_run_under_another_sigma_is_not_stationary(run):
    spec = merge(json.loads(run.attrs["spec"]), {"training.sigma": 1.0})
    edited = run.drop_vars("attribute_digest").assign_attrs(spec=json.dumps(spec))
    assert mfnode.certify(edited).attrs["verdict"] == "not stationary"


@pytest.mark.parametrize("name", ["run_v1.nc", "blocks_v1.nc"])
def test_files_of_format_1(name):
    path = TESTS / "fixtures" / name
    found = mfnode.certify(path)
    assert found["virial"].notnull().all()
    xr.testing.assert_identical(found, mfnode.certify(xr.load_dataset(path)))


def test_an_optimum_is_refused():
    with pytest.raises(mfnode.UserError, match="is an optimum"):
        mfnode.certify(TESTS / "fixtures/optimum_v1.nc")


def test_a_cost_that_blows_up_stops_the_run(tmp_path):
    with pytest.raises(Diverged, match=r"cost has risen.*training\.step"):
        mfnode.train(
            {"problem": {"kind": "linear_quadratic"}, "training": {"step": 0.8}}, tmp_path / "run.nc"
        )
    assert not (tmp_path / "run.nc").exists()


AT_REST = {"A": [[0]], "B": [[1]], "r": 0, "xi_mean": [0], "xi_std": 0, "zeta_std": 0}


@pytest.mark.parametrize(
    "changes",
    [
        {"problem.zeta_mean": [0], "init.scale": 0, "prior.kappa": 1e-3, "training.sigma": 30},  # heat
        {
            "problem.zeta_mean": [100],
            "init": {"scale": 0, "shift": 100},
            "training.sigma": 1,
        },  # the prior's pull
    ],
)
def test_a_sound_run_whose_cost_rises_from_zero_is_not_stopped(changes):
    spec = merge(LINEAR, {"problem": AT_REST, "replicates": 256, "network.particles": 1})
    cost = mfnode.train(merge(spec, changes))["cost_train"]
    assert cost.isel(s=0).max() == 0
    assert cost.max() > 1000


def test_each_system_is_judged_alone_and_a_cost_may_be_negative():
    spec, room = load_spec({}), np.zeros(2)
    require_sound_cost(spec, 1, np.array([-1e3, 1e6]), np.array([5.0, 2e6]), room)
    with pytest.raises(Diverged, match="from 1 to 100"):
        require_sound_cost(spec, 1, np.array([1.0, 1e6]), np.array([100.0, 1.0]), room)
