"""What the rows come to, in counts and in a phrase. The page and the terminal both say these."""

from collections import Counter
from collections.abc import Iterable, Sequence

from mfnode.measures.verdicts import (
    CONFIRMED,
    CONTRADICTED,
    FAILS_HERE,
    INCONCLUSIVE,
    NOT_APPLICABLE,
    SHARPER,
)
from mfnode.report.records import BEYOND, OUTSIDE, PROVED, Record, Row
from mfnode.report.wording import joined

VERDICTS = (CONTRADICTED, FAILS_HERE, CONFIRMED, SHARPER, INCONCLUSIVE, NOT_APPLICABLE)
HEADINGS = {
    PROVED: "Under proved hypotheses",
    BEYOND: "Beyond proved hypotheses",
    OUTSIDE: "Outside the paper",
}
CONTROLS = "controls"  # their section, where the others go by their kind
FAILED, PASSED, UNDECIDED = "failed, as it must", "did not fail", "undecided"  # what a control did


def tests_of(records: Iterable[Record], evidence: str) -> list[Row]:
    return [row for record in records for row in record.tests if row.evidence == evidence]


def tally(rows: Iterable[Row]) -> dict[str, int]:
    counts = Counter(row.verdict for row in rows)
    return {verdict: counts[verdict] for verdict in (*VERDICTS, *counts) if counts[verdict]}


def outcome(control: Record) -> str:
    if any(row.misses for row in control.tests):
        return FAILED
    return PASSED if control.tests and all(row.supports for row in control.tests) else UNDECIDED


def score(rows: Sequence[Row], claim: str = "the claim") -> str:
    """How some tests came out, as in `3 of 5 tests support the claim, 1 misses and 1 is undecided`."""
    total = sum(row.verdict != NOT_APPLICABLE for row in rows)
    support, misses = sum(row.supports for row in rows), sum(row.misses for row in rows)
    is_proved = rows[0].evidence == PROVED
    if not total:
        return "no test applies"
    if total == 1:
        miss = f"contradicts {claim}" if is_proved else "misses"
        does = f"supports {claim}" if support else miss if misses else "is undecided"
        return f"the one test{' that applies' * (len(rows) > 1)} {does}"
    every = "both" if total == 2 else f"all {total}"
    if misses == len(rows):
        return f"{every} tests contradict {claim}" if is_proved else f"{every} tests miss"
    if support == total:
        first = f"{every} tests support {claim}"
    else:
        first = f"{support or 'none'} of {total} tests {'support' if support > 1 else 'supports'} {claim}"
    others = (
        (misses, *(("contradicts it", "contradict it") if is_proved else ("misses", "miss"))),
        (total - support - misses, "is undecided", "are undecided"),
        (len(rows) - total, "more does not apply", "more do not apply"),
    )
    return joined(
        [first, *(f"{count} {one if count == 1 else many}" for count, one, many in others if count)]
    )


def undecided(records: Sequence[Record]) -> list[tuple[Record, Row]]:
    """The inconclusive tests of claims, and those that do not apply where nothing else decides their claim."""
    tests = [(record, row) for record in records if not record.is_control for row in record.tests]
    decided = {record.kind for record, row in tests if row.supports or row.misses}
    return [
        (record, row)
        for record, row in tests
        if row.verdict == INCONCLUSIVE or (row.verdict == NOT_APPLICABLE and record.kind not in decided)
    ]


def reason(row: Row) -> str:
    return row.reason or "Its file gives no reason. Run the study again to get one."
