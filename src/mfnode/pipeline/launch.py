"""The command of every rule: `python launch.py TASK LOG`.

It hands a one-core job to the workflow's `warm` process if there is one, and otherwise becomes the job. It starts
hundreds of times, so it is run as a script, which spares it the import of the package.
"""

import marshal
import os
import runpy
import signal
import socket
import sys
import threading
import time

ADDRESS = "MFNODE_WARM"  # the environment variable with that process's socket
_PARENT_POLL_INTERVAL = 0.5  # seconds


def _handed_over(address: str, arguments: list[str]) -> int | None:
    """The job's exit status, or None if nothing took it. If this process is killed, the job stops too."""
    with socket.socket(socket.AF_UNIX) as line:
        try:
            line.connect(address)
            socket.send_fds(line, [b"\n"], [sys.stdout.fileno(), sys.stderr.fileno()])
            request = {
                "arguments": arguments,
                "environment": dict(os.environ),
                "folder": os.path.realpath("."),
            }
            line.sendall(marshal.dumps(request))
            if not line.recv(1):
                return None
        except OSError:
            return None
        if not (status := line.recv(1)):
            sys.exit("The job was killed. If the machine ran out of memory, lower --cores.")
        return status[0]


def _exit_with_parent(parent_pid: int) -> None:
    """Kill this process once Snakemake has died. The rule's command uses `exec`, so Snakemake is the parent."""
    while os.getppid() == parent_pid:
        time.sleep(_PARENT_POLL_INTERVAL)
    os.kill(os.getpid(), signal.SIGKILL)


def main(arguments: list[str]) -> int:
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends the job without a traceback
    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
    has_gpu = os.environ.get("MFNODE_GPU_JOB", "0") != "0"  # the rule passes the number of GPUs
    os.environ["MFNODE_GPU_JOB"] = str(int(has_gpu))
    is_plain = os.environ.get("OMP_NUM_THREADS") == "1" and not has_gpu
    status = _handed_over(os.environ[ADDRESS], arguments) if is_plain and ADDRESS in os.environ else None
    if status is None:
        runpy.run_module("mfnode.pipeline.job", run_name="__main__", alter_sys=True)
    return status or 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
