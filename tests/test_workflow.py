import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import yaml

pytestmark = pytest.mark.xdist_group("smoke")
SMOKE = ("run", "--cores", 2, "--configfile", "config/smoke.yaml")


def due(said):
    """The rule of each job in a dry run, with its study."""
    _, *parts = re.split(r"^ *(?:local)?rule (\w+):$", said, flags=re.MULTILINE)
    studies = [re.search(r"wildcards: study=([^,\n]+)", text) for text in parts[1::2]]
    jobs = zip(parts[::2], studies, strict=True)
    return {(rule, study and study[1]) for rule, study in jobs if rule != "all"}


def chain(study, first):
    stages = ["sample", "train", "gather", "reference", "analyse", "figure"]
    return {(stage, study) for stage in stages[stages.index(first) :]} | {("report", None)}


@pytest.fixture
def copied_source(root, tmp_path):
    for name in ("src", "workflow", "profiles", "config"):
        shutil.copytree(root / name, tmp_path / "checkout" / name, ignore=shutil.ignore_patterns("*.nb[ci]"))
    shutil.copy(root / "Snakefile", tmp_path / "checkout")
    return tmp_path / "checkout/src"


def test_the_smoke_run_has_the_right_numbers(smoke):
    claims = pd.read_csv(smoke / "results/claims.csv")
    slopes = claims[claims.statistic == "slope"].set_index("claim").estimate
    assert slopes[["chaos_particles", "chaos_samples"]].tolist() == pytest.approx([-1, -1], abs=0.15)
    assert slopes["step_size"] == pytest.approx(2, abs=0.25)
    assert set(claims[claims.role == "claim"].verdict) == {"confirmed", "sharper"}
    assert set(claims.assumptions) == {"violated"}


def test_a_second_run_does_nothing(smoke, command):
    assert "Nothing to be done" in command(smoke, *SMOKE)


def test_changing_one_study_reruns_only_that_study(smoke, command, root, tmp_path):
    config = yaml.safe_load((root / "config/smoke.yaml").read_text())
    (study,) = (each for each in config["studies"] if each["kind"] == "chaos_samples")
    study["levels"] = [16, 32, 48]
    (tmp_path / "mine.yaml").write_text(json.dumps(config))
    assert due(command(smoke, "run", "-n", "--configfile", tmp_path / "mine.yaml")) == chain(
        "chaos_samples", "sample"
    )


def test_an_edit_of_our_code_reruns_the_stages_that_import_it(smoke, command, copied_source):
    def after(*edits):
        for file, old, new in edits:
            path = copied_source / "mfnode" / file
            assert old in path.read_text()
            path.write_text(path.read_text().replace(old, new, 1) if old else path.read_text() + new)
        return due(command(smoke, *SMOKE, "-n", PYTHONPATH=str(copied_source)))

    assert not after(("spec/run.py", "One run.", "A single run."), ("prices/runs.py", "3e-9", "4e-9"))
    jobs = after(("studies/ladders.py", "", "EDITED = True\n"))
    assert jobs >= chain("step_size", "analyse")
    assert {rule for rule, _ in jobs} == {"analyse", "figure", "report"}
    assert after(("dynamics/schemes.py", "", "EDITED = True\n")) >= chain("contraction", "train")


def test_a_stage_is_reached_by_its_name(smoke, command, root):
    said = command(
        smoke, *SMOKE, "-n", "--forcerun", "train", "--until", "gather", "--set-resources", "train:mem_mb=77"
    )
    assert {rule for rule, _ in due(said)} == {"train", "gather"}
    assert "mem_mb=77" in said
    graph = command(smoke, *SMOKE, "--rulegraph", "mermaid-js")
    names = dict(re.findall(r"(id\d+)\[(\w+)\]", graph))
    edges = {(names[a], names[b]) for a, b in re.findall(r"(id\d+) --> (id\d+)", graph)}
    assert edges == set(re.findall(r"(\w+) --> (\w+)", (root / "docs/architecture.md").read_text()))
    assert (
        len(re.findall(r"^rule ", "".join(map(Path.read_text, root.glob("workflow/rules/*"))), re.MULTILINE))
        < 10
    )


def test_identities_are_checked_with_or_without_snakemakes_records(smoke, command, tmp_path):
    shutil.copytree(smoke / "results", tmp_path / "results")
    assert "Nothing to be done" in command(tmp_path, *SMOKE)
    other = ("--config", "base={training: {sigma: 0.36, minibatch: null}}")
    command(tmp_path, *SMOKE, *other, "--touch")
    assert due(command(tmp_path, *SMOKE, *other, "-n")) >= chain("contraction", "train")

    run, study = tmp_path / "results/runs/contraction/shifted.nc", "results/studies/contraction.nc"
    with netCDF4.Dataset(run, "a") as file:
        file["theta"][:, -1] = 0
    (tmp_path / "results/runs/contraction/from_prior.nc").unlink()
    command(tmp_path, "run", study, *SMOKE[1:])
    xr.testing.assert_equal(xr.load_dataset(tmp_path / study), xr.load_dataset(smoke / study))


