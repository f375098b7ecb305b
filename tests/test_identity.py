"""No result is stale: each is that of today's spec, data and code, whatever happened to the folder before."""

import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr

import mfnode
from mfnode import ourcode
from mfnode.pipeline import job, status
from mfnode.pipeline.local import run_studies
from mfnode.pipeline.plan import Plan
from mfnode.spec.merging import merge
from mfnode.training import recording

pytestmark = pytest.mark.usefixtures("trials_in_process")
PROBLEM = """import torch, mfnode
{head}
def sample(rng, count):
    xi = rng.uniform(-1, 1, (count, 1))
    return xi, {factor} * xi
def build():
    return mfnode.Problem(2, lambda t, x, a, zeta: a[0] * torch.sin(a[1] * x + 0.5), sample=sample)
"""
BASE = {
    "replicates": 4,
    "problem": {"kind": "custom", "factory": "p.py:build"},
    "data": {"samples": 8, "holdout": 8},
    "network": {"layers": 2, "particles": 4},
    "training": {"sigma": 1, "time": 0.4, "step": 0.05},
    "compute": {"device": "cpu"},
}
CONFIG = {"base": BASE, "studies": [{"kind": "contraction"}]}
RUN = "results/runs/contraction/from_prior.nc"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def problem(head="K = 1.5", factor="K"):
    return PROBLEM.format(head=head, factor=factor)


def factor_of(run):
    """zeta / xi shows which code made the data."""
    run = xr.load_dataset(run) if isinstance(run, Path) else run
    return round(float((run["zeta"].values / run["xi"].values).mean()), 4)


def due(config, folder):
    return {stage for stage, _, _ in status.due(Plan(config, [folder], folder))} - {"figure", "report"}


@pytest.mark.parametrize(
    ("head", "factor", "file"),
    [
        ("from problems import h", "h.K", "problems/h.py"),
        ("from pkg.mod import K", "K", "problems/pkg/mod.py"),
        ("import sys; sys.path.insert(0, 'lib'); from far import K", "K", "lib/far.py"),
        ("import importlib; K = importlib.import_module('h' + '2').K", "K", "problems/h2.py"),
        ("import runpy; K = runpy.run_path('else/k.py')['K']", "K", "else/k.py"),
        ("", "__import__('late').K", "problems/late.py"),
        ("K = float(open('k.txt').read()[4:])", "K", "k.txt"),
    ],
)
def test_an_edit_to_whatever_the_code_reads_is_noticed(tmp_path, monkeypatch, head, factor, file):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, {"problems/p.py": problem(head, factor), file: "K = 1.5"})
    config = merge(CONFIG, {"base.problem.factory": "problems/p.py:build"})
    before = Plan(config).jobs["train", "contraction", 0].task.output.key
    assert factor_of(mfnode.train(config["base"], "run.nc").load()) == 1.5
    write(tmp_path, {file: "K = 2.5"})  # within the second, and of the same length
    assert Plan(config).jobs["train", "contraction", 0].task.output.key != before
    assert factor_of(mfnode.train(config["base"], "run.nc").load()) == 2.5


def test_modules_of_one_name_do_not_leak_between_problems_or_from_the_caller(tmp_path, monkeypatch):
    own = problem("from helpers import K", "K * __import__('late').K")
    for name, value in (("a", 2), ("b", 3), (".", 7)):
        write(tmp_path / name, {"p.py": own, "helpers.py": f"K = {value}", "late.py": f"K = {value}"})
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "helpers", callers := __import__("helpers"))
    studies = [
        {"kind": "contraction", "name": n, "set": {"problem.factory": f"{n}/p.py:build"}} for n in "ab"
    ]
    run_studies({"base": BASE, "studies": studies}, tmp_path)
    assert [factor_of(tmp_path / f"results/runs/{name}/shifted.nc") for name in "ab"] == [4, 9]
    assert sys.modules.pop("helpers") is callers


