"""File systems, limits and mistakes that other people's machines bring."""

import errno
import fcntl
import os
import resource
import shutil
import stat
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from filelock import SoftFileLease

import mfnode
from mfnode.measures import transport
from mfnode.pipeline import scheduler
from mfnode.pipeline.config import file_names
from mfnode.pipeline.plan import Plan
from mfnode.prices import limits
from mfnode.spec.merging import merge
from mfnode.store import atomic, slices

SPEC = {
    "replicates": 2,
    "problem": {"dim": 1},
    "data": {"samples": 8, "holdout": 8},
    "network": {"layers": 2, "particles": 4},
    "training": {"time": 0.4, "step": 0.1, "checkpoint_every": 2},
    "compute": {"device": "cpu", "save_every": 0},
}


def failing(code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, 524])
def test_no_flock_and_no_sync_of_folders(tmp_path, monkeypatch, code):
    whole, sync = mfnode.train(SPEC), os.fsync
    monkeypatch.setattr(fcntl, "flock", failing(code))

    def sync_of_files_only(descriptor):
        is_folder = stat.S_ISDIR(os.fstat(descriptor).st_mode)
        return failing(errno.EINVAL)() if is_folder else sync(descriptor)

    monkeypatch.setattr(os, "fsync", sync_of_files_only)
    xr.testing.assert_equal(mfnode.train(SPEC, tmp_path / "run.nc").load(), whole)
    assert [path.name for path in tmp_path.iterdir()] == ["run.nc"]


def test_a_dead_job_on_another_node_loses_its_lease(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(atomic, "LEASE_SECONDS", 1.0)
    monkeypatch.setattr(atomic.log, "propagate", True)
    marker = atomic.beside(tmp_path / "run.nc", "lease")
    with SoftFileLease(marker, lease_duration=1.0):
        text = marker.read_text()
    assert os.uname().nodename in text
    marker.write_text(text.replace(os.uname().nodename, "other-node"))
    with caplog.at_level("INFO", "mfnode"):
        assert mfnode.train(SPEC, tmp_path / "run.nc").sizes["s"] == 3
    assert "Waiting for another process" in caplog.text


def test_hdf5_is_told_not_to_lock_before_it_is_loaded(tmp_path):
    """HDF5 would refuse a file on which another process holds a lock."""
    mfnode.train(SPEC, tmp_path / "run.nc").close()
    environment = {name: value for name, value in os.environ.items() if name != "HDF5_USE_FILE_LOCKING"}
    code = "import mfnode, netCDF4; netCDF4.Dataset('run.nc')"
    with (tmp_path / "run.nc").open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True)


@pytest.mark.parametrize("failures", [1, 2])
def test_a_read_error_does_not_cost_the_resume_point(tmp_path, monkeypatch, failures):
    whole, save, load, saved = mfnode.train(SPEC), slices.Slice.save, slices._load, []

    def interrupted_at_step_3(self):
        save(self)
        saved.append(self.about["step"])
        if saved[-1] == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(slices.Slice, "save", interrupted_at_step_3)
    with pytest.raises(KeyboardInterrupt):
        mfnode.train(SPEC, tmp_path / "run.nc")
    monkeypatch.setattr(slices.Slice, "save", lambda self: saved.append(self.about["step"]))
    errors = [failing(errno.EIO)] * failures
    monkeypatch.setattr(slices, "_load", lambda path: (errors.pop() if errors else load)(path))
    if failures > 1:
        with pytest.raises(mfnode.UserError, match="It is kept"):
            mfnode.train(SPEC, tmp_path / "run.nc")
    xr.testing.assert_equal(mfnode.train(SPEC, tmp_path / "run.nc").load(), whole)
    assert saved[:3] == [1, 2, 3]
    assert min(saved[3:], default=3) == 3


def test_an_output_replaces_only_a_file_of_its_own_kind(tmp_path):
    run, other, spec = tmp_path / "a.nc", tmp_path / "b.nc", tmp_path / "spec.yaml"
    for path in (run, other):
        mfnode.train(SPEC, path).close()
    spec.write_text("seed: 1")
    xr.Dataset({"mine": 1}).to_netcdf(tmp_path / "mine.nc")
    for output in (spec, other, tmp_path / "mine.nc"):
        before = output.read_bytes()
        with pytest.raises(mfnode.UserError, match="another name"):
            mfnode.distance(run, run, output)
        assert output.read_bytes() == before
    for _ in range(2):
        mfnode.distance(run, run, tmp_path / "distance.nc")


def test_awkward_names_of_outputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert mfnode.train(SPEC, "x" * 240 + ".nc").sizes["s"] == 3
    for output, message in ((".", "is a folder"), ("x" * 300, "too long")):
        with pytest.raises(mfnode.UserError, match=message):
            mfnode.train(SPEC, output)


