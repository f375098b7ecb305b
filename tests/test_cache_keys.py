"""A result follows what user code computes, by whatever route its inputs arrive, and ignores rounding."""

import functools
import json
import random
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import mfnode
from mfnode.pipeline import forcing, job, status
from mfnode.pipeline.local import run_studies
from mfnode.pipeline.plan import Plan
from mfnode.spec.merging import merge
from mfnode.store.slices import Slice
from mfnode.training import recording

pytestmark = pytest.mark.usefixtures("trials_in_process")

PROBLEM = """
import concurrent.futures, glob, os, pathlib, sqlite3, subprocess
import netCDF4, numpy as np, pandas as pd, torch
import mfnode

def create_problem(get):
    def sample(rng, count):
        xi = rng.uniform(-1, 1, (count, 1))
        return xi, get("sample") * np.sin(xi)

    return mfnode.Problem(
        2,
        lambda t, x, a, zeta: a[0] * torch.sin(a[1] * x + get("phi") * t),
        terminal_cost=lambda x, zeta: get("terminal_cost") * (x - zeta).square().sum(),
        running_cost=lambda t, x, a, zeta: get("running_cost") * (a[0] * x).square().sum() / 8,
        sample=sample,
        prior=mfnode.Prior(
            lambda a: get("potential") * a.square().sum(),
            sample=lambda rng, count: rng.normal(size=(count, 2)) / get("start"),
        ),
    )

def build():
    value = float({expression})
    return create_problem(lambda target: value if target == "{target}" else 1.0)
"""
TARGETS = ["sample", "phi", "terminal_cost", "running_cost", "potential", "start"]
SPEC = {
    "replicates": 4,
    "problem": {"kind": "custom", "factory": "p.py:build"},
    "data": {"samples": 8, "holdout": 8},
    "network": {"layers": 2, "particles": 4},
    "training": {"sigma": 1, "time": 0.1, "step": 0.025},
    "compute": {"device": "cpu", "kernels": "torch"},
}
RUN = "results/runs/moments/run.nc"


def write_parquet(value, _):
    pd.DataFrame({"k": [value]}).to_parquet("k.parquet")


def write_netcdf(value, _):
    with netCDF4.Dataset("k.nc", "w") as file:
        file.k = value


def write_sqlite(value, _):
    with closing(sqlite3.connect("k.db", autocommit=True)) as connection:
        connection.executescript(f"drop table if exists t; create table t as select {value} as k")


def write_text(value, _):
    Path(".cache").mkdir(exist_ok=True)
    Path(".cache/k.txt").write_text(str(value))


def set_variable(value, monkeypatch):
    monkeypatch.setenv("PROBLEM_CONSTANT", str(value))


def retarget_symlink(value, _):
    Path(f"{value}.txt").write_text(str(value))
    Path("link").unlink(missing_ok=True)
    Path("link").symlink_to(f"{value}.txt")


def add_glob_match(value, _):
    Path(f"part{len(list(Path().glob('part*'))):02}.txt").write_text(str(value))


ROUTES = {  # the expression that reads the value, and the function that changes it
    "parquet": ("pd.read_parquet('k.parquet').k[0]", write_parquet),
    "netcdf": ("(lambda file: (file.k, file.close())[0])(netCDF4.Dataset('k.nc'))", write_netcdf),
    "sqlite": (
        "(lambda db: (db.execute('select k from t').fetchone()[0], db.close())[0])(sqlite3.connect('k.db'))",
        write_sqlite,
    ),
    "subprocess": ("subprocess.check_output(['cat', '.cache/k.txt'])", write_text),
    "thread": (
        "concurrent.futures.ThreadPoolExecutor().submit(pathlib.Path('.cache/k.txt').read_text).result()",
        write_text,
    ),
    "environment": ("os.environ['PROBLEM_CONSTANT']", set_variable),
    "symlink": ("pathlib.Path('link').read_text()", retarget_symlink),
    "glob": ("pathlib.Path(max(glob.glob('part*.txt'))).read_text()", add_glob_match),
}


@pytest.fixture(autouse=True)
def enter_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(forcing.VARIABLE, "test")


@pytest.fixture
def trained(monkeypatch):
    """The indices of the replicates that are trained, in order."""
    indices, run = [], recording.Recorder.run
    monkeypatch.setattr(
        recording.Recorder, "run", lambda self: indices.extend(self.trainer.replicates) or run(self)
    )
    return indices


def create_config(spec):
    return {"base": spec, "studies": [{"kind": "moments"}]}


def train_both(spec, directory):
    """Return the run of `spec` from `mfnode.train`, and a run and the study from the workflow."""
    with mfnode.train(spec, f"{directory}/run.nc") as run:
        study = run_studies(create_config(spec), directory)["moments"]
        return run.load(), xr.load_dataset(f"{directory}/{RUN}"), study


