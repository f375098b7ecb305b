import json
import random
import subprocess
import sys
import time
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import torch
import xarray as xr

import mfnode
from mfnode.spec import load_spec
from mfnode.spec.merging import merge
from mfnode.store import slices
from mfnode.training import shapes
from mfnode.training.train import train

SPEC = {
    "replicates": 3,
    "problem": {"dim": 1},
    "data": {"samples": 20, "holdout": 30},
    "network": {"layers": 3, "particles": 5},
    "training": {"time": 1.2, "step": 0.1, "checkpoint_every": 3},
    "compute": {"device": "cpu"},
}


def run(folder, name, **changes):
    dotted = {key.replace("__", "."): value for key, value in changes.items()}
    return mfnode.train(merge(SPEC, dotted), folder / f"{name}.nc").load()


def test_a_run_file_has_the_documented_schema(tmp_path):
    run(tmp_path, "a", training__traced=2, network__blocks=2)
    file = xr.load_dataset(tmp_path / "a.nc")
    assert dict(file["theta"].sizes) == {"replicate": 3, "s": 5, "t": 3, "particle": 10, "param": 3}
    assert list(file["s"]) == [0, 0.3, 0.6, 0.9, 1.2]
    assert list(file["param"]) == ["a1[0]", "a2[0,0]", "b[0]"]
    assert list(file["theta"]["particle_block"]) == [0] * 5 + [1] * 5
    assert all(variable.attrs["long_name"] for variable in file.variables.values())
    assert json.loads(file.attrs["spec"])["training"]["noise_step"] == 0.1
    x, cloud = file["xi"].values[1, :, 0], file["theta"].values[1, -1, :, 5:]
    for a1, a2, b in cloud.transpose(0, 2, 1):
        x = x + (a1 * np.tanh(a2 * x[:, None] + b)).mean(1) / 3
    miss = x - file["zeta"].values[1, :, 0]
    np.testing.assert_allclose(file["cost_train"].values[1, -1, 1], (miss**2).mean(), rtol=1e-5)
    np.testing.assert_allclose(file["x"].values[1, -1, 1, -1, :, 0], x[:2], atol=1e-5)
    np.testing.assert_allclose(file["adjoint"].values[1, -1, 1, -1, :, 0], 2 * miss[:2], atol=1e-5)


def test_checkpoints_and_replicate_slices_change_no_bit(tmp_path, monkeypatch):
    whole = run(tmp_path, "a")
    monkeypatch.setattr(shapes, "SLICE", 1)
    dense = run(tmp_path, "b", training__checkpoint_every=1, replicates=2, compute__save_every=0)
    xr.testing.assert_equal(dense.sel(s=whole["s"]), whole.isel(replicate=[0, 1]))


@pytest.mark.parametrize("scheme", ["euler_maruyama", "leimkuhler_matthews", "underdamped"])
def test_a_run_carried_on_equals_a_longer_one(tmp_path, scheme):
    same = {"training__scheme": scheme, "training__minibatch": 4, "network__blocks": 2}
    whole = run(tmp_path, "whole", **same)
    run(tmp_path, "first", training__time=0.6, **same)
    second = run(tmp_path, "second", training__time=0.6, init={"from": str(tmp_path / "first.nc")}, **same)
    np.testing.assert_array_equal(second["theta"], whole["theta"].sel(s=slice(0.6, None)))


def test_a_failed_write_keeps_the_work_for_its_own_spec_alone(tmp_path, monkeypatch):
    whole, write, calls = run(tmp_path, "whole"), slices._write, []

    def fail_once(path, arrays):
        calls.append(path)
        write(Path("/dev/null/full") if len(calls) == 12 else path, arrays)

    monkeypatch.setattr(slices, "_write", fail_once)
    with pytest.raises(mfnode.UserError, match="cannot write"):
        run(tmp_path, "a", compute__save_every=0)
    assert not (tmp_path / "a.nc").exists()
    (leftover,) = tmp_path.glob(".a.nc.*partial*")
    xr.testing.assert_equal(run(tmp_path, "a", seed=1), run(tmp_path, "other", seed=1))
    assert list(leftover.glob("*/state.npz"))
    xr.testing.assert_equal(run(tmp_path, "a", compute__save_every=0), whole)
    assert sum(path.name == "state.npz" for path in calls) <= 13  # twelve steps, so none was done twice


