"""Suspended and killed processes, `mfnode clean`, and projects that several users share."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from base64 import urlsafe_b64encode
from contextlib import suppress

import psutil
import pytest
import xarray as xr

import mfnode
from mfnode.pipeline import launch
from mfnode.pipeline.local import run_studies
from mfnode.pipeline.plan import Plan
from mfnode.pipeline.rules import Rules
from mfnode.store import atomic, slices

SPEC = {
    "replicates": 4,
    "problem": {"dim": 1},
    "data": {"samples": 8, "holdout": 8},
    "network": {"layers": 2, "particles": 4},
    "training": {"time": 0.4, "step": 0.1, "checkpoint_every": 2},
    "compute": {"device": "cpu", "save_every": 0},
}
CONFIG = {"base": SPEC, "studies": [{"kind": "moments"}]}


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def suspend_after_first_save(monkeypatch, directory, second_writer):
    """Simulate Ctrl-Z after a resume point: the leases expire, and `second_writer` runs in another thread."""
    save, errors = slices.Slice.save, []

    def run_second_writer():
        try:
            second_writer()
        except BaseException as error:
            errors.append(error)

    def save_and_suspend(self, **options):
        save(self, **options)
        monkeypatch.setattr(slices.Slice, "save", save)
        for lease_file in directory.rglob(".*.mfnode-lease"):
            lease_file.unlink()
        (thread := threading.Thread(target=run_second_writer)).start()
        thread.join()

    monkeypatch.setattr(slices.Slice, "save", save_and_suspend)
    return errors


def test_suspended_writer_accepts_the_result_of_the_second(tmp_path, monkeypatch):
    expected, output = mfnode.train(SPEC), tmp_path / "run.nc"
    errors = suspend_after_first_save(monkeypatch, tmp_path, lambda: mfnode.train(SPEC, output).close())
    xr.testing.assert_equal(mfnode.train(SPEC, output).load(), expected)
    assert not errors
    assert [path.name for path in tmp_path.iterdir()] == ["run.nc"]


def test_suspended_job_accepts_the_results_of_a_second_workflow(tmp_path, monkeypatch):
    expected = run_studies(CONFIG, tmp_path / "unbroken")["moments"]
    errors = suspend_after_first_save(monkeypatch, tmp_path, lambda: run_studies(CONFIG, tmp_path))
    xr.testing.assert_equal(run_studies(CONFIG, tmp_path)["moments"], expected)
    assert not errors


def test_writer_that_lost_its_lease_publishes_nothing(tmp_path):
    output, lease_file = tmp_path / "result", atomic.beside(tmp_path / "result", "lease")

    def write_and_lose_lease():
        with atomic.only_writer(output), atomic.publishing(output) as draft:
            draft.write_text("first")
            lease_file.unlink()
            lease_file.write_text("second holder")

    with pytest.raises(atomic.LeaseLostError, match="suspended"):
        write_and_lose_lease()
    assert not output.exists()
    assert lease_file.read_text() == "second holder"


def write_unfinished_run(directory, hostname, age):
    """Leave a resume point of 5 bytes, and a lease that `hostname` last refreshed `age` seconds ago."""
    (partial := directory / ".run.nc.mfnode-partial-0").mkdir(parents=True)
    (partial / "state.npz").write_bytes(b"12345")
    lease_file = atomic.beside(directory / "run.nc", "lease")
    with atomic.lease(lease_file):
        record = lease_file.read_text()
    lease_file.write_text(record.replace(os.uname().nodename, hostname))
    os.utime(lease_file, (time.time() - age,) * 2)
    return lease_file


def test_clean_frees_the_work_of_dead_jobs_on_any_host(tmp_path, monkeypatch):
    monkeypatch.setattr(atomic, "LEASE_SECONDS", 0.5)
    write_unfinished_run(tmp_path / "killed last month", "other-node", age=3e6)
    write_unfinished_run(tmp_path / "killed just now", "other-node", age=0)
    write_unfinished_run(tmp_path / "suspended here", os.uname().nodename, age=3e6)
    live_lease = write_unfinished_run(tmp_path / "running", "other-node", age=3600)  # its clock is slow
    monkeypatch.setattr(time, "sleep", lambda _: os.utime(live_lease))  # the heartbeat
    monkeypatch.setenv("HOME", str(tmp_path))
    assert mfnode.clean("~") == 10
    assert {path.parent.name for path in tmp_path.glob("*/.*")} == {"running", "suspended here"}


def test_clean_deletes_only_what_mfnode_wrote(tmp_path):
    run_studies(CONFIG, tmp_path)
    (unused_data,) = tmp_path.glob("results/data/*.nc")
    run_studies(CONFIG | {"base": SPEC | {"seed": 1}}, tmp_path)
    (tmp_path / "results/.cache").mkdir()
    (tmp_path / "results/.cache/mine").write_text("mine")
    xr.Dataset({"mine": 1}).to_netcdf(tmp_path / "results/data/survey-0123456789abcdef.nc")
    (tmp_path / "results/data/notes.json").write_text('{"files": 3}')
    (tmp_path / ".notes.mfnode-ideas.txt").write_text("mine")
    (tmp_path / ".link.mfnode-partial-0").symlink_to(tmp_path / "results")
    before = set(tmp_path.rglob("*"))
    mfnode.clean(tmp_path)
    assert before - set(tmp_path.rglob("*")) == {unused_data}


def test_trigger_files_of_another_user_are_replaced_and_not_modified(tmp_path):
    """Only its owner may set a file's times, or write to it under a umask of 022."""
    rules = Rules(Plan(CONFIG, root=tmp_path), gpus_offered=False)
    rules.compare_with_files()
    triggers, originals = tmp_path / ".snakemake/mfnode/stamps", {}
    for trigger in triggers.iterdir():
        (link := tmp_path / trigger.name).hardlink_to(trigger)
        originals[link] = link.stat().st_mtime_ns, link.read_text()
    run_studies(CONFIG, tmp_path)
    rules.compare_with_files()
    assert originals == {link: (link.stat().st_mtime_ns, link.read_text()) for link in originals}
    assert (triggers / "train-moments-0").stat().st_mtime == 1
    assert (triggers / "report--0").read_text() != (tmp_path / "report--0").read_text()