def test_a_new_problem_is_one_folder_and_a_new_scheme_one_class(command, copied_source, tmp_path):
    (folder := copied_source / "mfnode/problems/shift").mkdir()
    (folder / "__init__.py").touch()
    (folder / "keys.py").write_text(
        "from mfnode.spec.problem import ProblemKeys\nfrom mfnode.spec.shape import Shape\n"
        "class Keys(ProblemKeys):\n    target: float = 1\n"
        "    def shape(self, spec, table):\n        return Shape(1, 1, {'a': 1}, None)\n"
    )
    (folder / "model.py").write_text(
        "import numpy as np\nfrom mfnode.dynamics import costs, model, pointwise\n"
        "def from_spec(spec, shape, own):\n"
        "    sample = lambda rng, n: (np.zeros((n, 1)), np.full((n, 1), spec.problem.target))\n"
        "    field = pointwise.Pointwise(lambda t, x, a, zeta: a + 0 * x)\n"
        "    return model.Model(field, costs.SquaredError(), ['a'], sample)\n"
    )
    with (copied_source / "mfnode/dynamics/schemes.py").open("a") as file:
        file.write(
            "class Quiet(Scheme):\n    name, keeps = 'quiet', ('last',)\n"
            "    def step(self, state, force, h, z, z_next):\n"
            "        return State(state.theta - h * force, {'last': state.theta})\n"
        )
    base = {"problem": {"kind": "shift", "target": 3}, "training": {"scheme": "quiet", "sigma": 1, "time": 6}}
    (tmp_path / "config.yaml").write_text(json.dumps({"base": base, "studies": [{"kind": "contraction"}]}))
    command(tmp_path, "run", "--until", "gather", PYTHONPATH=str(copied_source))
    run = xr.load_dataset(tmp_path / "results/runs/contraction/shifted.nc")
    np.testing.assert_allclose(run["last"], 1.5, atol=1e-4)  # where 2 (a - 3) + (sigma^2 kappa / 2) a = 0


def test_one_study_with_an_awkward_name_in_another_folder(command, tmp_path):
    name = "=<script>alert('x')</script> \"a\" $(touch pwned) {b}"
    config = {
        "base": {"problem": {"dim": 1}, "training": {"time": 0.5}},
        "studies": [{"kind": "contraction", "name": name}],
    }
    (tmp_path / "mine.yaml").write_text(json.dumps(config))
    command(tmp_path, "run", "--configfile", "mine.yaml", "--directory", "else where")
    results = tmp_path / "else where/results"
    assert len(list(results.glob("studies/*.nc"))) == 1
    assert set(pd.read_csv(results / "claims.csv").study) == {f"'{name}"}
    assert "<script" not in (page := (results / "report.html").read_text())
    assert "&lt;script&gt;alert" in page
    assert not list(tmp_path.rglob("pwned"))


def test_a_bad_config_is_named_before_any_job(command, tmp_path):
    (tmp_path / "config.yaml").write_text("base: {training: {sigam: 1}}")
    assert "base.training.sigam: unknown key" in command(tmp_path, "run", ok=False)
    assert not (tmp_path / "results").exists()


def test_a_local_dask_cluster_gives_the_same_study(smoke, command, tmp_path):
    shutil.copytree(smoke, copy := tmp_path / "copy")
    study = "results/studies/contraction.nc"
    (copy / study).unlink()
    command(copy, "run", study, *SMOKE[1:], MFNODE_DASK="local")
    xr.testing.assert_equal(xr.load_dataset(copy / study), xr.load_dataset(smoke / study))


def test_another_workflow_can_use_it_as_a_module_and_take_its_files(root, tmp_path):
    example = re.search(r"```python\n(.*?)```", (root / "docs/architecture.md").read_text(), re.DOTALL)[1]
    (tmp_path / "Snakefile").write_text(example)
    subprocess.run([sys.executable, "-m", "snakemake", "-c2"], cwd=tmp_path, check=True, capture_output=True)
    assert set(pd.read_csv(tmp_path / "rates/results/claims.csv").claim) == {"contraction"}
    run = xr.load_dataset(tmp_path / "rates/results/runs/contraction/shifted.nc")
    assert float((tmp_path / "final_cost.txt").read_text()) == run["cost_train"].isel(s=-1).mean()
    assert len(pd.read_csv(tmp_path / "coupled.csv")) == run.sizes["replicate"] * run.sizes["s"]


@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md", "docs/report.md", "docs/files.md"])
def test_the_examples_in_the_docs_run(smoke, root, page):
    blocks = re.findall(r"```python\n(.*?)```", (root / page).read_text(), re.DOTALL)
    assert blocks
    subprocess.run(
        [sys.executable, "-c", "\n".join(blocks)],
        cwd=smoke,
        check=True,
        env=os.environ | {"MPLBACKEND": "agg"},
    )


def test_snakemakes_own_report(smoke, command):
    command(smoke, *SMOKE, "--report", "snakemake.zip")
    assert (smoke / "snakemake.zip").stat().st_size > (smoke / "results/report.html").stat().st_size / 10
