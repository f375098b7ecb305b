"""A long table (series, time, values) as paths at the times that it gives."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mfnode.errors import UserError
from mfnode.problems.interpolation.smoother import Path
from mfnode.tabular.reading import categories, dates
from mfnode.tabular.reading.columns import Columns

MOST_ROWS = 10**7


def _names(columns: Columns, times: np.ndarray) -> pd.Series:
    """Each row's series. Spellings that differ in case are one series, unless they have times in common."""
    index, keys = columns.table.cells.index, columns.keys
    if not keys.series:
        return pd.Series("", index)
    cells = columns.text(keys.series)
    joined, apart = (categories.merged(cells, case)[0].reindex(index) for case in (keys.case, "keep"))
    repeats = [pd.DataFrame({"name": each, "time": times}).duplicated().sum() for each in (joined, apart)]
    return apart if repeats[0] > repeats[1] and keys.case is None else joined


def _repeat(names: pd.Series, times: np.ndarray) -> bool:
    return bool(pd.DataFrame({"name": names, "time": times}).dropna().duplicated().mean() > 0.25)


def _clock_column(columns: Columns) -> str | None:
    """The one other column that holds times of day, if there is just one."""
    others = [name for name in columns.table.cells if name != columns.table.find(columns.keys.times[0])]
    clocks = [
        name
        for name in others
        if columns.text(name).str.fullmatch(dates.CLOCK).mean() > 0.9 or columns.has_dotted_clocks(name)
    ]
    return clocks[0] if len(clocks) == 1 else None


def _refuse_midnight(columns: Columns, names: pd.Series, times: np.ndarray) -> None:
    name = columns.keys.times[0]
    steps = pd.Series(times, names.index).groupby(names).diff()
    runs_on = (steps < -0.5).any() and (steps > 0).mean() > 0.8
    if runs_on and ((times >= 0) & (times <= 1))[np.isfinite(times)].all():
        cause = "seems to be on the next day. Give the date too, as in data.time: [date, time]."
        raise columns.table.error(name, steps < -0.5, cause)


def row_times(columns: Columns, is_numeric: bool = False) -> tuple[pd.Series, np.ndarray, bool, list[str]]:
    """Each row's series and time, whether times are in days, and notes."""
    table, keys, notes = columns.table, columns.keys, []
    times, in_days = columns.times(*keys.times, is_numeric=is_numeric)
    names = _names(columns, times)
    if in_days and len(keys.times) == 1 and _repeat(names, times) and (clock := _clock_column(columns)):
        times = times + columns.days(clock)
        names = _names(columns, times)
        notes.append(f"Times are the dates in {keys.times[0]} with the times of day in {clock}.")
    if not keys.series and _repeat(names, times):
        raise UserError(
            f"{table.name}, column {keys.time!r}: times repeat. Name each row's series in data.series."
        )
    if in_days:
        _refuse_midnight(columns, names, times)
    return names, times, in_days, notes


@dataclass(frozen=True)
class Paths:
    """Each series' distinct times, in order and in units of `clock["step"]`, and its values [times, channels]."""

    each: list[Path]
    observed: np.ndarray  # [rows, channels], as the table has them
    place: np.ndarray  # each row's place among the times of all the series, or -1 if it has none
    clock: dict[str, Any]  # `unit` (month, day or null), and `step`, the median time between rows
    notes: list[str]

    @classmethod
    def read(cls, columns: Columns, clock: dict[str, Any] | None = None) -> "Paths":
        """`clock` is that of the series that a model was trained on."""
        table, keys = columns.table, columns.keys
        if not 0 < len(table.cells) <= MOST_ROWS:
            raise UserError(f"{table.name} has {len(table.cells):,} rows. Series need 2 to {MOST_ROWS:,}.")
        observed = np.stack([columns.measured(table.find(name, keys.targets)) for name in keys.targets], 1)
        names, times, in_days, notes = row_times(
            columns, is_numeric=clock is not None and clock["unit"] is None
        )
        rows = pd.DataFrame({"name": names.to_numpy(), "time": times}).dropna()
        if rows.empty:
            raise UserError(f"{table.name} has no row with both a time and a series. Check those columns.")
        unit = _in_unit(rows, columns, in_days, clock)
        groups = pd.DataFrame(observed[rows.index], rows.index).groupby([rows["name"], rows["time"]])
        means, place = groups.mean(), np.full(len(observed), -1)
        place[rows.index] = groups.ngroup()
        distinct = means.index.to_frame(index=False)
        clock = clock or {"unit": unit, "step": float(distinct.groupby("name")["time"].diff().median())}
        if np.isnan(clock["step"]):
            raise UserError(f"{table.name}, column {keys.time!r}: no series has two different times.")
        # Rounded, so that even times give equal lags, and from a whole step, so that series share their times
        steps = distinct["time"].to_numpy() / clock["step"]
        steps = np.round(steps - steps.min(), 6) + np.round(steps.min())
        cuts = np.flatnonzero(np.diff(means.index.codes[0])) + 1
        each = list(zip(np.split(steps, cuts), np.split(means.to_numpy(), cuts), strict=True))
        if left_out := int(((place < 0) & np.isfinite(observed).any(1)).sum()):
            notes.append(f"{left_out} rows are left out: their time or series is missing.")
        if shared := len(rows) - len(means):
            notes.append(f"{shared} rows share their time with another, and are averaged.")
        return cls(each, observed, place, clock, notes)

    def gap_lengths(self) -> list[int]:
        """Lengths in rows that stand for those of the table's gaps."""
        is_gap = np.concatenate([np.r_[False, np.isnan(values).any(1), False] for _, values in self.each])
        lengths = np.diff(np.flatnonzero(np.diff(is_gap)))[::2]
        if not len(lengths):
            return [1, 1, 2, 4]
        return np.quantile(lengths, (np.arange(8) + 0.5) / 8, method="nearest").tolist()


def _in_unit(rows: pd.DataFrame, columns: Columns, in_days: bool, clock: dict[str, Any] | None) -> str | None:
    """Put monthly dates in calendar months, round to any `data.spacing`, and return the unit of the times."""
    if clock and in_days != (clock["unit"] is not None):
        had = "dates" if clock["unit"] else "plain numbers"
        raise UserError(f"{columns.table.name}, column {columns.keys.time!r}: give {had}, as in training.")
    if spacing := columns.keys.spacing:
        first = rows.groupby("name")["time"].transform("min")
        rows["time"] = first + ((rows["time"] - first) / spacing).round() * spacing
    months = dates.in_months(rows["time"].to_numpy()) if in_days and not spacing else None
    if months is not None and len(np.unique(months)) < rows["time"].nunique():
        months = None
    unit = clock["unit"] if clock else "month" if months is not None else "day" if in_days else None
    if unit == "month":
        rows["time"] = rows["time"] / (365.2425 / 12) if months is None else months
    return unit
