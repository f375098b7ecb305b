"""The cluster profile and dask-jobqueue on a real one-node SLURM."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import xarray as xr

import mfnode
from mfnode.pipeline.local import run_studies
from mfnode.pipeline.plan import Plan

ready = (
    shutil.which("slurmctld")
    and importlib.util.find_spec("snakemake_executor_plugin_slurm")
    and os.geteuid() == 0
)
pytestmark = [
    pytest.mark.skipif(
        not (ready and os.environ.get("CI")),
        reason="needs SLURM, the slurm extra, root and CI=true; .ci/run sets that up",
    ),
    pytest.mark.xdist_group("slurm"),
]
# This cluster has no accounting, and its jobs are short. Other sites should not copy these options.
QUICK = ("--slurm-status-command", "squeue", "--slurm-init-seconds-before-status-checks", 2)
PROFILE = ("run", "--profile", "profiles/slurm", *QUICK, "--seconds-between-status-checks", 1)


@pytest.fixture(scope="module")
def inside(root):
    with tempfile.TemporaryDirectory(prefix="slurm") as folder:
        script = ["bash", str(root / "tests/minislurm.sh"), folder]
        try:
            subprocess.run([*script, "up"], check=True)
            yield [*script, "exec"]
        finally:
            subprocess.run([*script, "down"], check=False)


def submitted(inside, folder):
    """Each job's rule, or its group, whether it asked for a GPU, and its partition."""
    listed = subprocess.run([*inside, "scontrol", "show", "job", "-o"], capture_output=True, text=True).stdout
    ours = [line.replace(str(folder), "") for line in listed.splitlines() if str(folder) in line]
    return [
        (
            re.search(r"slurm_logs/(?:rule_)?([a-z]+)", line)[1],
            "gres/gpu" in line or "gres:gpu" in line,
            re.search(r"Partition=(\w+)", line)[1],
        )
        for line in ours
    ]


def test_a_long_run_is_spread_over_jobs_and_equals_the_local_one(inside, command, tmp_path):
    base = {"replicates": 4, "problem": {"dim": 2}, "data": {"samples": 512}, "training": {"time": 40}}
    config = {"base": base, "studies": [{"kind": "moments"}]}
    half = Plan(config).jobs["train", "moments", 0].price.seconds / 60 / 1.9
    (tmp_path / "config.yaml").write_text(json.dumps(config | {"job_minutes": half}))
    # Without a retry, a job that the partition's DefMemPerCPU kills or stalls fails the workflow.
    options = (
        "--retries 0 --default-resources slurm_partition=short --set-resources train:slurm_partition=long"
    )
    command(tmp_path, *PROFILE, *options.split(), "--until", "analyse", before=inside)
    jobs = [(rule, partition) for rule, _, partition in submitted(inside, tmp_path)]
    assert jobs.count(("train", "long")) > 1
    assert set(jobs) == {("sample", "short"), ("train", "long"), ("group", "short")}
    run_studies(config, tmp_path / "local")
    for file in ("runs/moments/run.nc", "studies/moments.nc"):
        xr.testing.assert_equal(
            *(xr.load_dataset(tmp_path / top / file) for top in ("results", "local/results"))
        )


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs the cluster's GPUs to be stand-ins")
@pytest.mark.parametrize("gpu_option", [("--resources", "gpu=2"), ("--set-resources", "train:gpu=2")])
def test_training_asks_for_a_gpu_and_does_not_take_the_cpu_instead(
    inside, command, root, tmp_path, gpu_option
):
    (tmp_path / "config.yaml").write_text(json.dumps({"studies": [{"kind": "contraction"}]}))
    command(
        tmp_path,
        *PROFILE,
        *gpu_option,
        "--slurm-partition-config",
        root / "profiles/slurm/partitions.yaml",
        "--retries",
        0,
        "--until",
        "train",
        before=inside,
        ok=False,
    )
    assert submitted(inside, tmp_path) == [("sample", False, "short"), ("train", True, "gpu")]
    assert "GPU" in (tmp_path / "results/logs/train_contraction_0.log").read_text()
    assert not list(tmp_path.glob("results/runs/*/*.nc"))


def test_a_cancelled_job_resumes(inside, command, tmp_path):
    base = {
        "problem": {"dim": 1},
        "data": {"samples": 64},
        "training": {"time": 8000, "checkpoint_every": 1000},
        "compute": {"save_every": 0.05},
    }
    (tmp_path / "config.yaml").write_text(json.dumps({"base": base, "studies": [{"kind": "contraction"}]}))
    with ThreadPoolExecutor() as pool:
        running = pool.submit(command, tmp_path, *PROFILE, "--until", "train", before=inside)
        while not running.done() and not list(tmp_path.glob("results/runs/*/.*partial*/*/state.npz")):
            time.sleep(0.02)
        subprocess.run([*inside, "scancel", "--me"], check=True)
        running.result()
    assert "Resuming" in (tmp_path / "results/logs/train_contraction_0.log").read_text()
    run = xr.load_dataset(tmp_path / "results/runs/contraction/from_prior.nc")
    xr.testing.assert_equal(
        run["theta"], mfnode.train(json.loads(run.attrs["spec"]), tmp_path / "whole.nc")["theta"]
    )


def test_dask_jobqueue_gives_the_same_study(inside, command, tmp_path):
    config, study = {"studies": [{"kind": "contraction"}]}, "results/studies/contraction.nc"
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    on_threads = run_studies(config, tmp_path)["contraction"]
    (tmp_path / study).unlink()
    command(tmp_path, "run", study, before=inside, MFNODE_DASK="slurm")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / study), on_threads)


def test_dask_replaces_a_worker_whose_job_ends(inside, tmp_path):
    script = """
import subprocess, time
from distributed import default_client
from mfnode.pipeline.scheduler import scheduler
import dask, os
with dask.config.set({"distributed.deploy.lost-worker-timeout": "1s"}), scheduler("slurm", 1):
    client, job = default_client(), lambda: os.environ["SLURM_JOB_ID"]
    first = client.submit(job, pure=False).result()
    subprocess.run(["scancel", first], check=True)
    while client.nthreads():
        time.sleep(0.1)
    assert client.submit(job, pure=False).result() != first
"""
    patient = os.environ | {"MFNODE_DASK_WAIT": "90"}
    subprocess.run([*inside, sys.executable, "-c", script], cwd=tmp_path, env=patient, check=True)


def test_dask_keeps_a_job_with_several_cores_and_replaces_it_when_it_ends(inside, tmp_path):
    script = """
import dask, os, subprocess, time
from distributed import default_client
from mfnode.pipeline.scheduler import scheduler
settings = {"jobqueue.slurm.cores": 2, "distributed.deploy.lost-worker-timeout": "1s"}
with dask.config.set(settings), scheduler("slurm", 1):
    client = default_client()
    client.wait_for_workers(2, timeout=120)
    get_job_ids = lambda: set(client.run(os.getenv, "SLURM_JOB_ID").values())
    first = get_job_ids()
    for _ in range(10):
        client.cluster.sync(client.cluster._adaptive.adapt)
    assert len(client.nthreads()) == 2 and get_job_ids() == first
    subprocess.run(["scancel", *first], check=True)
    while client.nthreads():
        time.sleep(0.1)
    client.wait_for_workers(2, timeout=120)
    assert get_job_ids() != first
"""
    subprocess.run([*inside, sys.executable, "-c", script], cwd=tmp_path, check=True)
    listed = subprocess.run([*inside, "scontrol", "show", "job", "-o"], capture_output=True, text=True).stdout
    assert sum(str(tmp_path) in line for line in listed.splitlines()) == 2