def test_clean_in_a_folder_that_cannot_be_changed(tmp_path, monkeypatch):
    (tmp_path / ".a.nc.mfnode-draft-0").touch()
    monkeypatch.setattr(os, "unlink", failing(errno.EROFS))
    with pytest.raises(mfnode.UserError, match=r"cannot clean .*Read-only"):
        mfnode.clean(tmp_path)


def test_a_distance_between_slices_is_a_slice_of_the_distance(tmp_path):
    a, b = (mfnode.train(SPEC | {"seed": seed}) for seed in (0, 1))
    whole = mfnode.distance(a, b)["w2t"]
    a.isel(s=-1).to_netcdf(tmp_path / "last.nc")
    xr.testing.assert_equal(mfnode.distance(tmp_path / "last.nc", b)["w2t"], whole.isel(s=[-1]))
    xr.testing.assert_equal(mfnode.distance(a.isel(replicate=1), b)["w2t"], whole.isel(replicate=[1]))
    with pytest.raises(mfnode.UserError, match="every t"):
        mfnode.distance(a.isel(t=0), b)


def test_block_selects_costs_and_particle_block_their_particles():
    run = mfnode.train(merge(SPEC, {"network.blocks": 2}))
    xr.testing.assert_identical(run.sel(block=1), run.isel(block=1))
    assert run["theta"].where(run["particle_block"] == 1, drop=True).sizes["particle"] == 4


@pytest.mark.parametrize("spread", [1e-7, 1e7])
def test_exact_transport_scales_with_its_clouds(spread):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((30, 2)), rng.standard_normal((45, 2))
    scaled = transport.exact(spread * a, spread * b, None, None)
    assert scaled / spread**2 == pytest.approx(transport.exact(a, b, None, None), rel=1e-9)


@pytest.mark.parametrize("source", ["cgroup 1", "cgroup 2", "ulimit"])
def test_the_memory_limit_is_that_of_the_process(tmp_path, monkeypatch, source):
    line, file = "0::/a/b", "a/memory.max"
    if source == "cgroup 1":
        line, file = "4:memory:/a/b", "memory/a/memory.limit_in_bytes"
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("max" if source == "ulimit" else "1000000000\n")
    (tmp_path / "membership").write_text(line)
    monkeypatch.setattr(limits, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    if source == "ulimit":
        monkeypatch.setattr(resource, "getrlimit", lambda _: (2 * 10**9, -1))
    with pytest.raises(mfnode.UserError, match=f"GB of memory, and .*{source.split()[0]}"):
        mfnode.train(merge(SPEC, {"network.particles": 2**21}), tmp_path / "run.nc")


def test_all_that_will_be_refused_is_refused_at_once_and_before_training(tmp_path):
    large = {"network.particles": 8193, "data.samples": "population"}
    studies = [
        {"kind": "contraction", "set": large},
        {"kind": "explore", "set": large},
        {"kind": "chaos_particles", "levels": [8193, 16386], "reference": 32772},
        {"kind": "nothing"},
    ]
    with pytest.raises(mfnode.UserError) as refusal:
        Plan({"base": {"replicates": 16, "problem": {"dim": 1}}, "studies": studies}, [], tmp_path)
    for words in (
        "'contraction'",
        "'explore'",
        "'chaos_particles'",
        "studies.3.kind",
        "Lower network.particles",
    ):
        assert words in str(refusal.value)


def test_exact_transport_is_in_the_price(tmp_path):
    def seconds(particles):
        config = {
            "base": {"replicates": 16, "network.particles": particles},
            "studies": [{"kind": "contraction"}],
        }
        return Plan(config, [], tmp_path).jobs["analyse", "contraction", 0].price.seconds

    assert seconds(2048) > 20 * seconds(64)


def test_names_that_would_share_a_file_do_not():
    names = file_names(["опыт", "тест", "A", "a", "plain name"])
    assert len({name.lower() for name in names}) == 5
    assert names[-1] == "plain_name"


def test_an_old_python_is_refused_and_leaves_nothing_behind(root, tmp_path):
    for name in ("install", "pyproject.toml", "constraints.txt"):
        shutil.copy(root / name, tmp_path)
    (old := tmp_path / "python3.9").write_text(
        "#!/bin/sh\nexit 1\n"
    )  # its answer to the question of its version
    old.chmod(0o755)
    done = subprocess.run([tmp_path / "install"], env=os.environ | {"PYTHON": str(old)}, capture_output=True)
    assert done.returncode
    assert b"needs Python 3.14" in done.stderr
    assert not (tmp_path / ".venv").exists()


def test_dask_does_not_wait_for_ever_for_a_worker(monkeypatch):
    local = scheduler._local_cluster
    monkeypatch.setattr(scheduler, "_slurm_cluster", lambda workers: local(0))  # a queue that starts none
    monkeypatch.setenv("MFNODE_DASK_WAIT", "0.3")
    with pytest.raises(mfnode.UserError, match="no worker"), scheduler.scheduler("slurm"):
        xr.DataArray([1.0]).chunk().sum().compute()
