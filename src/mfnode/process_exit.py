"""The exit of a process that may have run user code."""

import atexit
import os
import sys
import threading
from contextlib import suppress
from typing import NoReturn


def exit_process(status: int) -> NoReturn:
    """Exit with `status`, without waiting for a non-daemon thread: one that user code started may never end."""
    if any(not thread.daemon and thread is not threading.main_thread() for thread in threading.enumerate()):
        atexit._run_exitfuncs()
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        os._exit(status)
    sys.exit(status)
