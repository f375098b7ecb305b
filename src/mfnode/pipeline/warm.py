"""A process that imports each library once, and forks for each job that `launch` hands it.

Most jobs take less time than importing torch. Snakemake still decides what runs and when: this only saves
the imports. It serves one local workflow, through a socket in a private folder, and ends with that workflow.
"""

import atexit
import gc
import marshal
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from mfnode import ourcode, provenance
from mfnode.errors import UserError
from mfnode.pipeline import job
from mfnode.pipeline.launch import ADDRESS
from mfnode.pipeline.tasks import Refer, Task

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# glibc would hand each large array back to the system, and fault the next one in page by page.
_KEEP_MEMORY = {
    "GLIBC_TUNABLES": "glibc.malloc.mmap_threshold=33554432:glibc.malloc.trim_threshold=268435456"
}
# pyarrow's allocator would start a thread, and a process with threads cannot fork safely.
_NO_ALLOCATOR_THREAD = {"JE_ARROW_MALLOC_CONF": "background_thread:false"}
# Ctrl-C must end the server without a traceback, also during its imports.
_SERVER_SCRIPT = f"""
import os, signal, socket, sys
if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
from {__name__} import serve
serve(socket.socket(fileno=int(sys.argv[1])))
os._exit(0)  # finalising torch would take seconds
"""
_KERNELS = "mfnode.kernels.cpu.backend"
# What a job's modules, or their libraries, import only when it is first used
_LATE_IMPORTS = {
    "mfnode.pipeline.stages.train": (_KERNELS,),
    "mfnode.pipeline.stages.reference": (_KERNELS, "dask.array", "distributed"),
    "mfnode.pipeline.references.baselines": ("sklearn.linear_model",),
    "mfnode.pipeline.stages.analyse": ("dask.array", "distributed", "mfnode.measures.transport"),
    "mfnode.studies.explore": ("mfnode.measures.simplex",),
    "mfnode.pipeline.stages.figure": (
        "matplotlib.backends.backend_pdf",
        "matplotlib.backends.backend_svg",
        "scipy.special",
        "fontTools.subset",
        "fontTools.ttLib.tables.otTables",
    ),
}


def is_enabled() -> bool:
    """Return whether to use the server. On macOS, forking after torch has been imported is unsafe."""
    setting = os.environ.get("MFNODE_FORK_SERVER") or "1"
    if setting not in ("0", "1"):
        raise UserError(
            f"MFNODE_FORK_SERVER: {setting!r} is not 0 or 1. Set it to 0 to disable the fork server."
        )
    return setting == "1" and sys.platform == "linux"


def start() -> None:
    """Start the server before the workflow's first job. Without it, each job imports its own libraries."""
    os.environ.pop(ADDRESS, None)  # that of an enclosing workflow
    if not is_enabled():
        return
    with suppress(OSError), socket.socket(socket.AF_UNIX) as listener:
        folder = tempfile.mkdtemp(prefix="mfnode-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        listener.bind(address := f"{folder}/warm")
        listener.listen(1024)
        server = subprocess.Popen(
            [sys.executable, "-P", "-c", _SERVER_SCRIPT, str(listener.fileno())],
            stdin=subprocess.PIPE,  # which closes if the workflow dies
            pass_fds=[listener.fileno()],
            env=_KEEP_MEMORY | dict(os.environ) | _ONE_THREAD | _NO_ALLOCATOR_THREAD,
        )
        atexit.register(server.kill)
        os.environ[ADDRESS] = address


def _import_for(task: Task) -> None:
    references = task.references if isinstance(task, Refer) else []
    for sources in (task.sources, *(each.sources for each in references)):
        for module in sources.modules:
            for name in (module, *_LATE_IMPORTS.get(module, ())):
                import_module(name)
        ourcode.code_digest(sources.modules)
    provenance.versions()
    gc.freeze()  # or each job would scan, and so copy, all that was imported


def _stop_with_launcher(line: socket.socket) -> None:
    with suppress(OSError):
        line.recv(1)
    os.kill(os.getpid(), signal.SIGKILL)


def _work(line: socket.socket, streams: list[int], request: dict) -> None:
    """In the forked process, which becomes the job."""
    status = 1
    try:
        for target, stream in enumerate(streams, 1):
            os.dup2(stream, target)
        os.environ.clear()
        os.environ.update(request["environment"])
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        gc.enable()
        gc.set_threshold(200_000)
        line.sendall(b"\n")
        threading.Thread(target=_stop_with_launcher, args=[line], daemon=True).start()
        status = job.main(*request["arguments"])
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
            line.sendall(bytes([status]))
        os._exit(status)


def _take(listener: socket.socket) -> None:
    line, _ = listener.accept()
    with line, line.makefile("rb") as stream:
        _, streams, _, _ = socket.recv_fds(line, 1, 2)
        try:
            request = marshal.load(stream)
            os.chdir(request["folder"])
            _import_for(job.read(Path(request["arguments"][0])))
            if os.fork() == 0:
                listener.close()
                _work(line, streams, request)
        finally:
            for descriptor in streams:
                os.close(descriptor)


def serve(listener: socket.socket) -> None:
    gc.disable()
    signal.signal(signal.SIGCHLD, lambda *_: _bury())
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with suppress(Exception):  # the launcher then does the job itself, and shows the error
            _take(listener)


def _bury() -> None:
    """A dead job that is still listed would seem to hold its lease."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
