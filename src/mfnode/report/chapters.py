"""The page's body: a chapter for each kind of study, whose figure sets its studies side by side."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, groupby
from typing import Any, NamedTuple

from mfnode.measures.verdicts import NOT_APPLICABLE
from mfnode.report import tally
from mfnode.report.records import MEASURED, OUTSIDE, PROVED, Record, Row
from mfnode.report.wording import capitalised, joined, number, sentence

_ACROSS = 4  # panels in a row of a figure
_MOST_OF_A_CONTROL = 2

Panel = dict[str, Any]  # as `panels.write_figure` stores it


class View(NamedTuple):
    """One thing that is drawn, in each study that draws it."""

    letter: str
    panels: list[tuple[Record, Panel]]

    @property
    def caption(self) -> str:
        return " ".join(_by_case((record, sentence(panel["caption"])) for record, panel in self.panels))


class Figure(NamedTuple):
    number: int
    title: str
    records: list[Record]
    rows: list[list[View]]

    @property
    def across(self) -> int:
        return max((sum(len(view.panels) for view in row) for row in self.rows), default=0)


class Test(NamedTuple):
    """One test, in each study that makes it."""

    name: str
    expectation: str  # with its margin. It is empty if the studies' differ
    is_learning: bool
    by_verdict: dict[str, list[Row]]


@dataclass(frozen=True, eq=False)
class Chapter:
    number: int
    kind: str
    title: str
    records: list[Record]
    figures: list[Figure]
    is_cards: bool  # whether its studies are unlike, so that each is told by itself

    @property
    def id(self) -> str:
        return re.sub(r"\W+", "-", self.kind)

    @property
    def is_controls(self) -> bool:
        return self.records[0].is_control

    @property
    def has_tests(self) -> bool:
        return any(record.tests for record in self.records)

    @property
    def is_contradicted(self) -> bool:
        return any(row.misses for row in tally.tests_of(self.records, PROVED))

    @property
    def outcomes(self) -> Counter[str]:
        return Counter(map(tally.outcome, self.records))

    def said(self, field: str) -> list[str]:
        """What its studies say under `field`, once each."""
        each = (getattr(record, field) for record in self.records)
        texts = (text for value in each for text in ([value] if isinstance(value, str) else value))
        return list(dict.fromkeys(filter(None, texts)))

    @property
    def notes(self) -> list[str]:
        return _by_case((record, note) for record in self.records for note in record.notes)

    @property
    def finding(self) -> str:
        sentences: list[str] = []
        for evidence, heading in tally.HEADINGS.items():
            if rows := tally.tests_of(self.records, evidence):
                cases = "; ".join(dict.fromkeys(row.case for row in rows))
                is_alone = evidence == OUTSIDE and not sentences
                sentences.append(sentence(("" if is_alone else f"{heading} ({cases}), ") + tally.score(rows)))
        return " ".join(sentences)


def _by_case(said: Iterable[tuple[Record, str]]) -> list[str]:
    """Each text once. One that only some of the studies say is given their labels."""
    sayers: dict[str, list[Record]] = {}
    for record, text in said:
        sayers.setdefault(text, []).append(record)
    everyone = {record.name for records in sayers.values() for record in records}
    return [
        text if len(records) >= len(everyone) else f"{capitalised(joined(r.label for r in records))}: {text}"
        for text, records in sayers.items()
    ]


def captions(row: Sequence[View]) -> list[tuple[str, str]]:
    """The letters and the text of each caption in a row. Neighbours that say the same share one."""
    alike = groupby(row, lambda view: view.caption)
    return [(", ".join(view.letter for view in views), caption) for caption, views in alike]


def tests(records: Sequence[Record]) -> list[Test]:
    alike: dict[str, list[Row]] = {}
    for row in (row for record in records for row in record.telling):
        alike.setdefault(row.name, []).append(row)
    found = []
    for name, rows in alike.items():
        expectations = {row.expectation for row in rows} - {""}
        expectation = "".join(expectations) if len(expectations) == 1 else ""
        margins = {row.tolerance for row in rows if row.expectation}
        if expectation and len(margins) == 1 and (margin := margins.pop()) > 0:
            expectation += f", to within {number(margin, 2)}"
        by_verdict: dict[str, list[Row]] = {}
        for row in rows:
            by_verdict.setdefault(MEASURED if row.evidence == MEASURED else row.verdict, []).append(row)
        found.append(Test(name, expectation, all(row.tests == "learning" for row in rows), by_verdict))
    return found


def reasons(records: Sequence[Record]) -> list[tuple[str, str, str]]:
    """The verdict, the studies and the reason of the tests that decided nothing."""
    cases: dict[tuple[str, str], list[str]] = {}
    needs_remedy = [row for _, row in tally.undecided(records)]
    for row in (row for record in records for row in record.telling):
        if row.supports or row.misses or row.evidence == MEASURED:
            continue
        reason = tally.reason(row)
        if row.verdict == NOT_APPLICABLE and row not in needs_remedy:
            reason = reason.partition(" Set ")[0]  # its table has the rest
        cases.setdefault((row.verdict, reason), []).append(row.case)
    return [(verdict, joined(labels), reason) for (verdict, reason), labels in cases.items()]


def _shown(record: Record) -> list[Panel]:
    """All of a study's panels. Of a control's, those in which it fails."""
    if not record.is_control:
        return record.panels
    arrays = {row.array for row in record.telling}
    failing = [panel for panel in record.panels if arrays & set(panel["arrays"])]
    return (failing or record.panels)[:_MOST_OF_A_CONTROL]


def _rows(records: Sequence[Record]) -> list[list[View]]:
    """Like panels side by side, and as many such views in a row as fit."""
    alike: dict[tuple[str, int], list[tuple[Record, Panel]]] = {}
    for record in records:
        seen: Counter[str] = Counter()
        for panel in _shown(record):
            seen[panel["shows"]] += 1
            alike.setdefault((panel["shows"], seen[panel["shows"]]), []).append((record, panel))
    rows: list[list[View]] = []
    for index, panels in enumerate(alike.values()):
        if not rows or sum(len(view.panels) for view in rows[-1]) + len(panels) > _ACROSS:
            rows.append([])
        letter = chr(ord("a") + index % 26) * (1 + index // 26) if len(alike) > 1 else ""
        rows[-1].append(View(letter, panels))
    return rows


def _chapter(section: int, kind: str, records: list[Record], numbers: Iterator[int]) -> Chapter:
    is_controls = records[0].is_control
    title = "Controls: studies that are meant to fail" if is_controls else records[0].title
    is_cards = is_controls or (len(records) > 1 and not any(r.regime or r.tests for r in records))
    if is_cards:
        parts = [(capitalised(record.label), [record]) for record in records]
    else:
        records = sorted(records, key=_proved_first)
        parts = [(title, records)]
    figures = []
    for name, some in parts:
        rows = _rows(some)
        figures.append(Figure(next(numbers) if rows else 0, name, some, rows))
    return Chapter(section, kind, title, records, figures, is_cards)


def _proved_first(record: Record) -> tuple[bool, ...]:
    return record.hypotheses != "proved", record.hypotheses != "partly proved", record.assumptions != "proved"


def chapters(records: Sequence[Record]) -> list[Chapter]:
    """The claims in the order of the config, then the controls, and then what is only measured."""
    kinds: dict[str, list[Record]] = {}
    for record in records:
        kinds.setdefault(tally.CONTROLS if record.is_control else record.kind, []).append(record)

    def place(kind: str) -> int:
        if kind == tally.CONTROLS:
            return 1
        return 0 if any(record.tests for record in kinds[kind]) else 2

    numbers = count(2)  # Figure 1 shows the method
    ordered = enumerate(sorted(kinds, key=place), 1)
    return [_chapter(section, kind, kinds[kind], numbers) for section, kind in ordered]


def regimes(records: Sequence[Record]) -> list[Record]:
    """For each regime, a study with its most usual problem, σ and κ, and of those the largest sampled L.

    Tests with no regime go by their problem.
    """
    groups: dict[tuple[str | None, str], list[Record]] = {}
    for record in records:
        if record.regime or (record.tests and not record.is_control):
            groups.setdefault((record.regime, "" if record.regime else record.problem), []).append(record)

    def model(record: Record) -> str:
        return repr([record.problem, record.setting("training.sigma"), record.setting("prior.kappa")])

    def usual(group: list[Record]) -> Record:
        models = Counter(map(model, group))
        return max(group, key=lambda r: (not r.is_control, models[model(r)], r.constants.get("sampled", 0)))

    return sorted(map(usual, groups.values()), key=lambda record: record.assumptions != "proved")
