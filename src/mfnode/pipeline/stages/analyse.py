"""Reduce a study's runs and references, on Dask, to its study file."""

from mfnode.pipeline.analyse import analyse_files
from mfnode.pipeline.ledger import Ledger
from mfnode.pipeline.scheduler import scheduler
from mfnode.pipeline.tasks import Analyse
from mfnode.store.datasets import save_result


def run(task: Analyse, ledger: Ledger) -> None:
    inputs = [*task.runs.values(), *task.references.values()]
    ledger.require(*inputs)
    with scheduler():
        found = analyse_files(task)
    task.sources.require_unchanged()
    ledger.require(*inputs)
    save_result(found.assign_attrs(key=task.output.key, code_digest=task.sources.code), task.output.path)