@pytest.mark.parametrize(("gpu_count", "expected"), [("0", "0"), ("2", "1")])
def test_job_without_the_fork_server_knows_whether_it_has_a_gpu(tmp_path, gpu_count, expected):
    (package := tmp_path / "mfnode/pipeline").mkdir(parents=True)
    (package.parent / "__init__.py").touch()
    (package / "job.py").write_text("import os; print(os.environ['MFNODE_GPU_JOB'], end='')")
    environment = {"PYTHONPATH": str(tmp_path), "MFNODE_GPU_JOB": gpu_count}
    assert (
        subprocess.check_output([sys.executable, "-P", launch.__file__], env=environment, text=True)
        == expected
    )


def test_killed_module_workflow_ends_its_job_and_can_be_run_again(root, tmp_path):
    """A module has no fork server, so this is also the route that jobs take on macOS."""
    endless = SPEC | {"training": {"time": 9e4, "step": 0.1, "checkpoint_every": 10**6}}
    manifest, snakefile = "study/results/runs/moments/part-0.json", tmp_path / "Snakefile"
    command = [sys.executable, "-m", "snakemake", "--cores", "1", manifest]

    def write_snakefile(spec):
        config = json.dumps(CONFIG | {"base": spec, "job_minutes": 1e6})
        snakefile.write_text(
            f"module study:\n    snakefile: {str(root / 'Snakefile')!r}\n    config: {config}\n"
            "    prefix: 'study'\n\nuse rule * from study as study_*\n"
        )

    write_snakefile(endless)
    with psutil.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as workflow:
        jobs = []
        try:
            wait_until(lambda: list(tmp_path.glob("study/results/runs/*/.*partial*/*/state.npz")))
            jobs = workflow.children(recursive=True)
            second = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
            assert "LockException" in second.stdout + second.stderr  # a live workflow keeps its lock
            workflow.send_signal(signal.SIGKILL)
            wait_until(lambda: not any(map(is_running, jobs)), timeout=30)
        finally:
            for process in filter(is_running, [workflow, *jobs]):
                process.kill()

    # As if the kill had come between the job's rename and Snakemake's record of it
    assert (tmp_path / ".snakemake/incomplete" / urlsafe_b64encode(manifest.encode()).decode()).exists()
    (tmp_path / manifest).write_text("{}")
    write_snakefile(SPEC)
    rerun = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert rerun.returncode == 0, rerun.stderr
    assert (tmp_path / "study/results/runs/moments/run.nc").exists()
