"""Write the report and the table of claims."""

from mfnode.pipeline.ledger import Ledger
from mfnode.pipeline.tasks import Report
from mfnode.report.page import write_report


def run(task: Report, ledger: Ledger) -> None:
    ledger.require(*task.studies, *task.panels)
    studies, panels = ([each.path for each in results] for results in (task.studies, task.panels))
    write_report(studies, panels, task.config, task.output.path, task.output.key)
    ledger.require(*task.studies, *task.panels)