def install_route(route, target, monkeypatch):
    """Return the spec of a problem whose `target` reads a value by `route`, and a function that sets the value."""
    if route != "closure":
        expression, write = ROUTES[route]
        Path("p.py").write_text(PROBLEM.format(expression=expression, target=target))
        return SPEC, lambda value: write(value, monkeypatch)
    exec(PROBLEM, namespace := {})
    get_constant = functools.cache(
        lambda: float(namespace["constant"])
    )  # it is pickled without what it reads
    monkeypatch.setattr(sys.modules["os"], "get_constant", get_constant, raising=False)
    problem = namespace["create_problem"](
        lambda name: __import__("os").get_constant() if name == target else 1.0
    )
    return SPEC | {
        "problem": problem
    }, lambda value: namespace.update(constant=value) or get_constant.cache_clear()


@pytest.mark.parametrize("seed", range(9))
def test_result_equals_fresh_run_after_input_changes_by_random_route(seed, monkeypatch, trained):
    rng, routes = random.Random(seed), [*ROUTES, "closure"]
    route = random.Random(0).sample(routes, len(routes))[seed]  # the seeds cover every route
    spec, set_value = install_route(route, TARGETS[seed % len(TARGETS)], monkeypatch)
    set_value(value := rng.uniform(0.5, 2))
    before = train_both(spec, "project")
    trained.clear()
    train_both(spec, "project")
    assert not trained

    set_value(value * (1 + rng.choice([1e-3, 0.5])))
    spec = spec | {"replicates": rng.choice([4, 6])}
    after = train_both(spec, "project")
    for actual, expected in zip(after, train_both(spec, "fresh"), strict=True):
        xr.testing.assert_equal(actual, expected)
        assert actual.attrs["key"] == expected.attrs["key"]
    assert not after[0]["theta"][:4].equals(before[0]["theta"])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rounding_differences_retrain_nothing(monkeypatch, trained, dtype):
    """Every function and sample is perturbed by up to 4 units in the last place, by another sequence of operations."""
    source = PROBLEM.format(expression="1.5", target="phi").replace(
        "return create_problem", "return perturb(create_problem"
    )
    Path("p.py").write_text(
        source.rstrip()
        + """)
def perturb(problem):
    import dataclasses
    if not (epsilon := float(os.environ["ROUNDING"])):
        return problem
    def round_output(function):
        return lambda *arguments: (lambda y: y + y * epsilon * torch.sin(1e4 * y).detach())(function(*arguments))
    def sample(rng, count):
        return [array * (1 + epsilon * np.sin(1e4 * array)) for array in problem.sample(rng, count)]
    functions = {name: round_output(getattr(problem, name)) for name in ("phi", "terminal_cost", "running_cost")}
    return dataclasses.replace(problem, sample=sample, **functions)
"""
    )
    spec = merge(SPEC, {"compute.dtype": dtype})
    monkeypatch.setenv("ROUNDING", "0")
    before = train_both(spec, "project")
    monkeypatch.setenv("ROUNDING", str(4 * np.finfo(dtype).eps))
    assert not train_both(spec, "fresh")[0]["theta"].equals(before[0]["theta"])
    trained.clear()
    shutil.rmtree("project/.snakemake")
    shutil.move("project", "moved")
    train_both(spec, "moved")
    assert not trained
    train_both(spec | {"replicates": 6}, "moved")
    assert set(trained) == {4, 5}


TABLE_PROBLEM = """
import numpy as np, torch, mfnode
def build():
    rows = np.array(np.load("rows.npy", mmap_mode="r"))
    def sample(rng, count):
        selected = rows[rng.integers(len(rows), size=count)]
        return selected[:, :1], selected[:, 1:]
    return mfnode.Problem(2, lambda t, x, a, zeta: a[0] * torch.sin(a[1] * x + 0.5), sample=sample)
"""


def write_table_problem():
    Path("p.py").write_text(TABLE_PROBLEM)
    np.save("rows.npy", rows := np.random.default_rng(0).normal(size=(100_000, 2)))
    return rows


def edit_drawn_row(rows, run, replicate):
    """Change the target of one row that `replicate` draws, by 0.1%."""
    rows[np.abs(rows[:, 0] - float(run["xi"][replicate, 0, 0])).argmin(), 1] *= 1.001
    np.save("rows.npy", rows)


def test_edit_of_one_row_in_a_large_table_retrains_only_if_it_is_drawn(trained):
    rows = write_table_problem()
    run, workflow_run, _ = train_both(SPEC, "project")
    rows[-1] += 1
    np.save("rows.npy", rows)
    trained.clear()
    train_both(SPEC, "project")
    assert not trained
    edit_drawn_row(rows, run, 3)
    edit_drawn_row(rows, workflow_run, 3)
    spec = SPEC | {"replicates": 6}
    for actual, expected in zip(train_both(spec, "project"), train_both(spec, "fresh"), strict=True):
        xr.testing.assert_equal(actual, expected)


