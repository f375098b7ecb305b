"""Ctrl-C in a command: exit status 130 and no traceback. The library itself installs no handler."""

import _thread
import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

INTERRUPTED_STATUS = 128 + signal.SIGINT


def run_interruptibly(run: Callable[[], int]) -> int:
    """Return the exit status that `run` returns, or 130 after SIGINT, whatever became of the `KeyboardInterrupt`.

    Snakemake reports one as an ordinary failure, an extension module that is being imported turns it into an
    `ImportError`, and Python discards one that is raised in a finalizer.
    """
    signals: list[int] = []
    report_unraisable = sys.unraisablehook

    def record_signal(signal_number: int, _frame: FrameType | None) -> None:
        signals.append(signal_number)
        raise KeyboardInterrupt

    def repeat_discarded_interrupt(unraisable: Any) -> None:
        if unraisable.exc_type is KeyboardInterrupt:
            threading.Timer(0.01, _thread.interrupt_main).start()
        else:
            report_unraisable(unraisable)

    is_handled = signal.getsignal(signal.SIGINT) is signal.default_int_handler  # a background job ignores it
    if is_handled:
        signal.signal(signal.SIGINT, record_signal)
        sys.unraisablehook = repeat_discarded_interrupt
    try:
        status = run()
    except SystemExit as request:
        status = request.code if isinstance(request.code, int) else int(request.code is not None)
        if not isinstance(request.code, int | None):
            print(request.code, file=sys.stderr)
    except BaseException as error:
        if not signals:
            sys.excepthook(type(error), error, error.__traceback__)
        status = 1
    if is_handled:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # an exit handler would print a traceback
    if signals:
        print("Interrupted.", file=sys.stderr)
    return INTERRUPTED_STATUS if signals else status
