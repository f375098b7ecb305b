"""Apply a run to new rows. Only the run is needed, as a file or a dataset."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr

from mfnode.errors import UserError
from mfnode.problems.interpolation import gaps
from mfnode.problems.interpolation.keys import Keys as Interpolation
from mfnode.spec.data import DataKeys
from mfnode.store.datasets import Source, load_result
from mfnode.store.validation import read_encodings, require_finite
from mfnode.tabular.models.filling import Replicates, filled
from mfnode.tabular.models.networks import (
    averaged,
    model_of,
    read_controls,
    require_no_zeta_input,
    validate_model,
)
from mfnode.tabular.reading import encodings
from mfnode.tabular.reading.columns import Columns
from mfnode.tabular.reading.encodings import Encoding
from mfnode.tabular.reading.files import read_table
from mfnode.tabular.reading.rows import read_values
from mfnode.tabular.reading.table import Table
from mfnode.training.build import Built

log = logging.getLogger("mfnode")
Found = dict[str, np.ndarray]


def _require_unit(columns: Columns, name: str, trained: str) -> None:
    unit = columns.unit(name)
    if unit != trained and (unit == "%" or (unit and trained)):
        raise UserError(
            f"{columns.table.name}, column {name!r} is in {unit}, and in training it was "
            f"{f'in {trained}' if trained else 'plain numbers'}. Write it as it was then."
        )
    if trained == "%" and not unit:
        log.warning("Column %r was in %% in training, so its numbers are taken as percentages.", name)


def _features(columns: Columns, encoding: Encoding) -> list[np.ndarray]:
    """Each input column's numbers or indicators."""
    blocks, known = [], [*encoding["features"], *encoding["targets"], *encoding.get("unused", ())]
    for name, levels in encoding["features"].items():
        columns.table.find(name, known)
        if levels is None and name not in encoding.get("dates", ()):
            _require_unit(columns, name, encoding.get("units", {}).get(name, ""))
        blocks.append(values := read_values(columns, name, encoding))
        is_filled = pd.Series(np.isnan(values).any(1), columns.table.cells.index)
        unknown = columns.text(name)[is_filled] if levels is not None else pd.Series()
        if missing := int(is_filled.sum()) - len(unknown):
            log.warning("Column %r is missing in %d rows, where its training mean stands in.", name, missing)
        if len(unknown):
            log.warning(
                "Column %r has an unknown category in %d rows, such as %r in row %d. It counts as missing.",
                *(name, len(unknown), unknown.iloc[0], unknown.index[0]),
            )
    return blocks


def _far_outside(blocks: list[np.ndarray], encoding: Encoding) -> np.ndarray:
    """The rows with a number that is beyond its training range by more than half of that range's width."""
    scaling = {key: np.array(values) for key, values in encoding["feature_scaling"].items()}
    low = scaling.get("low", scaling["mean"] - 3 * scaling["scale"])  # release 0.1 stored no range
    high = scaling.get("high", scaling["mean"] + 3 * scaling["scale"])
    margin, x = (high - low) / 2 + 1e-6 * np.abs(high) * (scaling["scale"] == 0), np.hstack(blocks)
    firsts = np.cumsum([0, *(block.shape[1] for block in blocks[:-1])])
    numeric = {
        name: at
        for at, (name, levels) in zip(firsts, encoding["features"].items(), strict=True)
        if not levels
    }
    is_far = ((x < low - margin) | (x > high + margin))[:, list(numeric.values())]
    if is_far.any():
        log.warning(
            "%d of %d rows are far outside the training range, in %s. They are marked in `out_of_range`.",
            *(is_far.any(1).sum(), len(x), ", ".join(np.array(list(numeric))[is_far.any(0)])),
        )
    return is_far.any(1)


def _labels(levels: list[str]) -> np.ndarray:
    """Classes that were whole numbers or booleans come back as such."""
    if set(levels) == {"False", "True"}:
        return np.array(levels) == "True"
    whole = all(level.removeprefix("-").isdecimal() and str(int(level)) == level for level in levels)
    return np.array([int(level) for level in levels] if whole else levels)


def _named(values: np.ndarray, targets: list[str]) -> dict[str, np.ndarray]:
    """`prediction` is the first target. With several, each also has a column of its own."""
    each = {f"prediction_{name}": values[:, index] for index, name in enumerate(targets)}
    return {"prediction": values[:, 0], **(each if len(targets) > 1 else {})}


def _rows(built: Built, replicates: Replicates, columns: Columns) -> Found:
    first = replicates[0][0]
    blocks, each = _features(columns, first), []
    for encoding, networks in replicates:
        xi = encodings.states(np.hstack(blocks), encoding)
        if xi.shape[1] != built.shape.state:
            raise UserError("the model's `encoding` does not fit its particles. Fit it again.")
        values, _ = averaged(built, networks, xi, np.zeros((len(xi), built.shape.targets)))
        each.append(encodings.in_units(values, xi, encoding))
    mean, marks = np.mean(each, 0), {"out_of_range": _far_outside(blocks, first)}
    if built.spec.problem.predicts != "classes":
        return _named(mean, list(first["targets"])) | marks
    (levels,) = first["targets"].values()
    chances = {f"probability_{level}": mean[:, index] for index, level in enumerate(levels)}
    return {"prediction": _labels(levels)[mean.argmax(1)], **chances, **marks}


