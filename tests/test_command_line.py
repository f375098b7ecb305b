"""Which config, options and profiles the workflow gets, and how a command exits."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import mfnode
from mfnode.pipeline.config_sources import SHIPPED_CONFIG, resolve_config, resolve_module_config

ONE_STUDY = "base: {replicates: 4, problem: {dim: 1}}\nstudies: [{kind: contraction}]"
# A study that shows the values that it was given, when the Snakefile is parsed.
ECHO_STUDY = """
from typing import Any
import mfnode

class Echo(mfnode.Study):
    values: Any = None

    def model_post_init(self, context):
        raise mfnode.UserError(f"received {self.values!r}")

    def needs(self, spec, shape): ...
    def analyse(self, spec, files, found): ...
"""


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def parse_options(root):
    parse_arguments = runpy.run_path(str(root / "workflow/main.py"))["parse_arguments"]
    return lambda line: parse_arguments(line.split())[1]


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def run_snakemake(*arguments):
    process = subprocess.run([sys.executable, "-m", "snakemake", *arguments], capture_output=True, text=True)
    return process.stdout + process.stderr


@pytest.mark.parametrize("name", ["config.yaml", "config.yml", "config/config.yaml", "config.json"])
def test_the_projects_config_is_used_and_never_the_shipped_one(name):
    assert resolve_config([], [], Path.cwd()).files == [SHIPPED_CONFIG]
    write_files({name: '{"base": {"seed": 5}}'})
    config = resolve_config([], ["studies=[{kind: depth}]"], Path.cwd())
    assert config.values == {"base": {"seed": 5}, "studies": [{"kind": "depth"}]}


def test_two_project_configs_or_a_broken_link_are_an_error():
    Path("config.yaml").symlink_to("missing.yaml")
    with pytest.raises(mfnode.UserError, match="No such file"):
        resolve_config([], [], Path.cwd())
    write_files({"config.yml": ONE_STUDY})
    with pytest.raises(mfnode.UserError, match="both"):
        resolve_config([], [], Path.cwd())


def test_sources_merge_as_specs_and_each_names_its_own_files(tmp_path):
    first = "base: {problem: {dim: 1}, training.time: 2, init.from: x.npy}\nregimes: {sigma0.5: {seed: 1}}"
    second = "base: {problem.kind: bounded, prior.factory: 'p.py:f'}"
    write_files(
        {"a/c.yaml": first, "b/c.yaml": second}
        | dict.fromkeys(["a/p.py", "b/p.py", "a/x.npy", "b/x.npy"], "")
    )
    assignments = ["base={training: {minibatch: null}}", "regimes={sigma0.5: {replicates: 8}}"]
    config = resolve_config([tmp_path / "a/c.yaml", tmp_path / "b/c.yaml"], assignments, tmp_path)
    spec = mfnode.spec.Spec.parse(config.values["base"]).located(config.directories)
    assert (spec.problem.kind, spec.training.time) == ("bounded", 2)
    assert spec.files == [str(tmp_path / "a/x.npy"), str(tmp_path / "b/p.py")]
    assert config.values["regimes"] == {"sigma0.5": {"seed": 1, "replicates": 8}}


def test_a_module_gets_typed_values_for_the_section_that_it_is_passed(tmp_path):
    write_files({"outer.yaml": "rates: {studies: [{levels: [1e-3, '1e-3']}]}"})
    untyped = {"rates": {"studies": [{"levels": ["1e-3", "1e-3"]}]}}
    config = resolve_module_config(
        untyped["rates"] | {"style": "1e-3"}, untyped, [tmp_path / "outer.yaml"], []
    )
    assert config.values == {"studies": [{"levels": [0.001, "1e-3"]}], "style": "1e-3"}


def test_plain_snakemake_and_its_cluster_jobs_get_the_same_typed_values(root):
    write_files({"echo.py": ECHO_STUDY})
    values = """[false, "false", 1e-3, "it's $HOME", null]"""
    options = ("-n", "--snakefile", str(root / "Snakefile"), "--config")
    expected = """received [False, 'false', 0.001, "it's $HOME", None]"""
    assert expected in run_snakemake(*options, f"studies=[{{kind: 'echo.py:Echo', values: {values}}}]")
    (snapshot,) = Path(".snakemake/mfnode/configs").glob("*.json")
    write_files({"config.yaml": "edited: while the job was queued"})
    assert expected in run_snakemake("--mode", "remote", *options, f"mfnode_snapshot={snapshot.name}")


def test_options_and_profiles_override_the_defaults(parse_options, root):
    write_files({"mine/config.yaml": "cores: 3\nscheduler: ilp", "profiles/other/config.yaml": "retries: 7"})
    options = parse_options("--workflow-profile mine --forcerun train -- -c results/report.html")
    assert (options.cores, options.scheduler, options.nolock) == (3, "ilp", True)
    assert (options.targets, options.snakefile) == (
        ["-c", "results/report.html"],
        root.resolve() / "Snakefile",
    )
    options = parse_options("--workflow-profile other -nc5 -s mine.smk")
    assert (options.cores, options.retries, options.snakefile.name) == (5, 7, "mine.smk")
    assert parse_options("--profile profiles/other").cores >= 1


def test_a_profiles_config_is_typed(parse_options):
    write_files({"mine/config.yaml": "config: {base: {seed: null}, studies: [{levels: [1e-3, '1e-3']}]}"})
    config = resolve_config([], parse_options("--profile mine").config, Path.cwd())
    assert config.values == {"base": {"seed": None}, "studies": [{"levels": [0.001, "1e-3"]}]}


def test_the_profile_in_the_environment_keeps_its_cores(parse_options, monkeypatch):
    write_files({"mine/config.yaml": "cores: 37"})
    monkeypatch.setenv("SNAKEMAKE_PROFILE", "mine")
    assert parse_options("-n").cores == 37


def test_a_shipped_config_is_used_only_visibly_and_where_none_can_be_meant(parse_options, root, capsys):
    assert parse_options("--configfile=config/smoke.yaml").configfile == [root / "config/smoke.yaml"]
    assert "Using the shipped" in capsys.readouterr().err
    Path("config").mkdir()
    with pytest.raises(mfnode.UserError, match="there is no"):
        parse_options("--configfile config/smoke.yaml")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--config base={} -C style=x", "--config is given twice"),
        ("--set-threads a=1 --set-threads=b=1", "--set-threads is given twice"),
        ("--config base.seed=1", "top-level key"),
        ("--configfile date.yaml", "Snakemake cannot read"),
        ("--configfiles recursive.yaml", "contains itself"),
    ],
)
def test_an_argument_that_snakemake_would_drop_or_crash_on_is_rejected(parse_options, line, message):
    write_files({"date.yaml": "style: 2024-13-45", "recursive.yaml": "base: &a {x: *a}"})
    with pytest.raises(mfnode.UserError, match=message):
        parse_options(line)


def test_directory_target_and_delete_all_output_work_with_an_unwritable_home(command, tmp_path):
    listed = ["data/data-1.nc", "runs/contraction/shifted.nc", "references/contraction/constants.nc"]
    kept = ["data/data-2.nc", "runs/contraction/mine.nc"]
    manifests = {
        "data/contraction.json": ["data-1.nc", "data-2.nc"],
        "data/another_study.json": ["data-2.nc"],
        "runs/contraction/runs.json": ["shifted.nc"],
        "references/contraction/references.json": ["constants.nc"],
    }
    write_files({f"scratch/results/{name}": "" for name in listed + kept})
    write_files(
        {f"scratch/results/{name}": json.dumps({"files": files}) for name, files in manifests.items()}
    )
    write_files({"config.yaml": ONE_STUDY, "home": "a regular file"})
    arguments = (
        "run",
        "--directory",
        "scratch",
        "--delete-all-output",
        "--",
        "results/studies/contraction.nc",
    )
    output = command(tmp_path, *arguments, HOME=str(tmp_path / "home"), XDG_CACHE_HOME="")
    assert "mfnode: 1 stud" in output
    assert {
        str(path.relative_to("scratch/results")) for path in Path("scratch/results").rglob("*.nc")
    } == set(kept)


@pytest.mark.parametrize(
    ("arguments", "statement", "expected_status"),
    [
        (["run", "-n"], "os.kill(os.getpid(), signal.SIGINT); time.sleep(60)", 130),
        (["run", "-n"], "raise mfnode.UserError('stop')", 1),
        (["clean"], "os.kill(os.getpid(), signal.SIGINT); time.sleep(60)", 130),
        (["clean"], "try: signal.raise_signal(signal.SIGINT)\nfinally: raise ImportError", 130),
        (["clean"], "class A: __del__ = lambda _: signal.raise_signal(2)\nA()\nwhile True: pass", 130),
        (["clean"], "pass", 0),
    ],
)
def test_a_command_exits_with_its_status_despite_a_running_thread(arguments, statement, expected_status):
    """The user's code is a study file for `run`, and stands in for the library's function for `clean`."""
    imports = "import os, signal, threading, time, mfnode"
    code = f"{imports}\nthreading.Thread(target=threading.Event().wait).start()\n{statement}"
    write_files({"study.py": code, "config.yaml": "studies: [{kind: 'study.py:Mine'}]"})
    script = (
        "import mfnode, runpy, signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "mfnode.clean = lambda *_: len(runpy.run_path('study.py')); runpy.run_module('mfnode', run_name='__main__')"
    )
    process = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, timeout=120
    )
    assert process.returncode == expected_status, process.stderr
    assert "Traceback" not in process.stderr
