"""An output goes where the user means, replaces no other result, and can be read beside xarray's own files."""

import json
import logging
from pathlib import Path

import dask
import numpy as np
import pytest
import torch
import xarray as xr
from click.testing import CliRunner

import mfnode
from mfnode.cli import commands
from mfnode.store import netcdf

SPEC = {"replicates": 2, "problem": {"dim": 1}, "data": {"holdout": 0}, "training": {"time": 0.2}}


@pytest.fixture(autouse=True)
def enter_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("handlers", "propagate", "level"):  # a command configures this logger
        logger = logging.getLogger("mfnode")
        monkeypatch.setattr(logger, name, getattr(logger, name))


def invoke(*arguments):
    return CliRunner().invoke(commands, arguments, catch_exceptions=False)


def get_stored_seed(path):
    return json.loads(xr.load_dataset(path).attrs["spec"])["seed"]


def test_tilde_means_the_home_directory_in_every_path():
    mfnode.train(SPEC, "~/run.nc").close()
    actual = mfnode.train(SPEC | {"seed": 1}, "~/run.nc").load()
    xr.testing.assert_equal(actual, mfnode.train(SPEC | {"seed": 1}))
    Path("home/spec.yaml").write_text(json.dumps(SPEC | {"init": {"from": "~/run.nc"}}))
    assert not invoke("train", "~/spec.yaml", "-o", "~/continued.nc").exit_code
    assert not invoke("distance", "~/run.nc", "~/continued.nc", "-o", "~/distance.nc").exit_code
    assert Path("home/distance.nc").exists() and not Path("~").exists()


@pytest.mark.parametrize(("name", "output"), [("train", "run.nc"), ("optimum", "optimum.nc")])
def test_default_output_never_replaces_the_result_of_another_spec(name, output):
    def write_spec(file, seed):
        Path(file).write_text(json.dumps(SPEC | {"seed": seed, "problem": {"kind": "linear_quadratic"}}))

    write_spec("a.yaml", 1)
    write_spec("b.yaml", 2)
    assert not invoke(name, "a.yaml").exit_code
    rejected = invoke(name, "b.yaml")
    assert (
        rejected.exit_code
        and "holds the result of a.yaml" in rejected.output
        and get_stored_seed(output) == 1
    )
    write_spec("a.yaml", 3)
    assert not invoke(name, "a.yaml").exit_code and get_stored_seed(output) == 3
    assert not invoke(name, "b.yaml", "-o", output).exit_code and get_stored_seed(output) == 2


def test_clean_leaves_a_result_that_is_being_saved(monkeypatch):
    run, seal = mfnode.train(SPEC), netcdf.seal
    monkeypatch.setattr(netcdf, "seal", lambda path: mfnode.clean() or seal(path))
    mfnode.distance(run, run, "distance.nc")
    assert not xr.load_dataset("distance.nc")["w2t"].any()


def test_threads_read_our_dataset_and_xarrays_together():
    spec = SPEC | {"network": {"particles": 512}, "training": {"time": 1, "checkpoint_every": 1}}
    mfnode.train(spec, "copy.nc").close()
    for _ in range(4):
        with mfnode.train(spec, "run.nc") as run, xr.open_dataset("copy.nc", chunks={}) as copy:
            chunks = {"s": 1, "t": 1}
            difference = abs(run["theta"].chunk(chunks) - copy["theta"].chunk(chunks)).max()
            assert difference.compute(scheduler="threads", num_workers=8) == 0


def test_sampler_may_read_netcdf_in_dask_threads():
    xr.Dataset({"rows": (("row", "column"), np.random.default_rng(0).normal(size=(64, 2)))}).to_netcdf(
        "rows.nc"
    )

    def sample(rng, count):
        with xr.open_dataset("rows.nc", chunks={"row": 16}) as file, dask.config.set(scheduler="threads"):
            rows = file["rows"].values[rng.integers(64, size=count)]
        return rows[:, :1], rows[:, 1:]

    problem = mfnode.Problem(1, lambda t, x, a, zeta: a * torch.tanh(x), sample=sample)
    run = mfnode.train(SPEC | {"problem": problem, "compute": {"kernels": "torch"}})
    assert np.isin(run["xi"], xr.load_dataset("rows.nc")["rows"].astype("float32")).all()
