import gc
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # test workers share the cores
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin
gc.set_threshold(200_000)  # as the command does: the libraries hold a million objects
ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def command():
    """Run `mfnode ...` in a folder. It must exit as expected, and without a traceback."""

    def run(folder, *words, ok=True, before=(), **environment):
        line = [*before, sys.executable, "-m", "mfnode", *map(str, words)]
        done = subprocess.run(line, cwd=folder, capture_output=True, text=True, env=os.environ | environment)
        said = done.stdout + done.stderr
        assert (done.returncode == 0) == ok, said[-4000:]
        assert "Traceback" not in said, said[-4000:]
        return said

    return run


@pytest.fixture(scope="session")
def smoke(tmp_path_factory, command):
    """A folder, with a space in its name, that holds the smoke workflow's results."""
    folder = tmp_path_factory.mktemp("smoke run")
    command(folder, "run", "--cores", 2, "--configfile", "config/smoke.yaml")
    return folder


@pytest.fixture
def run_study(tmp_path, monkeypatch):
    """Carry out a one-study config's jobs in this process, and return its study file."""
    from mfnode.pipeline.local import run_studies

    def carry_out(base, **study):
        monkeypatch.chdir(tmp_path)
        (found,) = run_studies({"base": base, "studies": [study]}, tmp_path).values()
        return found

    return carry_out


@pytest.fixture(scope="session")
def killed():
    """`killed(at=n, folder=..., spec=... or config=...)`: whether that work died at its n-th change to a file."""
    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    line, pipes = (
        [sys.executable, ROOT / "tests/killing.py"],
        {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE},
    )
    with subprocess.Popen(line, **pipes, text=True, env=os.environ | one_thread) as server:

        def ask(**request):
            print(json.dumps(request, default=str), file=server.stdin, flush=True)
            code = int(server.stdout.readline())
            assert code in (0, -signal.SIGKILL)
            return bool(code)

        yield ask


@pytest.fixture
def trials_in_process(monkeypatch):
    """Try the user's code here, and not in a process of its own, which would import torch again."""
    from mfnode.pipeline import inspection

    monkeypatch.setattr(
        inspection.Inspections, "_connect", lambda self: inspection.start_local_inspector(self._ledger)
    )
