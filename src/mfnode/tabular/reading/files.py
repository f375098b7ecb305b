"""Tables in and out of files."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.io.common import get_handle

from mfnode.errors import UserError
from mfnode.paths import resolve_path
from mfnode.spec.run import suggest_shipped_file
from mfnode.spec.section import suggest
from mfnode.store.atomic import publishing
from mfnode.tabular.reading import sheets
from mfnode.tabular.reading.frames import convert_to_frame, has_column_names
from mfnode.tabular.reading.table import Table

MOST_BYTES = 2 * 10**9
LITERAL_ATTRIBUTE = "mfnode_is_literal"  # in `DataFrame.attrs`, which Parquet keeps: see `Table.is_literal`
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_ENCODINGS = ["utf-8", "windows-1252"]  # in order, where there is no byte-order mark
_PLAINLY_INERT = r"(?:[0-9A-Za-z].*|-[0-9.,eE+-]+)?"  # cells that need no closer look


def _text(path: Path) -> str:
    from bs4.dammit import UnicodeDammit

    with get_handle(path, "rb", compression="infer", is_text=False) as opened:
        content = opened.handle.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise UserError(f"{path} unpacks past the limit of {MOST_BYTES / 1e9:g} GB. Keep fewer rows.")
    text = UnicodeDammit(content, user_encodings=_ENCODINGS).unicode_markup or ""
    if text[:4096].count("\0") > 8:
        raise UserError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV UTF-8.")
    return text


def _worksheet(path: Path, sheet: str | None) -> Table:
    book = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False)
    used = [name for name, grid in book.items() if not grid.empty] or list(book)[:1]
    if sheet is None and len(used) > 1:
        raise UserError(f"{path} has the sheets {', '.join(used)}. Name one in data.sheet (--sheet).")
    if sheet is not None and sheet not in book:
        raise UserError(f"{path} has no sheet {sheet!r}. {suggest(sheet, book)}")
    grid = book[sheet or used[0]].astype("str").fillna("")
    return sheets.from_grid(grid.set_axis(grid.index + 1), str(path))


def _netcdf(path: Path) -> pd.DataFrame:
    from mfnode.store.datasets import load_checked

    dataset = load_checked(path)
    if len(dataset.sizes) != 1:
        raise UserError(
            f"{path} has dimensions {list(dataset.sizes)}. A table needs its variables along one."
        )
    return dataset.to_dataframe()


def _from_frame(frame: pd.DataFrame, name: str, times: Sequence[str], is_file: bool = True) -> Table:
    """An index is a column if it may hold the `times`, or if a file names it and it does more than count rows."""
    if times and times[0] not in frame and frame.index.names == [None] and frame.index.dtype.kind in "MmO":
        frame = frame.rename_axis(times[0])
    if times or (is_file and not frame.index.equals(pd.RangeIndex(len(frame)))):
        frame = frame.reset_index([level for level in frame.index.names if level and level not in frame])
    cells = frame.rename(columns=lambda column: str(column).strip()).set_axis(range(1, len(frame) + 1))
    sparse = [key for key, kind in cells.dtypes.items() if isinstance(kind, pd.SparseDtype)]
    return Table(
        cells.assign(**{key: np.asarray(cells[key]) for key in sparse}),
        name,
        is_literal=LITERAL_ATTRIBUTE in frame.attrs,
    )


def read_table(source: Any, sheet: str | None = None, times: Sequence[str] = ()) -> Table:
    """A table from a file, a data frame or an array. `times` names a series' columns of times."""
    is_file = isinstance(source, str | os.PathLike)
    suffix = Path(source).suffix.lower() if is_file else ""  # of the given name, which may be a symbolic link
    if sheet is not None and suffix not in _WORKBOOK_SUFFIXES:
        raise UserError(f"data.sheet (--sheet) is {sheet!r}, and the table is not a workbook. Leave it out.")
    if not is_file:
        frame = convert_to_frame(source)
        table = _from_frame(frame, "the table", times, is_file=False)
        return replace(table, has_names=has_column_names(source, frame))
    path = resolve_path(source)
    suffix = suffix or path.suffix.lower()
    if not path.is_file():
        raise UserError(f"there is no file {path}. {suggest_shipped_file(path)}")
    if path.stat().st_size > MOST_BYTES:
        raise UserError(f"{path} is past the limit of {MOST_BYTES / 1e9:g} GB. Keep fewer rows or columns.")
    try:
        match suffix:
            case ".parquet" | ".pq":
                return _from_frame(pd.read_parquet(path), str(path), times)
            case ".nc":
                return _from_frame(_netcdf(path), str(path), times)
            case _ if suffix in _WORKBOOK_SUFFIXES:
                return _worksheet(path, sheet)
            case _:
                return sheets.from_text(_text(path), str(path))
    except UserError:
        raise
    except Exception as error:  # each format's and each compression's library has errors of its own
        raise UserError(f"{path} cannot be read as a table ({error}). Save it again, as CSV.") from None


def refuse_to_replace(output: Path, *inputs: Path) -> None:
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise UserError(f"{output} is an input. Give another name for the output.")


def _inert(cell: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    is_formula = (
        isinstance(cell, str)
        and re.match(r"\s*[=@+-]", cell)
        and not re.fullmatch(r"\s*[+-]+[\d.,eE+-]*\s*", cell)
    )
    return f"'{cell}" if is_formula else cell


def _inert_column(column: pd.Series) -> pd.Series:
    is_text = isinstance(column.dtype, pd.StringDtype)
    if column.dtype.kind in "fiub" or (is_text and column.dropna().str.fullmatch(_PLAINLY_INERT).all()):
        return column
    return column.map(_inert)


def _inert_table(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.apply(_inert_column).rename(columns=_inert)


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Parquet, netCDF, a workbook, TSV or else CSV, by the file's ending."""
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq", ".nc") and not frame.columns.is_unique:
        raise UserError(f"{path} cannot hold two columns of one name. Rename one, or write CSV.")
    if suffix == ".nc" and not all(
        re.fullmatch(r"\w[^/]*", name) and name != "row" for name in frame.columns
    ):
        raise UserError(
            f"{path}: netCDF names start with a letter, hold no '/' and are not 'row'. Write CSV."
        )
    with publishing(path) as draft:
        if suffix in (".parquet", ".pq"):
            frame.to_parquet(draft, index=False)
        elif suffix == ".nc":
            frame.reset_index(drop=True).rename_axis("row").to_xarray().to_netcdf(draft, engine="netcdf4")
        elif suffix == ".xlsx":
            with draft.open("wb") as file:
                _inert_table(frame).to_excel(file, index=False, engine="openpyxl")
        else:
            separator = "\t" if ".tsv" in path.suffixes else ","
            compression = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}.get(suffix)
            _inert_table(frame).to_csv(draft, sep=separator, index=False, compression=compression)
