"""Draw one study: its figure as a PDF, and its panels for the report."""

from mfnode.pipeline.ledger import Ledger
from mfnode.pipeline.tasks import Draw
from mfnode.report.panels import write_figure
from mfnode.store.datasets import load_checked


def run(task: Draw, ledger: Ledger) -> None:
    ledger.require(task.study)
    write_figure(load_checked(task.study.path), task.style, task.output.path, task.panels, task.output.key)
    ledger.require(task.study)