@pytest.mark.parametrize("moment", ["before training", "during training"])
def test_a_job_whose_code_changes_under_it_publishes_nothing(tmp_path, monkeypatch, moment):
    write(tmp_path, {"p.py": problem()})
    jobs, step = Plan(CONFIG, [tmp_path], tmp_path).jobs, recording.Recorder._step
    job.carry_out(jobs["sample", "contraction", 0].task)

    def edit():
        write(tmp_path, {"p.py": problem("K = 3")})

    with monkeypatch.context() as patched, pytest.raises(mfnode.UserError, match=r"p\.py has changed"):
        if moment == "before training":
            edit()
        patched.setattr(recording.Recorder, "_step", lambda *arguments: edit() or step(*arguments))
        job.carry_out(jobs["train", "contraction", 0].task)
    assert not (tmp_path / RUN).exists()
    run_studies(CONFIG, tmp_path)
    assert factor_of(tmp_path / RUN) == 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "rng.uniform(-1, 1, (count, 1))",
            "np.linspace(-1, 1, 999)[:count, None]",
            "the same numbers for another",
        ),
        ("rng.uniform", "np.random.default_rng(1).uniform", "the same numbers for another rng"),
        ("rng.uniform(-1, 1, (count, 1))", "np.sort(rng.normal(size=(count, 1)), 0)", "rows in order"),
        ("0.5)", "np.random.rand())", "phi gave other values"),
        ("0.5)", "FREE)", "phi gave other values"),
        ("K * xi", "FREE * xi", "sample gave other numbers"),
        ("sample=sample", "prior=lambda a: a.sum()", r"line \d+ .*prior must be an mfnode\.Prior"),
        ("lambda t, x, a, zeta: a[0] * torch.sin(a[1] * x + 0.5)", "None", "phi must be a function"),
    ],
)
def test_code_that_would_not_repeat_or_sample_fairly_is_refused(tmp_path, old, new, message):
    head = "import numpy as np; K, FREE = 1.5, np.random.default_rng().random()"
    write(tmp_path, {"p.py": problem(head).replace(old, new)})
    with pytest.raises(mfnode.UserError, match=message):
        Plan(CONFIG, [tmp_path], tmp_path)


def test_an_unseeded_layer_gives_one_run(tmp_path):
    write(
        tmp_path,
        {"p.py": problem("K, NET = 1.5, torch.nn.Linear(1, 1)").replace("a[1] * x", "a[1] * NET(x)")},
    )
    spec = merge(BASE, {"problem.factory": f"{tmp_path}/p.py:build", "compute.kernels": "torch"})
    xr.testing.assert_equal(mfnode.train(spec), mfnode.train(spec))


def test_a_phi_that_assigns_to_its_result_trains_as_one_that_does_not(tmp_path):
    assigning = (
        "K = 1.5\ndef phi(t, x, a, zeta):\n    out = torch.zeros_like(x)\n"
        "    out[0] = a[0] * torch.sin(a[1] * x[0] + 0.5)\n    return out"
    )
    plain = "lambda t, x, a, zeta: a[0] * torch.sin(a[1] * x + 0.5)"
    write(tmp_path, {"p.py": problem(), "q.py": problem(assigning).replace(plain, "phi")})
    runs = [mfnode.train(merge(BASE, {"problem.factory": f"{tmp_path}/{name}.py:build"})) for name in "pq"]
    xr.testing.assert_allclose(*runs, atol=1e-5)


def results_of(config, folder):
    plan = Plan(config, [folder], folder)
    tasks = [each.task for (stage, _, _), each in plan.jobs.items() if stage not in ("figure", "report")]
    paths = {result.path for task in tasks for result in (task.output, *task.results)}
    return {str(path.relative_to(folder)): xr.load_dataset(path) for path in paths if path.suffix == ".nc"}


def tamper(path):
    with netCDF4.Dataset(path, "a") as file:
        name = next(name for name, variable in file.variables.items() if variable.dtype.kind == "f")
        file[name][...] = np.nan_to_num(file[name][...]) + 1


