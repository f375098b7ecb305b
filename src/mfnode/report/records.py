"""A study as the report reads it: its rows, what it says of itself, and its panels. No arrays are kept."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from mfnode.measures.verdicts import MISSES, NOT_APPLICABLE, SUPPORT
from mfnode.report import claims
from mfnode.report.wording import KEYS, capitalised, number, spaced, with_error

# The evidence that a row gives. The tally keeps these apart.
PROVED, BEYOND, OUTSIDE, CONTROL, MEASURED = "proved", "beyond", "outside", "control", "measured"
_OF_THE_PAPER = re.compile(r"(Theorem|Lemma|Proposition|Remark|Section|Example)s? \d")
_SIGNS = {"<=": "≤", ">=": "≥"}
# In a file that does not list its runs' settings, these dimensions show that a key was varied.
_VARIED = {
    "particles": "network.particles",
    "samples": "data.samples",
    "step": "training.step",
    "dt": "network.layers",
}


def contents(study: xr.Dataset) -> dict[str, Any]:
    """All but the arrays of a study file, as plain data."""
    attributes = {name: np.asarray(value).tolist() for name, value in study.attrs.items()}
    return {"attributes": attributes, "dims": list(study.dims), "rows": claims.rows(study).to_dict("records")}


@dataclass(frozen=True)
class Row:
    """A row of claims.csv. docs/files.md explains the fields."""

    case: str  # its study's label
    claim: str
    statistic: str
    of: str
    role: str
    estimate: float
    low: float
    high: float
    relation: str
    expected: float
    tolerance: float
    verdict: str
    reason: str
    theorem: str
    hypotheses: str
    conditions: str
    tests: str
    origin: str
    array: str
    recipe: str

    @property
    def evidence(self) -> str:
        if self.role != "claim":
            return CONTROL if self.role == "control" else MEASURED
        if not _OF_THE_PAPER.match(self.theorem):
            return OUTSIDE
        return PROVED if self.hypotheses == "proved" else BEYOND

    @property
    def name(self) -> str:
        return f"{capitalised(self.statistic)}: {spaced(self.of)}"

    @property
    def supports(self) -> bool:
        return self.verdict in SUPPORT

    @property
    def misses(self) -> bool:
        return self.verdict in MISSES

    @property
    def value(self) -> str:
        """The estimate, with the longer arm of its interval."""
        return with_error(self.estimate, max(self.high - self.estimate, self.estimate - self.low))

    @property
    def expectation(self) -> str:
        """What the estimate is held against. A bound that says nothing, such as a negative rate, is left out."""
        if math.isnan(self.expected) or (self.verdict == NOT_APPLICABLE and self.evidence != MEASURED):
            return ""
        sign = "" if self.evidence == MEASURED else _SIGNS.get(self.relation, "")
        return f"{sign} {number(self.expected, 4)}".strip()


def _relation(row: Mapping[str, Any]) -> str:
    """That of a row from a file of format 1, by the rule that judged it."""
    if row["statistic"] == "decay rate" or (row["statistic"] == "slope" and row["expected"] > 0):
        return ">="
    is_bound = row["statistic"] in ("slope", "growth exponent") or math.isnan(row["tolerance"])
    return "<=" if is_bound else "="


class Record:
    """One study. `stored` is its `contents`, with its panels if they were drawn."""

    def __init__(self, file: Path, stored: Mapping[str, Any]) -> None:
        self.file, self.table, self.panels = file, stored["rows"], stored.get("panels", [])
        said = stored["attributes"]
        self.keys, self.spec = json.loads(said["study"]), json.loads(said["spec"])
        self.name, self.kind, self.regime = (self.keys[key] for key in ("name", "kind", "regime"))
        self.is_control = self.keys["role"] == "control"
        self.breaks, self.because = (self.keys.get(key, "") for key in ("breaks", "because"))
        self.title, self.source, self.statement, self.method = (
            said[key] for key in ("title", "source", "statement", "method")
        )
        self.ours, self.corrections, self.notes, self.runs = (
            json.loads(said.get(key, "[]")) for key in ("ours", "corrections", "notes", "runs")
        )
        self.problem = said.get("problem") or f"The {spaced(self.spec['problem']['kind'])} problem"
        self.where = said.get("where", "")  # what the statement's own symbols mean
        self.assumptions, self.rate_condition = said["assumptions"], said["rate_condition"]
        self.constants, self.versions = (json.loads(said.get(key, "{}")) for key in ("constants", "versions"))
        self.seconds, self.devices = said["seconds"], said["devices"]
        self.settings = json.loads(said["settings"]) if "settings" in said else self._unvaried(stored["dims"])
        self.is_old = "ours" not in said  # its rows were not checked against their hypotheses
        self.label = self.keys.get("label") or self._label()
        self.rows = [self._row(row) for row in self.table]
        self.tests = [row for row in self.rows if row.evidence != MEASURED]

    def _label(self) -> str:
        """Its name less its kind, or failing that its regime or its problem."""
        own = re.sub(rf"^({re.escape(self.kind)}|control)(_|$)", "", self.name)
        return spaced(own or self.regime or self.spec["problem"]["kind"])

    def _unvaried(self, dims: list[str]) -> dict[str, list[Any]]:
        varied = {self.keys.get("key"), *self.keys.get("along", ()), *map(_VARIED.get, dims)}
        return {
            key: [value] for key in KEYS if key not in varied and (value := self.setting(key)) is not None
        }

    def _row(self, row: Mapping[str, Any]) -> Row:
        if self.is_old:
            row = {**row, "theorem": self.source, "relation": _relation(row)}
        return Row(self.label, *(row[field.name] for field in fields(Row)[1:]))

    def setting(self, key: str) -> Any:
        """The value of a dotted key in the spec from which the study derives its runs."""
        section, _, name = key.rpartition(".")
        return (self.spec[section] if section else self.spec).get(name)

    @property
    def telling(self) -> list[Row]:
        """The rows to show unfolded: its tests, and beside a guaranteed rate, the like rates that it measured.

        Of a control that failed, they are the tests that it failed.
        """
        if self.is_control:
            return [row for row in self.tests if row.misses] or self.tests
        rates = {row.statistic for row in self.tests if row.relation == ">="}
        return [row for row in self.rows if row.evidence != MEASURED or row.statistic in rates]

    @property
    def changes(self) -> str:
        """What a control sets, for one whose config does not say what it breaks."""
        sets = ", ".join(f"`{key}` to {json.dumps(value)}" for key, value in self.keys["set"].items())
        return "its config gives no `breaks` to say what" + (f". It sets {sets}" if sets else "")

    @property
    def hypotheses(self) -> str:
        """The status of its tests' hypotheses, in two or three words. It is empty if they have no theorem."""
        statuses = {row.hypotheses for row in self.tests if row.theorem}
        if len(statuses) > 1:
            return "partly proved" if "proved" in statuses else "not established"
        return "".join(statuses)

    @property
    def conditions(self) -> list[tuple[str, dict[str, list[str]]]]:
        """Each theorem that it tests, with the hypotheses that have each status."""
        found = []
        for theorem, checked in dict.fromkeys((row.theorem, row.conditions) for row in self.tests):
            by_status: dict[str, list[str]] = {}
            for condition, status in json.loads(checked).items():
                by_status.setdefault(status, []).append(condition)
            if by_status:
                found.append((theorem, by_status))
        return found
