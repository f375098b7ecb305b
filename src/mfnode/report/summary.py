"""What the terminal says at the end of a run."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from mfnode.report import tally
from mfnode.report.records import Record, contents
from mfnode.report.wording import counted
from mfnode.store.datasets import load_checked


def summary(study_paths: Sequence[Path], report_path: Path) -> str:
    """The tally, each miss, what would settle each undecided claim, and where the report is."""
    records = [Record(Path(path), contents(load_checked(path))) for path in study_paths]
    lines = [*_tally(records), *_misses(records), *_undecided(records), f"The report is {report_path}"]
    return "\n".join("".join(char if char.isprintable() else " " for char in line) for line in lines)


def _tally(records: Sequence[Record]) -> list[str]:
    counts = {
        heading: tally.tally(tally.tests_of(records, evidence))
        for evidence, heading in tally.HEADINGS.items()
    }
    outcomes = Counter(tally.outcome(record) for record in records if record.is_control)
    counts["Controls, which must fail"] = {word.partition(",")[0]: count for word, count in outcomes.items()}
    lines = [
        f"{heading}: {', '.join(f'{count} {word}' for word, count in each.items())}."
        for heading, each in counts.items()
        if each
    ]
    return lines or [
        f"{counted(sum(len(record.rows) for record in records), 'measurement')}, and no verdict."
    ]


def _misses(records: Sequence[Record]) -> list[str]:
    lines = [
        f"  {record.name}: {row.verdict}. {row.name} is {row.value}, expected {row.expectation}."
        for record in records
        for row in record.tests
        if row.misses and not record.is_control
    ]
    return ["Missed:", *lines] if lines else []


def _undecided(records: Sequence[Record]) -> list[str]:
    """One line for the tests of a study that share a reason."""
    names: dict[tuple[str, str], list[str]] = {}
    for record, row in tally.undecided(records):
        names.setdefault((record.name, tally.reason(row)), []).append(row.name)
    lines = [f"  {study} ({'; '.join(tests)}): {reason}" for (study, reason), tests in names.items()]
    return ["Undecided, and what would settle it:", *lines] if lines else []