def _series(built: Built, replicates: Replicates, columns: Columns) -> Found:
    observed, fill = filled(built, replicates, columns)
    values = np.where(np.isnan(observed), fill, observed)
    left = int(np.isnan(values).sum())
    log.info("Filled %d missing values.", np.isnan(observed).sum() - left)
    if left:
        log.warning(
            "%d values stay empty: their row has no time or series, or the series has no value.", left
        )
    return _named(values, list(columns.keys.targets))


def _states_from(points: np.ndarray, run: xr.Dataset, state: int, name: str) -> np.ndarray:
    """Whole states, or just the components that were not always zero in the training data."""
    used = np.arange(state)
    if "xi" in run and run.sizes.get("state") == state:
        used = np.flatnonzero(require_finite(run["xi"].to_numpy(), "xi").reshape(-1, state).any(0))
    if points.shape[1] not in (state, len(used)):
        also = f", or for each of the {len(used)} that its data fill" if 0 < len(used) < state else ""
        raise UserError(
            f"{name} has {points.shape[1]} columns. This run was not trained on a table, so give a column for "
            f"each of its {state} state components{also}."
        )
    if not np.isfinite(points).all() or np.abs(points).max() > 1e30:
        row = np.argmin((np.abs(points) <= 1e30).all(1)) + 1
        raise UserError(f"{name}: point {row} has a missing or enormous value. Give every component.")
    xi = np.zeros((len(points), state))
    xi[:, slice(None) if points.shape[1] == state else used] = points
    return xi


def _points(built: Built, replicates: Replicates, columns: Columns, run: xr.Dataset) -> Found:
    """For a run on a law: each row is a point, or for Example 3 a path with a column for each cell."""
    table, problem = columns.table, built.spec.problem
    points = np.column_stack([columns.numbers(name) for name in table.cells])
    if problem.predicts == "paths":
        if points.shape[1] != (cells := built.spec.network.layers):
            raise UserError(
                f"{table.name} has {points.shape[1]} columns. Give a row of {cells} cells for each path."
            )
        keys = cast(Interpolation, problem)
        xi, zeta = gaps.encode(points[..., None], points[..., None], keys.matrix(1), keys.input == "causal")
    else:
        xi = _states_from(points, run, built.shape.state, table.name)
        zeta = np.zeros((len(xi), built.shape.targets))
    read, end = averaged(built, [network for _, networks in replicates for network in networks], xi, zeta)
    read = read.reshape(len(xi), -1)
    found = _named(read, [str(index) for index in range(read.shape[1])])
    if problem.predicts == "classes":
        found = {
            "prediction": read.argmax(1),
            **{f"probability_{at}": each for at, each in enumerate(read.T)},
        }
    return found | {f"state_{index}": component for index, component in enumerate(end.T)}


def _by_position(table: Table, encoding: Encoding) -> Table:
    """An array has no names, so its columns are the model's inputs in order."""
    names = list(encoding.get("features", table.cells.columns))
    if all(name.isdecimal() and name in table.cells for name in names):
        return table
    if len(names) != table.cells.shape[1]:
        raise UserError(
            f"the array has {table.cells.shape[1]} columns. Give these {len(names)}: {', '.join(names)}."
        )
    return replace(table, cells=table.cells.set_axis(names, axis=1))


def predict(
    model: Source,
    table: Any,
    *,
    code: str | Path | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    sheet: str | None = None,
    missing: Sequence[str | float] = (),
    not_missing: Sequence[str | float] = (),
) -> pd.DataFrame:
    """Every row of `table`, in order, with a `prediction` column in the target's units.

    Predictions are averaged over the run's replicates and late checkpoints: slice it to choose among them. A
    classifier adds `probability_<class>` columns. A run on series keeps observed values and fills the others. A
    run that was not trained on a table takes a row for each point, and adds X_T as `state_<j>`.

    Args:
        model: any run, as a file or as a dataset, whole or sliced.
        table: a file, a data frame or an array. Columns are matched by name, or an array's by position.
        code: the Python file with the model's own problem or activation, if it has one.
        decimal: `.` or `,`, where a text file leaves it open.
        date_format: such as `%d/%m/%Y`. Default: the one given for training.
        sheet: the worksheet, where a workbook has several.
        missing: codes for a missing value, besides those given for training.
        not_missing: values of a series that are data although they look like such codes.
    """
    run = validate_model(load_result(model, "run"))
    stored = read_encodings(run)
    built = model_of(run, code)
    trained = built.spec.data
    given = DataKeys.parse({"decimal": decimal, "missing": missing, "not_missing": not_missing})
    keys = trained.model_copy(
        update={
            "decimal": given.decimal,
            "date_format": date_format or trained.date_format,
            "missing": trained.missing + given.missing,
            "not_missing": trained.not_missing + given.not_missing,
        }
    )
    read = read_table(table, sheet, keys.times)
    if not len(read.cells):
        raise UserError(f"{read.name} has no rows to predict.")
    if date_format:
        Columns(read, keys).require_date_format_used()
    replicates = [
        (stored[index] if stored else {}, networks)
        for index, networks in enumerate(read_controls(run, built))
    ]
    require_no_zeta_input(built, replicates[0][1][0])
    if stored and not read.has_names:
        read = _by_position(read, stored[0])
    if not stored:
        found = _points(built, replicates, Columns(read, keys), run)
    else:
        found = (_series if built.spec.problem.predicts == "paths" else _rows)(
            built, replicates, Columns(read, keys)
        )
    cells = read.cells.rename(columns={name: f"input_{name}" for name in found})
    index = table.index if isinstance(table, pd.DataFrame | pd.Series) else pd.RangeIndex(len(cells))
    return pd.concat([cells, pd.DataFrame(found, cells.index)], axis=1).set_axis(index)
