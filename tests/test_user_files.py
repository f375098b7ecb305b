"""Loading a user's file leaves the process as it was, whatever the file does."""

import os
import py_compile
import subprocess
import sys
import sysconfig
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr

import mfnode
from mfnode import userfiles
from mfnode.dynamics import randomness
from mfnode.pipeline.plan import Plan

PROBLEM = """import os, sys, torch, mfnode
{statement}
def build():
    return mfnode.Problem(2, lambda t, x, a, zeta: a[0] * torch.sin(a[1] * x + {offset}))
"""
SPEC = {
    "replicates": 4,
    "problem": {"kind": "custom", "factory": "p.py:build"},
    "training": {"time": 0.1},
    "compute": {"device": "cpu", "kernels": "torch"},
}


@pytest.fixture(autouse=True)
def enter_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_problem(statement, offset="0.5"):
    Path("p.py").write_text(PROBLEM.format(statement=statement, offset=offset))


@pytest.mark.parametrize(
    ("statement", "offset"),
    [
        ("sys.exit(0)", "0.5"),
        ("", "sys.exit()"),
        ("import argparse; argparse.ArgumentParser().parse_args(['x'])", "0"),
    ],
)
def test_exit_in_user_code_is_an_error_with_its_line(statement, offset):
    write_problem(statement, offset)
    with pytest.raises(mfnode.UserError, match=r"p\.py, line \d .*your code exits"):
        mfnode.train(SPEC, "run.nc")


def test_hard_exit_while_planning_is_an_error_with_the_output():
    write_problem("print('last words'); os._exit(0)")
    with pytest.raises(mfnode.UserError, match=r"(?s)ended Python with status 0.*last words"):
        Plan({"base": SPEC, "studies": [{"kind": "contraction"}]})


def test_change_of_directory_applies_to_user_code_alone(tmp_path):
    Path("inputs").mkdir()
    Path("inputs/offset.txt").write_text("0.5")
    write_problem("os.chdir('inputs')", "float(__import__('pathlib').Path('offset.txt').read_text())")
    actual = mfnode.train(SPEC, "run.nc").load()
    assert Path.cwd() == tmp_path and Path("run.nc").exists()
    write_problem("")
    xr.testing.assert_equal(actual, mfnode.train(SPEC))


def test_cached_bytecode_of_a_user_module_is_ignored():
    Path("p.py").write_text("from helper import K")
    Path("helper.py").write_text("K = 1")
    py_compile.compile("helper.py", invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    Path("helper.py").write_text("K = 2")
    meta_path = list(sys.meta_path)
    assert userfiles.UserFile(Path("p.py").resolve()).module.K == 2
    assert sys.meta_path == meta_path and "helper" not in sys.modules


def test_standard_library_behind_a_symlink_is_not_user_code(tmp_path, root):
    (tmp_path / "python").symlink_to(Path(sysconfig.get_path("stdlib")).parents[1])
    Path("p.py").write_text("import zoneinfo, sqlite3")
    script = (
        "import pathlib, sys; from mfnode import userfiles\n"
        "with userfiles.collect_source_digests() as digests: userfiles.UserFile(pathlib.Path('p.py').resolve())\n"
        "print(sys.modules['zoneinfo'].__file__, *(pathlib.Path(path).name for path in digests), sep='|')"
    )
    environment = os.environ | {"PYTHONHOME": str(tmp_path / "python")}
    output = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    location, *names = output.stdout.strip().split("|")
    assert location.startswith(str(tmp_path)) and names == ["p.py"], output.stderr


def test_samplers_that_use_torchs_generator_do_not_interfere_across_threads():
    def sample(rng, count):
        first = torch.rand(count, 1)
        time.sleep(0.001)  # lets another thread run
        return first, torch.rand(count, 1)

    def draw_samples(replicate):
        return np.hstack(randomness.draw(sample, 0, randomness.Purpose.TRAIN, replicate, 1024))

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(
            list(pool.map(draw_samples, range(8))), list(map(draw_samples, range(8)))
        )
