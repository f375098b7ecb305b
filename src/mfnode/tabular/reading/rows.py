"""A table's rows as numbers and indicators, and each replicate's states and targets."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mfnode.errors import UserError
from mfnode.measures import linear
from mfnode.spec.run import Spec
from mfnode.tabular.reading import categories, encodings, tuning
from mfnode.tabular.reading.categories import MOST_CATEGORIES
from mfnode.tabular.reading.columns import Columns
from mfnode.tabular.reading.encodings import Encoding
from mfnode.tabular.reading.splits import split
from mfnode.tabular.reading.table import Table, plain

MOST_STATES = 256
MOST_COMPONENTS = 4096  # numbers and indicators in a row
_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")
_ID = r"(?i:(?:.*[ _.])?id|index|row ?names?|row|unnamed: 0)|.*[a-z](?:Id|ID)"
Levels = dict[str, list[str] | None]  # each column's categories, or None for numbers and dates


def read_values(columns: Columns, name: str, layout: Encoding) -> np.ndarray:
    """[rows, 1] numbers or [rows, levels] indicators. NaN marks a missing cell or an unknown category."""
    levels = (layout["features"] | layout["targets"])[name]
    if levels is None:
        if name in layout.get("dates", ()):
            return columns.days(name, is_clock=name in layout.get("dotted_times", ()))[:, None]
        return columns.numbers(name)[:, None]
    code = categories.codes(columns.written(name), levels, columns.keys.case).reindex(
        columns.table.cells.index
    )
    if name in layout.get("pooled", ()):
        code[code.isna() & code.index.isin(columns.text(name).index)] = -1
    column = code.to_numpy()[:, None]
    return np.where(np.isnan(column), np.nan, column == np.arange(len(levels)))


def _refuse_totals(table: Table) -> None:
    """A spreadsheet's closing sum would pass for a row of data."""
    for name, column in table.cells.items() if table.is_sheet else ():
        last = plain(column.iloc[-1]).rstrip(":.")
        if last in _TOTALS and (column == column.iloc[-1]).sum() == 1:
            cause = "looks like a summary of the rows above. Remove that row, or move it up if it is data."
            raise table.error(str(name), column == column.iloc[-1], cause)


def _classes(columns: Columns, name: str) -> list[str]:
    table, keys = columns.table, columns.keys
    cells, apart = categories.merged(columns.text(name), keys.case)
    if apart:
        cause = (
            "differs from another class only in case. Set data.case to keep or ignore (--set data.case=keep)."
        )
        raise table.error(name, cells == apart[-1], cause)
    if "NA" not in keys.not_missing and (cells == "NA").any():
        cause = (
            "may be a class or a missing value. Name it in data.not_missing (--not-missing) "
            "or data.missing (--missing)."
        )
        raise table.error(name, cells == "NA", cause)
    count = cells.nunique()
    if count < 2:
        raise UserError(f"{table.name}, column {name!r}: classification needs two classes or more.")
    is_mostly_unique = count > max(20, len(cells) / 2) and columns.kind(name) != "number"
    if count > MOST_CATEGORIES or is_mostly_unique:
        raise UserError(
            f"{table.name}, column {name!r}: {count} different texts in {len(cells)} rows, such as "
            f"{cells.iloc[0]!r}, are too many for classes. Make them numbers, or at most {MOST_CATEGORIES} "
            "classes that repeat."
        )
    return categories.ordered(cells.unique())


def _is_id(name: str, values: np.ndarray) -> bool:
    is_whole = bool((values % 1 == 0).all())
    return bool(re.fullmatch(_ID, name)) and is_whole and len(np.unique(values)) == len(values) >= 10


def _layout(columns: Columns, names: list[str], targets: Levels) -> tuple[Encoding, list[str]]:
    """How each input column is read, and notes on that."""
    forced = {columns.table.find(name) for name in columns.keys.categories}
    layout: Encoding = {
        "features": {},
        "targets": targets,
        "dates": [],
        "pooled": [],
        "units": {},
        "unused": [],
    }
    cased = []
    for name in names:
        kind, levels = "text" if name in forced else columns.kind(name), None
        if kind == "text":
            cells, apart = categories.merged(columns.text(name), columns.keys.case)
            levels = categories.common(cells)
            cased += [f"{name} ({', '.join(apart[:4])})"] if apart and levels else []
            if levels and len(levels) < cells.nunique():
                layout["pooled"].append(name)
        elif kind == "date":
            layout["dates"].append(name)
            if columns.has_dotted_clocks(name):
                layout.setdefault("dotted_times", []).append(name)
        elif np.isnan(values := columns.measured(name)).all() or (
            not columns.table.is_literal and _is_id(name, values)
        ):
            levels = []
        elif unit := columns.unit(name):
            layout["units"][name] = unit
        if levels == []:
            layout["unused"].append(name)
        else:
            layout["features"][name] = levels
    listed = {
        "Read as categories": [
            f"{name} ({len(levels)})" for name, levels in layout["features"].items() if levels
        ],
        "Read as dates or durations, in days": layout["dates"],
        "Rare categories are pooled in": layout["pooled"],
        "Codes that differ only in case are kept apart, unless data.case is ignore": cased,
        "Not used, being empty, names or ids": layout["unused"],
    }
    return layout, [f"{what}: {', '.join(which)}." for what, which in listed.items() if which]