@pytest.mark.parametrize("seed", range(3))
def test_any_history_ends_as_a_fresh_run_would(tmp_path, killed, seed):
    rng, folder, config = (
        random.Random(seed),
        tmp_path / "first",
        merge(CONFIG, {"base.compute.save_every": 0}),
    )
    write(folder, {"p.py": problem("from helpers import K"), "helpers.py": "K = 1.5"})
    edits = [
        {"base.training.sigma": 0.8},
        {"base.training.scheme": "underdamped"},
        {"base.replicates": 6},
        {"base.replicates": 5, "job_minutes": 1e-6, "base.network.particles": 48},
        {"base.data.samples": 6},
        {"base": BASE, "job_minutes": 2},
    ]
    for turn in range(3):
        for action in rng.choices(
            ["edit", "code", "kill", "copy", "delete", "tamper", "clean", "forget"], k=5
        ):
            files = sorted(path for path in folder.glob("results/**/*") if path.is_file())
            if action == "edit":
                config = merge(config, rng.choice(edits))
            elif action == "code":
                write(folder, {"helpers.py": f"K = {rng.choice([1.5, 2.5])}"})
            elif action == "kill":
                Plan(config, [folder], folder)
                killed(at=rng.randrange(1, 120), folder=folder, config=config)
            elif action == "copy":
                folder = shutil.copytree(folder, tmp_path / f"copy{rng.random()}", copy_function=shutil.copy)
            elif action == "delete" and files:
                rng.choice(files).unlink()
            elif action == "tamper" and (stored := sorted(folder.glob("results/**/[!.]*.nc"))):
                tamper(rng.choice(stored))
            elif action == "clean":
                mfnode.clean(folder)
            elif action == "forget":
                shutil.rmtree(folder / ".snakemake", ignore_errors=True)
        write(
            fresh := tmp_path / f"fresh{turn}", {path.name: path.read_text() for path in folder.glob("*.py")}
        )
        for each in (folder, fresh):
            run_studies(config, each)
        ours, theirs = results_of(config, folder), results_of(config, fresh)
        assert ours.keys() == theirs.keys()
        for name, dataset in theirs.items():
            xr.testing.assert_equal(ours[name], dataset)
            assert ours[name].attrs["key"] == dataset.attrs["key"]
        assert not due(config, folder)


def test_each_digest_covers_all_that_its_job_imports(tmp_path):
    """Each job runs in a process of its own, which then lists the modules that it loaded."""
    write(tmp_path, {"p.py": problem()})
    code = "import sys; from mfnode.pipeline import job; assert not job.main(sys.argv[1], 'log'); print(*sys.modules)"
    for (stage, _, _), each in Plan(CONFIG, [tmp_path], tmp_path).jobs.items():
        job.write(each.task, file := tmp_path / f"task.{stage}.json")
        said = subprocess.run(
            [sys.executable, "-c", code, file], cwd=tmp_path, capture_output=True, text=True
        )
        assert not said.returncode, said.stderr
        task = json.loads(file.read_text())
        made = [*task.get("samples", ()), *(share["run"] for share in task.get("shares", ()))]
        made += task["references"] if stage == "reference" else []
        roots = [tuple(one["sources"]["modules"]) for one in made or [task]]
        covered = {module for modules in roots for module in ourcode.closure(modules)}
        imported = {name for name in said.stdout.split() if name.startswith("mfnode.")}
        if stage in ("gather", "figure", "report"):  # they read a spec only to pass it on
            imported = {name for name in imported if not name.startswith("mfnode.problems.")}
        assert imported <= covered, stage
        assert not [name for name in covered if ".price" in name], stage


def test_source_that_changes_after_it_was_imported_publishes_nothing(tmp_path, monkeypatch):
    file = Path(recording.__file__)
    monkeypatch.setitem(mfnode.STATUS_AT_IMPORT, file, (0, file.stat().st_mtime_ns))
    with pytest.raises(mfnode.UserError, match=r"recording\.py has changed since mfnode was imported"):
        mfnode.train({"training": {"time": 0.1}}, tmp_path / "run.nc")
    assert not list(tmp_path.iterdir())
