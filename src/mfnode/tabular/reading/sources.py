"""The table that a spec names, read once, and the keys that suit a table."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mfnode.errors import UserError
from mfnode.provenance import canonical, file_digest
from mfnode.spec import Spec
from mfnode.spec.data import DataKeys
from mfnode.tabular.reading.columns import Columns
from mfnode.tabular.reading.files import read_table
from mfnode.tabular.reading.rows import Rows
from mfnode.tabular.reading.series import Paths
from mfnode.tabular.reading.table import Table
from mfnode.tabular.reading.windows import Series

_AFTER_READING = {"samples", "holdout", "folds", "linear_start", "encoding"}  # keys that reading does not use
_latest = threading.local()  # so that threads share no table


def _read(spec: Spec, table: Table) -> Rows | Series:
    columns = Columns(table, spec.data)
    return Series(spec, Paths.read(columns)) if spec.problem.predicts == "paths" else Rows.read(columns, spec)


def table_of(spec: Spec, table: Table | None = None) -> Rows | Series:
    """From `data.file`, or from a `table` in its place."""
    if table is not None:
        return _read(spec, table)
    data, path = spec.data, Path(str(spec.data.file))
    key = canonical([data.model_dump(exclude=_AFTER_READING), spec.problem.predicts, file_digest(path)])
    if getattr(_latest, "key", None) != key:
        _latest.source, _latest.key = _read(spec, read_table(path, data.sheet, data.times)), key
    return replace(_latest.source, spec=spec)


def problem_for(columns: Columns, targets: Sequence[str], classify: bool | None = None) -> str:
    """The `problem.kind` for these targets. Words are classes, and so are 0 and 1 unless `classify` is False."""
    table, target = columns.table, targets[0]
    if columns.keys.time:
        if classify:
            raise UserError(
                "classify (--classify) is for tables of rows, and data.time makes this a series. Drop one."
            )
        return "interpolation"
    if classify or target in map(table.find, columns.keys.categories) or columns.kind(target) == "text":
        if classify is False:
            raise UserError(
                f"{table.name}, column {target!r} holds categories, and classify=False (--regress) needs numbers. "
                "Give a numeric target, or leave that option out."
            )
        return "classification"
    if columns.kind(target) == "date":
        cause = "is a date, and a target is a number or a class. Give it as a number, such as days from some start."
        raise table.error(target, table.column(target).notna(), cause)
    values = columns.numbers(target)
    is_binary = len(targets) == 1 and np.unique(values[np.isfinite(values)]).tolist() == [0, 1]
    return "classification" if is_binary and classify is None else "regression"


def declared_categories(table: Table) -> list[str]:
    return [str(name) for name, kind in table.cells.dtypes.items() if isinstance(kind, pd.CategoricalDtype)]


def keys_for(file: str | Path, targets: Sequence[str], **data: Any) -> dict[str, dict[str, Any]]:
    """The `problem` and `data` sections that `fit` would choose. `data` holds any other keys of that section."""
    keys = DataKeys.parse(data, "data")
    table = read_table(file, keys.sheet, keys.times)
    targets = [table.find(name) for name in targets]
    kind = problem_for(Columns(table, keys), targets)
    return {"problem": {"kind": kind}, "data": {**data, "file": str(file), "target": targets}}