@pytest.mark.parametrize("is_edited", [False, True])
def test_resume_point_is_used_only_if_its_data_match(monkeypatch, caplog, is_edited):
    rows, spec, save = write_table_problem(), merge(SPEC, {"compute.save_every": 0}), Slice.save
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(Slice, "save", lambda self: save(self) or (_ for _ in ()).throw(KeyboardInterrupt))
        mfnode.train(spec, "run.nc")
    if is_edited:
        edit_drawn_row(rows, mfnode.train(spec), 0)
    monkeypatch.setattr(recording.log, "propagate", True)
    with caplog.at_level("INFO", "mfnode"):
        xr.testing.assert_equal(mfnode.train(spec, "run.nc").load(), mfnode.train(spec))
    assert ("Resuming" in caplog.text) != is_edited


@pytest.mark.parametrize("stage", ["sample", "train", "reference"])
def test_job_publishes_nothing_if_an_input_changed_since_planning(monkeypatch, stage):
    spec, set_value = install_route("parquet", "sample" if stage == "sample" else "phi", monkeypatch)
    set_value(1.5)
    for (name, _, _), each in Plan(create_config(spec)).jobs.items():
        if name == stage:
            break
        job.carry_out(each.task)
    set_value(2.5)
    with pytest.raises(mfnode.UserError, match="other values than when this work was planned"):
        job.carry_out(each.task)
    assert not any(result.path.exists() for result in each.task.results)


@pytest.mark.parametrize(
    "body",
    [
        "a[0] * torch.sin(a[1] * x + 0.5).clamp(max=1e4 * K)",  # no probe point reaches the bound
        "a[0] * torch.sin(a[1] * x + torch.where((t - 0.5).abs() < 1e-3 * K, 1, 0))",
        "a[0] * torch.sin(a[1] * x + TABLE[(zeta.abs() * 1e3).long()])",
    ],
)
def test_change_to_a_constant_is_detected_away_from_the_probe_points(monkeypatch, body):
    Path("p.py").write_text(
        "import os, torch, mfnode\nK, TABLE = float(os.environ['K']), torch.ones(10**5)\nTABLE[-1] = K\n"
        f"def build():\n    return mfnode.Problem(2, lambda t, x, a, zeta: {body})\n"
    )
    keys = []
    for value in ("1", "2", "1"):
        monkeypatch.setenv("K", value)
        keys.append(mfnode.train(SPEC).attrs["key"])
    assert keys[0] == keys[2] != keys[1]


OWN_PARTS = """
import os, torch, mfnode
K = float(os.environ["K"])
def activate(x):
    return torch.tanh(K * x)
def create_prior():
    return mfnode.Prior(lambda a: K * a.square().sum())
class Damped(mfnode.Scheme):
    def step(self, state, force, h, z, z_next):
        return mfnode.State(state.theta - h * force / K + self.sigma * h**0.5 * z)
def build():
    cost = (lambda t, x, a, zeta: a.square().sum()) if K > 1 else None
    return mfnode.Problem(2, lambda t, x, a, zeta: a[0] * torch.sin(a[1] * x + 0.5), running_cost=cost)
"""


@pytest.mark.parametrize(
    "changes",
    [
        {"problem": {"kind": "regression", "dim": 1, "activation": "p.py:activate"}},
        {"problem": {"kind": "regression", "dim": 1}, "prior.factory": "p.py:create_prior"},
        {"problem": {"kind": "regression", "dim": 1}, "training.scheme": "p.py:Damped"},
        {},
    ],
    ids=["activation", "prior", "scheme", "optional running cost"],
)
def test_every_kind_of_user_code_is_fingerprinted(monkeypatch, changes):
    Path("p.py").write_text(OWN_PARTS)
    spec, results = merge(SPEC, changes), []
    for value in ("1", "2"):
        monkeypatch.setenv("K", value)
        results.append(train_both(spec, "project"))
    xr.testing.assert_equal(results[1][0], mfnode.train(spec))
    assert not results[1][1]["theta"].equals(results[0][1]["theta"])


def test_object_with_rounded_constants_is_not_retrained(trained):
    def create_spec(weight):
        return SPEC | {"problem": mfnode.Problem(1, lambda t, x, a, zeta: a * torch.tanh(weight @ x))}

    weight = torch.tensor([[0.7]])
    for each in (weight, torch.nextafter(weight, weight + 1)):
        mfnode.train(create_spec(each), "run.nc").close()
    assert trained == [0, 1, 2, 3]


