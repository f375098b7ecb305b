"""The subprocess that runs an `Inspector`. This module imports no library, so that the process can start early."""

import socket
import subprocess
import sys
import tempfile
from multiprocessing.connection import Connection
from typing import Any

from mfnode.errors import UserError

# The garbage collector would spend a fifth of the imports' time on objects that live to the end.
_SCRIPT = "import gc; gc.set_threshold(200_000); from mfnode.pipeline.inspector import main; main()"


class InspectorProcess:
    """A new process that imports torch and then waits for requests. It ends if this process does."""

    def __init__(self) -> None:
        parent_socket, child_socket = socket.socketpair()
        self._connection = Connection(parent_socket.detach())
        self._output = tempfile.TemporaryFile()  # noqa: SIM115  `close` closes it
        with child_socket:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _SCRIPT, str(child_socket.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[child_socket.fileno()],
            )

    def call(self, ledger: Any, method: str, *arguments: Any) -> Any:
        """Call `method` of the `Inspector` of `ledger`. What user code prints is shown only if the process dies."""
        try:
            self._connection.send((ledger, method, arguments))
            result = self._connection.recv()
        except (EOFError, ConnectionError):
            status = self._process.wait()
            self._output.seek(0)
            text = self._output.read()[-4000:].decode(errors="replace")
            raise UserError(
                f"loading your code ended Python with status {status}. Run the file by itself to find the "
                f"cause.\n{text}".strip()
            ) from None
        if isinstance(result, UserError):
            raise result
        return result

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()
        self._output.close()
