"""From text or a worksheet to a header and rows. pandas cuts the cells, and they stay text."""

import csv
import io
import re

import numpy as np
import pandas as pd

from mfnode.errors import UserError
from mfnode.tabular.reading.table import Table

_SEPARATORS = ("\t", ";", ",", "|", r"\s+")
_TOP = 200  # lines that settle the separator and the header
_MOST_CELLS = 5 * 10**8
_VALUE = r"[-+]?[.,]?\d[\d.,:/ -]*(?:[eE][-+]?\d+)?"  # a number or a date


def _grid(lines: list[str], separator: str, quoting: int = csv.QUOTE_MINIMAL) -> pd.DataFrame:
    """Every row's cells, numbered from 1. A short row ends in NaN."""
    widest = max(len(re.findall(separator.replace("|", r"\|"), line)) for line in lines) + 1
    if widest * len(lines) > _MOST_CELLS:
        raise ValueError(f"it may have more than {_MOST_CELLS:,} cells")
    grid = pd.read_csv(
        io.StringIO("\n".join([" ", *lines])),  # a row 0, so that no row is taken for an index
        sep=separator,
        names=range(widest),
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        quoting=quoting,
        engine="python",  # the one that tells a short row from empty cells, and is strict with quotes
    )
    return grid[1:].astype("str").apply(lambda column: column.str.strip())


def _filled(grid: pd.DataFrame) -> pd.DataFrame:
    return grid.notna() & (grid != "")


def _header(grid: pd.DataFrame) -> int:
    """The header's row. A title above it fills fewer cells than the rows do, less one for their names."""
    top = grid[_filled(grid).any(axis=1)].head(_TOP)
    lengths, filled = top.notna().sum(axis=1), _filled(top).sum(axis=1)
    used = filled[lengths == lengths.mode().max()].max()
    over_row_names = (filled == used - 1) & ((top[0] == "") | ((lengths == filled) & (filled > 1)))
    before_full_header = over_row_names & _name_columns(top.shift(-1)) & _has_values(top[2:])
    return ((filled >= used) | (over_row_names & ~before_full_header)).idxmax()


def _name_columns(rows: pd.DataFrame) -> np.ndarray:
    """Whether each row could be a header: none of its cells is empty, or a value."""
    is_no_name = rows.stack().dropna().astype("str").str.fullmatch(_VALUE + "|")
    return ~rows.index.isin(is_no_name[is_no_name].index.get_level_values(0))


def _has_values(rows: pd.DataFrame) -> bool:
    return bool(rows.stack().astype("str").str.fullmatch(_VALUE).any())


def _is_data(first: pd.Series, below: pd.DataFrame) -> bool:
    """Whether a row is like those below it: values over values, and words that come again."""
    if first.dropna().tolist() == [str(index) for index in range(first.count())]:
        return False  # pandas' names for columns that have none
    named = first.index[first.fillna("") != ""]
    others = below.loc[(below[named] != first[named]).any(axis=1), named].head(10 * _TOP)
    if others.empty:
        return False
    is_value = first[named].astype("str").str.fullmatch(_VALUE)
    holds_values = others.apply(lambda column: column.str.fullmatch(_VALUE)).mean() > 0.5
    comes_again = (others == first[named]).any()
    if (holds_values & ~is_value & ~comes_again).any():
        return False
    return bool(is_value.all() or comes_again[~is_value].mean() >= 0.5)


