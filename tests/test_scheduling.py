"""Resource estimates, and what the workflow requests from a scheduler."""

import json
import os
import re
import sys
from collections import Counter

import dask
import pytest

import mfnode
from mfnode.pipeline import scheduler, warm
from mfnode.pipeline.plan import Plan
from mfnode.pipeline.rules import Rules
from mfnode.prices import runs
from mfnode.spec import load_spec
from mfnode.spec.merging import merge
from mfnode.training.shapes import shape_of

TINY_SPEC = {
    "replicates": 2,
    "problem": {"dim": 1},
    "data": {"samples": 8, "holdout": 8},
    "network": {"layers": 2, "particles": 4},
    "training": {"time": 0.5},
}
SHORT_CONFIG = {"base": TINY_SPEC | {"replicates": 4}, "studies": [{"kind": "contraction"}]}
STAGES = ("sample", "train", "gather", "reference", "analyse", "figure")
EVERY_STEP = {"training.checkpoint_every": 1}


@pytest.mark.parametrize(
    ("changes", "expected_seconds"),
    [
        ({}, 4),
        ({"replicates": 100_000}, 45),
        ({"training.time": 500, **EVERY_STEP}, 14),
        ({"training.time": 250, "training.traced": 2, "network.layers": 16, **EVERY_STEP}, 37),
    ],
    ids=["startup", "replicates", "checkpoints", "traced_checkpoints"],
)
def test_run_estimate_includes_fixed_costs(changes, expected_seconds):
    spec = load_spec(merge(TINY_SPEC, changes))
    assert 1 / 2 < runs.checked(spec, shape_of(spec)).seconds / expected_seconds < 3


def get_submissions(rules, attempt=1):
    """Return the time limit of each submission, by its stages. Snakemake sums the limits of a group's jobs."""
    stages, minutes = {}, Counter()
    for name in rules.plan.studies["contraction"]:
        stage, study, part = name
        wildcards = {"study": study, "part": part}
        submission = rules.group(stage)(wildcards) or name
        stages.setdefault(submission, []).append(stage)
        minutes[submission] += rules.minutes(stage)(wildcards, attempt)
    return {tuple(stages[submission]): limit for submission, limit in minutes.items()}


def test_time_limit_is_proportional_to_the_work(tmp_path):
    rules = Rules(Plan(SHORT_CONFIG, root=tmp_path), gpus_offered=False)
    rules.compare_with_files()
    assert 5 <= get_submissions(rules)[STAGES] <= 10
    assert get_submissions(rules, attempt=3)[STAGES] == 3 * get_submissions(rules)[STAGES]

    long_run = {"base.network.particles": 4096, "base.data.samples": 4096, "base.training.time": 1000}
    rules = Rules(
        Plan(merge(SHORT_CONFIG, long_run | {"job_minutes": 1000}), root=tmp_path), gpus_offered=False
    )
    estimated_minutes = rules.plan.jobs["train", "contraction", 0].price.seconds / 60
    assert 3 < get_submissions(rules)["train",] / estimated_minutes < 5


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"train": {"mem_mb": "9000", "runtime": "20"}}, [STAGES]),
        ({"train": {"slurm_partition": "long"}}, [STAGES[:1], STAGES[1:2], STAGES[2:]]),
        ({"train": {"gpu": "2"}}, [STAGES[:1], STAGES[1:2], STAGES[2:]]),
        ({"reference": {"qos": "high"}, "analyse": {"qos": "high"}}, [STAGES[:3], STAGES[3:5], STAGES[5:]]),
    ],
)
def test_jobs_are_grouped_only_with_compatible_resources(tmp_path, overrides, expected):
    rules = Rules(Plan(SHORT_CONFIG, root=tmp_path), gpus_offered=False, overrides=overrides)
    assert list(get_submissions(rules)) == expected


def test_each_stage_can_have_its_own_partition(command, tmp_path):
    pytest.importorskip("snakemake_executor_plugin_slurm")
    (tmp_path / "config.yaml").write_text(json.dumps(SHORT_CONFIG))
    options = (
        "run -n --profile profiles/slurm --default-resources slurm_partition=short "
        "--set-resources train:slurm_partition=long figure:slurm_partition=graphics"
    )
    output = command(tmp_path, *options.split())
    partitions = dict(re.findall(r"rule (\w+):\n(?:.+\n)*?.*slurm_partition=(\w+)", output))
    assert [partitions[stage] for stage in STAGES] == ["short", "long", "short", "short", "short", "graphics"]


def test_the_executor_decides_whether_jobs_must_fit_in_local_memory(command, tmp_path):
    network = {"particles": 2**24, "layers": 4096}
    base = merge(TINY_SPEC, {"replicates": 4, "network": network, "training.time": 0.05})
    (tmp_path / "config.yaml").write_text(json.dumps({"base": base, "studies": [{"kind": "moments"}]}))
    (tmp_path / "sitecustomize.py").write_text(  # a disk that is large enough
        "import shutil, types\nshutil.disk_usage = lambda _: types.SimpleNamespace(free=1e30)\n"
    )
    environment = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    assert "need a cluster executor" in command(tmp_path, "run", "-n", **environment)

    (tmp_path / "sbatch").touch(0o755)
    output = command(
        tmp_path, "run", ok=False, PATH=f"{tmp_path}{os.pathsep}{os.environ['PATH']}", **environment
    )
    assert "GB of memory" in output
    assert not (tmp_path / "results/logs").exists()


@pytest.mark.parametrize(("platform", "setting"), [("darwin", ""), ("darwin", "1"), ("linux", "0")])
def test_fork_server_is_not_started_on_macos_or_when_disabled(monkeypatch, platform, setting):
    monkeypatch.setattr(sys, "platform", platform)
    monkeypatch.setenv("MFNODE_FORK_SERVER", setting)
    monkeypatch.setenv(warm.ADDRESS, "inherited from an enclosing workflow")
    warm.start()
    assert warm.ADDRESS not in os.environ


@pytest.mark.parametrize("variable", ["MFNODE_FORK_SERVER", "MFNODE_DASK_WORKERS"])
def test_invalid_environment_variable_is_rejected(monkeypatch, variable):
    monkeypatch.setenv(variable, "many")
    with pytest.raises(mfnode.UserError, match=f"{variable}: 'many'"), scheduler.scheduler("threads"):
        warm.is_enabled()


@pytest.mark.parametrize(
    ("site", "worker_count", "expected_workers"),
    [
        ({"cores": 8}, 1, 8),
        ({"cores": 8, "processes": 2}, 3, 4),
        ({"scheduler-options": {"interface": "lo"}}, 2, 2),
    ],
)
@pytest.mark.skipif(sys.platform != "linux", reason="the loopback interface has another name")
def test_dask_adapts_to_a_whole_number_of_jobs(monkeypatch, site, worker_count, expected_workers):
    jobqueue, limits = pytest.importorskip("dask_jobqueue"), {}
    monkeypatch.setattr(
        "distributed.deploy.cluster.Cluster.adapt", lambda _, **options: limits.update(options)
    )
    with (
        dask.config.set({f"jobqueue.slurm.{key}": value for key, value in site.items()}),
        scheduler._slurm_cluster(worker_count) as cluster,
    ):
        assert isinstance(cluster, jobqueue.SLURMCluster)
        assert cluster.scheduler_address.startswith("tcp://127.0.0.")
    assert (limits["minimum"], limits["maximum"]) == (expected_workers, expected_workers)