def _without_empty_rows(columns: Columns) -> Columns:
    table = columns.table
    cells = table.cells[(table.cells != "").any(axis=1)] if table.is_sheet else table.cells
    if cells.empty:
        raise UserError(f"{table.name} has a header but no rows.")
    return Columns(replace(table, cells=cells), columns.keys)


@dataclass(frozen=True)
class Rows:
    spec: Spec
    layout: Encoding  # the part of an encoding that says how columns are read
    x: np.ndarray
    y: np.ndarray
    notes: list[str]

    @classmethod
    def read(cls, columns: Columns, spec: Spec) -> "Rows":
        columns, data, is_class = _without_empty_rows(columns), spec.data, spec.problem.predicts == "classes"
        table = columns.table
        _refuse_totals(table)
        wanted = [table.find(name) for name in data.targets]
        names = [table.find(name) for name in data.features or table.cells.columns]
        if data.features and set(names) & set(wanted):
            raise UserError("data.features holds the target. Remove it from the list.")
        targets = {name: _classes(columns, name) if is_class else None for name in wanted}
        layout, notes = _layout(columns, [name for name in names if name not in wanted], targets)
        if not layout["features"]:
            raise UserError(f"{table.name} has no usable column besides the target. Check its separator.")
        if (width := sum(len(levels or "1") for levels in layout["features"].values())) > MOST_COMPONENTS:
            raise UserError(
                f"{table.name} has {width} numbers and categories in a row, past the limit of {MOST_COMPONENTS}. "
                "Choose fewer columns with data.features (--ignore)."
            )
        x = np.hstack([read_values(columns, name, layout) for name in layout["features"]])
        y = np.column_stack(
            [read_values(columns, name, layout) if is_class else columns.measured(name) for name in wanted]
        )
        kept = np.flatnonzero(np.isfinite(y).all(1))
        if gappy := int(np.isnan(x[kept]).any(1).sum()):
            notes.insert(0, f"{gappy} rows have missing inputs, which are filled with the training mean.")
        if len(kept) < len(y):
            notes.insert(0, f"{len(y) - len(kept)} of {len(y)} rows are left out: their target is missing.")
        if data.rows and data.rows < len(kept):
            notes.append(f"{data.rows} of {len(kept)} rows are used, chosen at random (data.rows).")
            kept = np.sort(np.random.default_rng(0).permutation(kept)[: data.rows])
        return cls(spec, layout, x[kept], y[kept], notes)

    def split(self, replicate: int) -> tuple[np.ndarray, np.ndarray]:
        """The training and held-out rows."""
        return split(len(self.y), self.spec, replicate)

    def _groups(self) -> tuning.Groups:
        levels = self.layout["features"].values()
        edges = np.cumsum([len(each) if each else 1 for each in levels])[:-1]
        return list(zip(np.split(np.arange(self.x.shape[1]), edges), map(bool, levels), strict=True))

    def encoding(self, train: np.ndarray) -> Encoding:
        """As fitted to those rows."""
        data, is_class = self.spec.data, self.spec.problem.predicts == "classes"
        x, y, groups = self.x[train], self.y[train], self._groups()
        indicator = np.concatenate([np.full(len(indices), flag) for indices, flag in groups])
        found: dict[str, Any] = {
            **self.layout,
            "feature_scaling": encodings.scaling(x, indicator),
            **({} if is_class else {"target_scaling": encodings.scaling(y)}),
            "extra_states": getattr(self.spec.problem, "extra_states", 0),
        }
        if data.encoding == "tuned":
            return found | tuning.tuned(x, y, groups, found, data.linear_start)
        z = encodings.standardised(x, found["feature_scaling"])
        coefficients = np.zeros((x.shape[1] + 1, y.shape[1]))
        if data.linear_start:
            coefficients = (linear.linear_classifier if is_class else linear.ridge)(
                z, encodings.targets(y, z, found)
            )
        return found | {"linear_start": coefficients.tolist()}

    @cached_property
    def _whole_encoding(self) -> Encoding:
        """Replicates that train on every row share one."""
        return self.encoding(np.random.default_rng(0).permutation(len(self.y)))

    def encoded(self, replicate: int) -> tuple[Encoding, list[np.ndarray]]:
        """The encoding, and xi and zeta for training and then for holding out."""
        train, holdout = self.split(replicate)
        encoding = self.encoding(train) if len(train) < len(self.y) else self._whole_encoding
        xi = encodings.states(self.x, encoding)
        if xi.shape[1] > MOST_STATES:
            raise UserError(
                f"{self.spec.data.file} needs {xi.shape[1]} state components, past the limit of {MOST_STATES}. "
                "Choose fewer columns with data.features (--ignore), or fewer targets, or set data.encoding to tuned."
            )
        zeta = encodings.targets(self.y, xi, encoding)
        return encoding, [xi[train], zeta[train], xi[holdout], zeta[holdout]]
