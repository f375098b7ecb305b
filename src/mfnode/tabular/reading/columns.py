"""What a column's cells mean: numbers, dates or categories. What could mean two things is an error."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Literal

import numpy as np
import pandas as pd

from mfnode.errors import UserError
from mfnode.spec.data import DataKeys
from mfnode.tabular.reading import dates, numbers
from mfnode.tabular.reading.table import Table

MISSING = (
    *("", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "missing", "\\n"),
    *("?", ".", "..", "-", "--", "–", "—"),
)
_COMPACT_DATE = r"[12]\d{3}(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])?"
_ORDINAL_DATE = r"(?:19|20)\d\d(?:00[1-9]|0[1-9]\d|[12]\d\d|3[0-5]\d|36[0-6])"
_PLACEHOLDER = r"[-–—*?._]+"  # missing among numbers and dates, and a category among words
_SAMPLE = 2000  # cells that settle what kind a column is
_DATE_REMEDY = "Give the form in data.date_format (--date-format), such as '%d/%m/%Y'."


def _sample(cells: pd.Series) -> pd.Series:
    return cells.iloc[:: 1 + len(cells) // _SAMPLE]


def _like_their_peers(cells: pd.Series) -> list[str]:
    """Marks of a gap that are categories here: `-` beside `+`, and `NA` beside other codes of two capitals."""
    peers = pd.Series(cells[~cells.str.lower().isin(MISSING)].unique(), dtype="str")
    marks = ["-", "--", "–"] if peers.str.fullmatch(r"\++|\+/-|±").any() else []
    return [*marks, "NA"] if len(peers) and peers.str.fullmatch("[A-Z]{2}").all() else marks


@dataclass(frozen=True)
class Columns:
    table: Table
    keys: DataKeys = field(default_factory=DataKeys)
    _latest: dict[str, pd.Series] = field(default_factory=dict, init=False)  # one column, as it is `written`

    def written(self, name: str) -> pd.Series:
        """The cells that hold anything but a code in `data.missing`, as text without padding."""
        if name not in self._latest:
            self._latest.clear()
            self._latest[name] = self._as_text(name)
        return self._latest[name]

    def _as_text(self, name: str) -> pd.Series:
        cells = self.table.column(name).dropna()
        if cells.dtype.kind == "f" and ((cells % 1 == 0) & (cells.abs() < 2**63)).all():
            cells = cells.astype("int64")  # so that category 1 is the same with and without gaps
        cells = cells.astype("str").str.replace("[\\s\\x00\u00a0\u2009\u202f]+", " ", regex=True).str.strip()
        return cells[(cells != "") & ~cells.isin(self.keys.missing)]

    def text(self, name: str) -> pd.Series:
        """The cells that are not missing."""
        cells = self.written(name)
        is_mark = cells.str.lower().isin(MISSING)
        if not is_mark.any():
            return cells
        return cells[~is_mark | cells.isin([*self.keys.not_missing, *_like_their_peers(cells)])]

    def _figures(self, name: str) -> pd.Series:
        cells = self.written(name)
        is_mark = cells.str.lower().isin([*MISSING, "none"])  # `None` is a category among words
        return cells[~is_mark & ~cells.str.fullmatch(_PLACEHOLDER)]

    def kind(self, name: str) -> Literal["number", "date", "text"]:
        """What half or more of the cells are. `numbers` and `days` then refuse the rest."""
        dtype = self.table.column(name).dtype
        if dtype.kind in "mM" or isinstance(dtype, pd.PeriodDtype):
            return "date"
        if dtype.kind in "fiub" or isinstance(dtype, pd.CategoricalDtype):
            return "number" if dtype.kind in "fiu" else "text"
        cells = _sample(self._figures(name))
        if cells.empty:
            return "number" if self.text(name).nunique() < 2 else "text"
        found = numbers.parts(cells)
        is_valid = found["digits"].astype("str").str.fullmatch(f"{numbers.form('.')}|{numbers.form(',')}")
        is_number = numbers.are_numbers(found) & is_valid
        if is_number.mean() < 0.5:
            return "date" if self._holds_dates(cells) else "text"
        # Codes such as ticket numbers are plain integers mixed with many different words.
        words = cells[~is_number & cells.str.contains(r"^[^\W\d]")].nunique()
        are_codes = words >= 10 and words > len(cells) / 20 and cells[is_number].str.isdecimal().all()
        return "text" if are_codes else "number"

    def has_dotted_clocks(self, name: str) -> bool:
        """Return whether the column `name` holds times of day such as `18.00.00`."""
        return self.table.column(name).dtype.kind == "O" and dates.are_dotted_clocks(self._figures(name))

    def require_date_format_used(self) -> None:
        """Reject a `data.date_format` that matches no column, since dates would then be read in another format."""
        names = [name for name in self.table.cells.columns if list(self.table.cells.columns).count(name) == 1]
        texts = (self._join([name]) for name in names if self.table.column(name).dtype.kind == "O")
        times = [self._join(self.keys.times)] if self.keys.times else []
        date_format = self.keys.date_format
        if not any(
            dates.readings(_sample(cells), date_format)[0].notna().any() for cells in chain(times, texts)
        ):
            raise UserError(
                f"date_format (--date-format): no column of {self.table.name} has dates as text in the format "
                f"{date_format!r}. Correct the format, or leave it out."
            )

    def _join(self, names: Sequence[str]) -> pd.Series:
        """Return the cells of the columns `names`, joined by spaces."""
        cells = self._figures(names[0])
        for other in names[1:]:
            cells = (cells.str.removesuffix(" 00:00:00") + " " + self._figures(other)).dropna()
        return cells

    def _holds_dates(self, cells: pd.Series) -> bool:
        distinct = cells.drop_duplicates().head(50)
        if not distinct.str.contains(r"\d").any():
            return False
        forms = [None, self.keys.date_format] if self.keys.date_format else [None]
        return any(dates.readings(distinct, form)[0].notna().mean() >= 0.8 for form in forms)

    @cached_property
    def _mark(self) -> str | None:
        """The decimal mark, if it is given or if the cells that can be read one way only agree on it."""
        if self.keys.decimal or self.table.separator is None:
            return self.keys.decimal or "."
        votes = dict.fromkeys(".,", 0)
        for _, column in self.table.cells.items():
            digits = numbers.parts(_sample(column[column != ""]))["digits"].astype("str")
            point, comma = (digits.str.fullmatch(numbers.form(mark)) for mark in votes)
            if 2 * (point | comma).sum() >= len(digits):
                votes["."] += int((point & ~comma).sum())
                votes[","] += int((comma & ~point).sum())
        return max(votes, key=votes.__getitem__) if any(votes.values()) else None

    def unit(self, name: str) -> str:
        """The commonest one, such as `%` or `$`, or else an empty text."""
        if self.table.column(name).dtype.kind in "fiub":
            return ""
        units = numbers.parts(_sample(self._figures(name)))["unit"].dropna()
        return next(iter(units[units != ""].mode()), "")

    def _parsed(self, name: str) -> pd.Series:
        cells = self._figures(name)
        if cells.str.fullmatch(r"[-+]?\d+(?:\.\d+)?" if self._mark == "." else r"[-+]?\d+").all():
            return cells.astype("float64[pyarrow]").astype(float)
        found, unit = numbers.parts(cells), self.unit(name)
        is_bare, is_nonzero = found["unit"] == "", found["digits"].astype("str").str.contains("[1-9]")
        is_stray_suffix = ~is_bare & (not numbers.is_symbol(unit) and (is_bare & is_nonzero).mean() >= 0.5)
        digits = found["digits"].astype("str").fillna("").mask(is_stray_suffix, "")
        mark = self._mark or "."
        unsure = digits.str.contains("," if self.table.separator == "," else "[.,]")
        if self._mark is None and unit not in ("$", "£") and unsure.any():
            cause = "may have decimals or thousands. Set data.decimal (--decimal) to '.' or ','."
            raise self.table.error(name, unsure, cause)
        if (bad := ~digits.str.fullmatch(numbers.form(mark))).any():
            raise self.table.error(
                name,
                bad,
                f"is not a number with the decimal mark {mark!r}. Correct it, name it in data.missing "
                "(--missing), or name the column in data.categories (--category).",
            )
        may_omit_unit = ~is_nonzero | (numbers.is_symbol(unit) and unit not in ("%", "‰"))
        if (bad := (found["unit"] != unit) & ~(is_bare & may_omit_unit)).any():
            cause = f"is not in {unit} as the others are. Give them one unit, or read it as categories (--category)."
            raise self.table.error(name, bad, cause)
        return numbers.values(found, mark)

    def numbers(self, name: str) -> np.ndarray:
        """The column as floats, with NaN where a cell is missing."""
        column = self.table.column(name)
        values = column.astype(float) if column.dtype.kind in "fiub" else self._parsed(name)
        if column.dtype == np.float32:  # by its shortest digits, so that a code such as -999.9 is found
            values = column.astype("str").astype(float)
        values = values.mask(values.isin(self.keys.numbers("missing")))
        if (bad := values.abs() > 1e100).any():
            raise self.table.error(name, bad, "is infinite or too large. Correct it, or leave it empty.")
        return values.reindex(column.index).to_numpy()

    def measured(self, name: str) -> np.ndarray:
        """`numbers`, of which none may be a code for `missing`."""
        values = self.numbers(name)
        if self.table.is_literal:
            return values
        code = numbers.suspect_code(values[~np.isin(values, self.keys.numbers("not_missing"))])
        if code is not None:
            raise self.table.error(
                name,
                pd.Series(values == code, self.table.cells.index),
                f"is far outside the other values, in {(values == code).sum()} rows. If it stands for a missing "
                f"value, name it in data.missing (--missing={code:.12g}). If it is data, name it in "
                f"data.not_missing (--not-missing={code:.12g}).",
            )
        return values

    def days(self, *names: str, is_clock: bool = False) -> np.ndarray:
        """Return the dates or durations in the joined columns `names`, in days. `is_clock` makes 10.05.12 a time."""
        column = self.table.column(name := names[0])
        if isinstance(column.dtype, pd.PeriodDtype):
            column = column.dt.start_time
        if column.dtype.kind in "mM" and len(names) == 1:
            return dates.in_days(column).to_numpy(float)
        cells = dates.replace_clock_dots(self._figures(name)) if is_clock else self._join(names)
        if cells.empty:
            return np.full(len(column), np.nan)
        best, *others = dates.readings(cells, self.keys.date_format)
        if self.keys.date_format and best.isna().all():  # the form was given for another column or file
            best, *others = dates.readings(cells)
        if best.isna().any():
            raise self.table.error(
                name, best.isna(), f"is not a date like the others. Correct it. Or: {_DATE_REMEDY}"
            )
        for other in others:
            if (other != best).any():
                raise self.table.error(
                    name, other != best, f"may be day first or month first. {_DATE_REMEDY}"
                )
        if best.max() - best.min() > 90 * 365 and not cells.str.contains(r"\d{4}").any():
            raise self.table.error(name, best == best.max(), "may be in either century. Write years in full.")
        return best.reindex(column.index).to_numpy()

    def times(self, *names: str, is_numeric: bool = False) -> tuple[np.ndarray, bool]:
        """Return a series' times, and whether they are in days.

        Here 20240130, 2024030 and 202401 are dates too, unless `is_numeric` says that the model had plain numbers.
        """
        if len(names) == 1 and self.kind(names[0]) == "number" and not self.keys.date_format:
            cells = self._figures(names[0])
            are_dates = any(cells.str.fullmatch(pattern).all() for pattern in (_COMPACT_DATE, _ORDINAL_DATE))
            if is_numeric or cells.nunique() < 3 or not are_dates:
                return self.numbers(names[0]), False
        return self.days(*names), True
