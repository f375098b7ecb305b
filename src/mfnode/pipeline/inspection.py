"""What a plan knows of user code, from an `Inspector` in a subprocess.

A mistake in that code therefore stops the workflow before any job, and parsing the Snakefile never imports torch.
"""

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from mfnode.pipeline.inspector_process import InspectorProcess
from mfnode.pipeline.ledger import STATE, Ledger, read_json, write_json
from mfnode.pipeline.tasks import Analyse, UserCode
from mfnode.provenance import digest
from mfnode.spec import Spec
from mfnode.spec.shape import Shape

Call = Callable[..., Any]  # takes the name of a method of `Inspector`, and its arguments


def start_local_inspector(ledger: Ledger) -> Call:
    """Return a function that calls an `Inspector` in this process."""
    inspector = import_module("mfnode.pipeline.inspector").Inspector(ledger)
    return lambda method, *arguments: getattr(inspector, method)(*arguments)


class Inspections:
    """The results of one invocation's inspections. A `with` block ends the subprocess and stores them.

    Args:
        ledger: that of the project.
        config_digest: names the stored results.
        reuse: take the stored results, as a cluster job does that parses the Snakefile again.
        process: one that was started in advance. Default: one is started when it is needed.
    """

    def __init__(
        self, ledger: Ledger, config_digest: str, reuse: bool, process: InspectorProcess | None
    ) -> None:
        self._ledger, self._reuse = ledger, reuse
        self._path = ledger.root / STATE / "inspections" / f"{config_digest}.json"
        self._results = read_json(self._path) if reuse else {}
        self._inspectors: dict[bool, Call] = {}
        self._process = process

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        if self._process is not None:
            self._process.close()
        self._inspectors.clear()
        if self._results and not error_type and not self._reuse and self._results != read_json(self._path):
            write_json(self._path, self._results)

    def get_shape(self, spec: Spec) -> Shape:
        return Shape(**self._inspect("get_shape", spec))

    def fingerprint(self, spec: Spec) -> UserCode:
        return UserCode(**self._inspect("fingerprint", spec))

    def is_analysis_outdated(self, task: Analyse, directories: Sequence[Path]) -> bool:
        """Whether a user's study now gives other results than its file holds. Without a file, it is rehearsed."""
        if self._reuse:
            return False
        if all(map(self._ledger.holds, (task.output, *task.runs.values(), *task.references.values()))):
            return not self._call(task.spec, "is_analysis_current", task)
        self._call(task.spec, "rehearse", task, list(map(str, directories)))
        return False

    def _inspect(self, method: str, spec: Spec) -> dict[str, Any]:
        if (request := digest([method, spec.plain()])) not in self._results:
            self._results[request] = self._call(spec, method, spec)
        return self._results[request]

    def _call(self, spec: Spec, method: str, *arguments: Any) -> Any:
        if (
            is_local := bool(spec.objects)
        ) not in self._inspectors:  # Python objects exist only in this process
            self._inspectors[is_local] = start_local_inspector(self._ledger) if is_local else self._connect()
        return self._inspectors[is_local](method, *arguments)

    def _connect(self) -> Call:
        self._process = self._process or InspectorProcess()
        return partial(self._process.call, self._ledger)