STUDY = """
import os, mfnode
class Scaled(mfnode.Study):
    def needs(self, spec, shape):
        return {f"n{n}": mfnode.Need("run", spec.changed({"network.particles": n})) for n in (2, 4, 8)}
    def analyse(self, spec, files, found):
        import xarray as xr
        costs = xr.concat([files[f"n{n}"]["cost_train"].isel(s=-1, drop=True) for n in (2, 4, 8)], "n")
        costs = costs.assign_coords(n=[2, 4, 8])
        found.keep("error", costs * costs["n"] ** -float(os.environ["K"]), "error", n="particles")
        found.slope("error", "n", expected=-1, margin=0.15)
"""


def test_workflow_reruns_a_user_study_only_if_its_results_change(monkeypatch, trained):
    Path("study.py").write_text(STUDY)
    config = {
        "base": merge(SPEC, {"problem": {"kind": "regression", "dim": 1}}),
        "studies": [{"kind": "study.py:Scaled"}],
    }
    monkeypatch.setenv("K", "1")
    (before,) = run_studies(config, ".").values()
    assert {stage for stage, _, _ in status.due(Plan(config))} == {"figure", "report"}
    trained.clear()
    monkeypatch.setenv("K", "2")
    (after,) = run_studies(config, ".").values()
    assert after["estimate"].item() == pytest.approx(before["estimate"].item() - 1)
    assert not trained


@pytest.mark.parametrize("job_minutes", [2, 1e-6], ids=["whole runs", "one part of a spread run"])
def test_forced_job_recomputes_once_and_keeps_the_other_replicates(trained, job_minutes):
    spec = merge(
        SPEC, {"problem": {"kind": "regression", "dim": 1}, "network.particles": 256, "data.samples": 2048}
    )
    config = create_config(spec) | {"job_minutes": job_minutes}
    expected = run_studies(config, ".")["moments"]
    plan = Plan(config)
    task = plan.jobs["train", "moments", 0].task
    assert all(share.is_whole for share in task.shares) == (job_minutes == 2)
    plan.force({task.output.path})
    trained.clear()
    for stage in ("train", "train", "gather", "reference", "analyse"):  # the second is a retry
        job.carry_out(plan.jobs[stage, "moments", 0].task)
    assert trained == [index for share in task.shares for index in share.replicates]
    xr.testing.assert_equal(xr.load_dataset("results/studies/moments.nc"), expected)


def test_snakemake_follows_an_input_and_recomputes_when_forced(command, monkeypatch, tmp_path):
    """The problem file also imports pandas, changes directory, and leaves a thread that never ends."""
    Path("model").mkdir()
    preamble = (
        "import os, sys, threading\nos.chdir(os.path.dirname(__file__))\n"
        "threading.Thread(target=threading.Event().wait, daemon='pytest' in sys.modules).start()\n"
    )
    Path("model/p.py").write_text(preamble + PROBLEM.format(expression=ROUTES["parquet"][0], target="sample"))
    config = create_config(merge(SPEC, {"problem.factory": "model/p.py:build"}))
    Path("config.yaml").write_text(json.dumps(config))
    monkeypatch.delenv(forcing.VARIABLE)

    def run_workflow(value, *options):
        pd.DataFrame({"k": [value]}).to_parquet("model/k.parquet")
        command(tmp_path, "run", "--cores", 1, "results/references/moments/references.json", *options)
        run = xr.load_dataset(RUN)
        np.testing.assert_allclose(run["zeta"].values, value * np.sin(run["xi"].values), rtol=1e-5)
        patterns = ("data/*.nc", "runs/*/*.nc", "references/*/*.nc")
        return [max(path.stat().st_mtime_ns for path in Path("results").glob(name)) for name in patterns]

    pd.DataFrame({"k": [1.5]}).to_parquet("model/k.parquet")
    run_studies(config, ".")
    edited = run_workflow(2.5)
    forced_training = run_workflow(2.5, "--forcerun", "train")
    assert list(np.sign(np.subtract(forced_training, edited))) == [0, 1, 1]
    forced = run_workflow(2.5, "--forceall")
    assert (np.array(forced) > forced_training).all()


def test_run_has_no_key_if_a_callback_changes_the_scheme_for_a_while():
    class Damped(mfnode.Scheme):
        damping = 1.0

        def step(self, state, force, h, z, z_next):
            return mfnode.State(state.theta - h * force / self.damping + self.sigma * h**0.5 * z)

    def set_damping(trainer):
        Damped.damping = 2.0 if trainer.taken == 2 else 1.0

    changes = {"training": {"scheme": Damped, "checkpoint_every": 1}, "compute.save_every": 0}
    spec = merge(SPEC, {"problem": {"kind": "regression", "dim": 1}, **changes})
    assert mfnode.train(spec, callback=lambda trainer: None).attrs["key"]
    assert not mfnode.train(spec, callback=set_damping).attrs["key"]
