"""A module for each rule of the workflow. Its `run` carries out one task, and checks its inputs by the ledger."""

from pathlib import Path

from mfnode.pipeline.ledger import write_json
from mfnode.pipeline.tasks import Task


def write_manifest(task: Task, others: list[Path] | None = None) -> None:
    """The output of a rule whose files vary in number. It lists them, by their names in its own folder."""
    paths = [*(result.path for result in task.results), *(others or [])]
    write_json(task.output.path, {"key": task.output.key, "files": [path.name for path in paths]})
