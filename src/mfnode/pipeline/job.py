"""Carry out one task. It imports only that task's stage."""

import logging
import resource
import sys
import time
from functools import cache
from importlib import import_module
from pathlib import Path

from pydantic import TypeAdapter

from mfnode.errors import UserError
from mfnode.pipeline.ledger import Ledger
from mfnode.pipeline.tasks import BY_STAGE, Task
from mfnode.process_exit import exit_process
from mfnode.store.atomic import only_writer, publishing, retry_after_lease_loss
from mfnode.torch_state import isolate_torch_state

log = logging.getLogger("mfnode")


@cache
def _form(stage: str) -> TypeAdapter:
    return TypeAdapter(BY_STAGE[stage])


@isolate_torch_state
@retry_after_lease_loss
def carry_out(task: Task) -> None:
    ledger, stage = Ledger(task.root), import_module(f"mfnode.pipeline.stages.{task.stage}")
    with only_writer(task.output.path):
        task.sources.require_unchanged()
        stage.run(task, ledger)
        task.sources.require_unchanged()
        ledger.enter(task.output)
        for result in task.results:
            if result.path.suffix != ".nc":
                ledger.enter(result)


def write(task: Task, path: Path) -> None:
    """As `<name>.<stage>.json`."""
    text = _form(task.stage).dump_json(task)
    if not path.exists() or path.read_bytes() != text:
        with publishing(path) as draft:
            draft.write_bytes(text)


def read(path: Path) -> Task:
    return _form(path.name.split(".")[-2]).validate_json(path.read_bytes())


def main(file: str, log_file: str) -> int:
    """The job's exit status. Its messages, time and memory go to the log."""
    to_file, began = logging.FileHandler(log_file, "w"), time.monotonic()
    log.handlers, log.propagate = [logging.StreamHandler(), to_file], False
    log.setLevel(logging.INFO)
    try:
        carry_out(read(Path(file)))
    except UserError as error:
        log.error("Error: %s", error)
        return 1
    log.handlers = [to_file]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    log.info("Took %.2f s and %.0f MB.", time.monotonic() - began, peak / 1e6)
    return 0


if __name__ == "__main__":
    exit_process(main(*sys.argv[1:]))
