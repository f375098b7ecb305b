"""The findings with which the report opens, as sentences that are made from the rows."""

from collections.abc import Sequence
from typing import NamedTuple

from mfnode.measures.verdicts import CONTRADICTED, INCONCLUSIVE, SHARPER
from mfnode.report.records import BEYOND, OUTSIDE, PROVED, Record, Row
from mfnode.report.tally import (
    CONTROLS,
    FAILED,
    HEADINGS,
    PASSED,
    UNDECIDED,
    outcome,
    score,
    tests_of,
    undecided,
)
from mfnode.report.wording import capitalised, cited, counted, joined, number, sentence, spaced


class Item(NamedTuple):
    text: str
    kind: str = ""  # that of the study whose section tells more


class Finding(NamedTuple):
    heading: str
    text: str
    items: Sequence[Item] = ()
    is_alarm: bool = False


def findings(records: Sequence[Record]) -> list[Finding]:
    """The report's opening. What should worry a reader comes first."""
    found = [
        _proved(records),
        _beyond(records),
        _outside(records),
        _sharper(records),
        _corrections(records),
        _undecided(records),
        _controls([record for record in records if record.is_control]),
        _measured(records),
        _old(records),
    ]
    return sorted(filter(None, found), key=lambda finding: not finding.is_alarm)


def _where(row: Row) -> str:
    return f"{row.theorem} ({row.case})" if row.theorem else capitalised(row.case)


def _estimate(row: Row) -> str:
    return f"{spaced(row.of)}, {row.statistic} {row.value}"


def _whose(row: Row) -> str:
    return " (our value, not the paper's)" if row.origin == "ours" and row.evidence != OUTSIDE else ""


def _miss(row: Row) -> Item:
    return Item(f"{_where(row)}: {_estimate(row)}, expected {row.expectation}{_whose(row)}.", row.claim)


def _agreement(rows: Sequence[Row], verb: str) -> str:
    """A sentence on the theorems that have support. It is partial where a test missed or could not decide."""
    supported = {row.theorem for row in rows if row.supports}
    doubted = {row.theorem for row in rows if row.misses or row.verdict == INCONCLUSIVE}
    wholly, partly = cited(supported - doubted), cited(supported & doubted)
    if wholly and partly:
        return f" The runs {verb} {wholly}, and in part {partly}."
    if partly:
        return f" The runs {verb} {partly} only in part."
    return f" The runs {verb} {wholly}." if wholly else ""


def _proved(records: Sequence[Record]) -> Finding | None:
    rows = tests_of(records, PROVED)
    if not rows:
        text = "No test ran with its hypotheses proved, so nothing here counts for or against a theorem."
        return Finding(HEADINGS[PROVED], text) if tests_of(records, BEYOND) else None
    text = sentence(score(rows, "the theory")) + _agreement(rows, "bear out")
    if learning := cited(row.theorem for row in rows if row.supports and row.tests == "learning"):
        text += f" For {learning}, the support includes tests that a wrong gradient would fail."
    if misses := [_miss(row) for row in rows if row.misses]:
        text += " Where a claim is contradicted, either it or its test is in error:"
    return Finding(HEADINGS[PROVED], text, misses, is_alarm=bool(misses))


def _beyond(records: Sequence[Record]) -> Finding | None:
    if not (rows := tests_of(records, BEYOND)):
        return None
    text = f"Where the hypotheses are violated or not known to hold, {score(rows, 'the conclusion')}."
    text += _agreement(rows, "still show what is claimed in")
    if misses := [_miss(row) for row in rows if row.misses]:
        text += " A miss here does not refute a theorem:"
    return Finding(HEADINGS[BEYOND], text, misses)


def _outside(records: Sequence[Record]) -> Finding | None:
    if not (rows := tests_of(records, OUTSIDE)):
        return None
    items = []
    for kind, title in {record.kind: record.title for record in records}.items():
        if some := [row for row in rows if row.claim == kind]:
            sources = cited(row.theorem for row in some if row.theorem)
            claim = f"{title}, after {sources}" if sources else title
            items.append(Item(f"{claim}: {score(some, 'it')}.", kind))
    is_alarm = any(row.verdict == CONTRADICTED for row in rows)
    return Finding(HEADINGS[OUTSIDE], "", items + [_miss(row) for row in rows if row.misses], is_alarm)


def _sharper(records: Sequence[Record]) -> Finding | None:
    """One row for each statistic of each kind of study, and a proved one if there is one."""
    examples: dict[tuple[str, str], Row] = {}
    for row in (row for evidence in HEADINGS for row in tests_of(records, evidence)):
        if row.verdict == SHARPER:
            examples.setdefault((row.claim, row.statistic), row)
    items = [
        Item(f"{_where(row)}: {_estimate(row)}, against {number(row.expected)}{_whose(row)}.", row.claim)
        for row in examples.values()
    ]
    return Finding("Sharper than claimed", "", items) if items else None


def _corrections(records: Sequence[Record]) -> Finding | None:
    kinds = {text: record.kind for record in records if not record.is_control for text in record.corrections}
    items = [Item(text, kind) for text, kind in kinds.items()]
    return Finding("Corrections to the printed text", "", items) if items else None


def _undecided(records: Sequence[Record]) -> Finding | None:
    if not (open_tests := undecided(records)):
        return None
    claims = cited(row.theorem or f"“{record.title}”" for record, row in open_tests)
    text = f"{counted(len(open_tests), 'test')} of {claims} decided nothing. What to change is given below."
    return Finding("Still open", text)


def _controls(controls: Sequence[Record]) -> Finding | None:
    if not controls:
        return None
    odd = [control for control in controls if outcome(control) != FAILED]
    if len(controls) == 1:
        text = f"One study was broken on purpose, and {'no test' if odd else 'its test'} caught it."
    else:
        caught = (len(controls) - len(odd) or "none") if odd else "each"
        text = f"{len(controls)} studies were broken on purpose, and the tests caught {caught}."
    says = {PASSED: "did not fail, so its test may be blind to what was broken", UNDECIDED: "is undecided"}
    items = [Item(f"“{capitalised(control.label)}” {says[outcome(control)]}.", CONTROLS) for control in odd]
    return Finding("Controls", text, items, is_alarm=any(outcome(control) == PASSED for control in odd))


def _measured(records: Sequence[Record]) -> Finding | None:
    if any(record.tests for record in records):
        return None
    titles = list(dict.fromkeys(Item(sentence(record.title), record.kind) for record in records))
    return Finding("Measurements only", "These studies test no claim, so there is no verdict:", titles)


def _old(records: Sequence[Record]) -> Finding | None:
    if not (labels := joined(f"`{record.name}`" for record in records if record.is_old and record.tests)):
        return None
    text = (
        f"The results of {labels} come from an earlier version of mfnode. It did not check each test's own "
        "hypotheses, so none counts as proved, and it called every miss contradicted."
    )
    return Finding("Older files", text)