def from_grid(grid: pd.DataFrame, name: str, separator: str | None = None) -> Table:
    """The rows under the header. One of empty cells is kept, and a blank line only in a single column."""
    if not _filled(grid).any(axis=None):
        raise UserError(f"{name} is empty. It needs a header and rows.")
    line = _header(grid)
    header, body = grid.loc[line], grid.loc[line + 1 :]
    if _is_data(header, body):
        raise UserError(f"{name}, row {line}: no header, since this row is data. Add a row of column names.")
    width = header.count()
    if width > 1:
        lengths = body.notna().sum(axis=1)
        is_blank = (lengths < width) & ~_filled(body).any(axis=1)
        is_comment = (lengths != width) & body[0].str.startswith("#")
        body = body[~is_blank & ~is_comment]
    body = body[(body.fillna("") != header.fillna("")).any(axis=1)]  # joined files repeat the header
    if (body.notna().sum(axis=1) == width + 1).all() and _has_row_names(body, width):
        header = header.shift(1).mask(header.index == 0, "")
    named = header.index[header.fillna("") != ""]
    is_short = body[named[-1]].isna() & (width > 1)
    is_long = _filled(body.loc[:, named[-1] + 1 :]).any(axis=1)
    if (uneven := is_short | is_long).any():
        row = uneven.idxmax()
        raise UserError(
            f"{name}, row {row}: {body.loc[row].count()} cells, where the header in row {line} names "
            f"{named[-1] + 1} columns. Mend or remove the row, and put a cell that holds the separator in quotes."
        )
    return Table(body[named].fillna("").set_axis(header[named].tolist(), axis=1), name, separator, True)


def _has_row_names(body: pd.DataFrame, width: int) -> bool:
    """R's `write.table` starts each row with its name, and gives that column none."""
    if body.empty or not body[0].is_unique or not _filled(body)[width].any():
        return False
    numbers = pd.to_numeric(body[0], errors="coerce")
    return bool(numbers.isna().all() or ((numbers % 1 == 0).all() and numbers.is_monotonic_increasing))


def _evenness(lines: list[str], separator: str) -> float:
    """The share of rows that the separator cuts into the usual number of cells, or the header's."""
    grid = _grid([re.sub(r'"[^"]*"', "x", line) for line in lines], separator, csv.QUOTE_NONE)
    lengths = grid.notna().sum(axis=1)
    share = (lengths == lengths.mode().max()).mean()
    if lengths.mode().max() == 1:
        return 0.0
    return share if separator != r"\s+" else share - 0.4 - (lengths.iloc[0] == 1)  # spaces are in text too


def _without_comments(lines: list[str], separator: str) -> list[str]:
    """Leading `#` lines made blank. The last one is the header if data follow it, as NumPy writes them."""
    count = next(
        (at for at, line in enumerate(lines) if not re.match(r"\s*$|#(?![,;|\t])", line)), len(lines)
    )
    comments = [at for at in range(count) if lines[at].strip()]
    rest = [""] * count + lines[count:]
    if comments and count < len(lines):
        last, top = lines[comments[-1]].lstrip("# "), lines[count : count + _TOP]
        grid = _grid([last, *top], separator, csv.QUOTE_NONE)
        if grid.iloc[0].count() == grid.iloc[1].count() and _is_data(grid.iloc[1], grid[2:]):
            rest[comments[-1]] = last
    return rest


def _open_quote(text: str, separator: str) -> int | None:
    """The line of the first quote that opens a cell and does not close at a cell's end."""
    edge = f"[{separator}\n]"
    for match in re.finditer(rf'(?:\A|(?<={edge})) *(?:"(?:[^"]|"")*+"(?={edge}|\Z)|("))', text):
        if match[1]:
            return text.count("\n", 0, match.start(1)) + 1
    return None


def from_text(text: str, name: str) -> Table:
    lines = re.split(r"\r*\n|\r", text.rstrip("\r\n\x1a"))
    top = [line for line in lines if line.strip() and not line.startswith("#")][:_TOP]
    if not top:
        raise UserError(f"{name} is empty. It needs a header and rows.")
    separator = max(_SEPARATORS, key=lambda separator: _evenness(top, separator))
    if re.fullmatch(r"sep=.", lines[0]):  # Excel's hint
        lines[0] = ""
    if separator == r"\s+":  # as single spaces, since pandas minds quotes only with one character
        lines, separator = [" ".join(line.split()) for line in lines], " "
    lines = _without_comments(lines, separator)
    try:
        grid = _grid(lines, separator)
    except pd.errors.ParserError:
        if (row := _open_quote("\n".join(lines), separator)) is None:
            raise
        raise UserError(
            f"{name}, row {row}: a quote opens a cell and does not close at its end. Close it, or remove it."
        ) from None
    return from_grid(grid, name, separator)
