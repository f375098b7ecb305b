"""A process that forks for each request, so that a test can kill hundreds of jobs without importing torch again.

A request is a line of JSON: a folder, a spec or a config to carry out there, and the number of the change to the
file system at which the child is to die. The answer is its exit code.
"""

import itertools
import json
import os
import signal
import sys
import traceback

import mfnode
from mfnode.pipeline.local import run_studies
from mfnode.store.schema import Writer

CHANGES = {"os.rename", "os.remove", "os.rmdir", "mfnode.netcdf"}


def die_at(number):
    count, declare = itertools.count(1), Writer.declare

    def hook(event, arguments):
        writes = event == "open" and arguments[2] & os.O_ACCMODE
        if (writes or event in CHANGES) and next(count) == number:
            os.kill(os.getpid(), signal.SIGKILL)

    Writer.declare = lambda *arguments: sys.audit("mfnode.netcdf") or declare(*arguments)
    sys.addaudithook(hook)


def carry_out(request):
    if "spec" in request:
        mfnode.train(request["spec"], f"{request['folder']}/run.nc").close()
    else:
        run_studies(request["config"], request["folder"])


if __name__ == "__main__":
    mfnode.train({"problem": {"dim": 1}, "training": {"time": 0.1}, "compute": {"device": "cpu"}})
    for line in sys.stdin:
        request = json.loads(line)
        if not (child := os.fork()):
            die_at(request["at"])
            try:
                carry_out(request)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