def test_clean_removes_leftovers_and_no_result(tmp_path):
    run(tmp_path, "a")
    (leftover := tmp_path / ".a.nc.mfnode-partial-0").mkdir()
    (leftover / "state.npz").write_bytes(b"12345")
    assert mfnode.clean(tmp_path) == 5
    assert not leftover.exists()
    assert not train(load_spec(SPEC), tmp_path / "a.nc")  # still up to date


def test_kills_and_a_second_writer_leave_the_unbroken_result(tmp_path):
    long = {"training.time": 4000, "training.checkpoint_every": 1000, "compute.save_every": 0.01}
    (tmp_path / "spec.yaml").write_text(json.dumps(merge(SPEC, long)))
    whole = mfnode.train(tmp_path / "spec.yaml", tmp_path / "whole.nc").load()
    line, rng = [sys.executable, "-m", "mfnode", "train", "spec.yaml", "-o", "run.nc"], random.Random(0)

    def saved():
        return [path.stat().st_mtime_ns for path in tmp_path.glob(".run.nc*/*/state.npz")]

    for _ in range(3):
        before, process = saved(), subprocess.Popen(line, cwd=tmp_path)
        while process.poll() is None and saved() == before:
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.03))
        process.kill()
        process.wait()
    both = [
        subprocess.Popen(line, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        for _ in "ab"
    ]
    said = "".join(process.communicate()[0] for process in both)
    assert (said.count("Resuming"), said.count("Wrote"), said.count("up to date")) == (1, 1, 1)
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "run.nc"), whole)


def test_training_does_not_replace_its_own_spec(tmp_path):
    (spec := tmp_path / "spec.yaml").write_text("seed: 1")
    with pytest.raises(mfnode.UserError, match="another name"):
        mfnode.train(spec, spec)
    assert spec.read_text() == "seed: 1"


def test_a_diverged_run_is_not_published(tmp_path):
    spec = {
        "problem": {"kind": "linear_quadratic"},
        "training": {"step": 1, "time": 200},
        "prior": {"kappa": 2},
    }
    with pytest.raises(mfnode.UserError, match=r"diverged at step \d+.*smaller training\.step"):
        mfnode.train(spec, tmp_path / "run.nc")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu_is_an_error(tmp_path):
    with pytest.raises(mfnode.UserError, match=r"compute\.device"):
        run(tmp_path, "a", compute__device="cuda")


@pytest.mark.parametrize(
    ("damage", "message"),
    [("cut", "truncated"), ("flip", "corrupt"), ("foreign", "not written by"), ("newer", "Upgrade")],
)
def test_a_damaged_file_gives_no_numbers(tmp_path, damage, message):
    theta, good, bad = run(tmp_path, "a")["theta"].values, tmp_path / "a.nc", tmp_path / "bad.nc"
    content = bytearray(good.read_bytes())
    if damage == "flip":
        content[content.rindex(theta[-1, -1, -1].tobytes())] ^= 1
    bad.write_bytes(content[: len(content) // 2] if damage == "cut" else content)
    if damage == "foreign":
        xr.Dataset({"theta": ("x", [1.0])}).to_netcdf(bad)
    if damage == "newer":
        with netCDF4.Dataset(bad, "a") as file:
            file.format_version = 3
    with pytest.raises(mfnode.UserError, match=message):
        mfnode.distance(good, bad)


def test_a_version_1_file_opens_and_carries_on(tmp_path, root):
    stored = root / "tests/fixtures/run_v1.nc"
    assert xr.load_dataset(stored).attrs["format_version"] == 1
    assert mfnode.certify(stored)["virial"].notnull().all()
    carried = run(tmp_path, "a", init={"from": str(stored)})
    assert mfnode.distance(stored, run(tmp_path, "b"))["w2t"].max() < 1e-4
    np.testing.assert_array_equal(carried["theta"][:, 0], xr.load_dataset(stored)["theta"][:, -1])
