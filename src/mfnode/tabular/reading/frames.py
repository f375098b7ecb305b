"""The conversion of every in-memory table, series or array to a pandas data frame."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from mfnode.errors import UserError


def convert_to_frame(source: Any) -> pd.DataFrame:
    """Return `source` as a pandas data frame, with its column names if it has any.

    Args:
        source: a data frame or series of any library that narwhals or Arrow supports, eager or lazy; an xarray
            object; a mapping of columns; a list of records; or a structured, sparse, torch or NumPy array.
    """
    try:
        frame = _convert(source)
    except (ValueError, TypeError, pa.ArrowException) as error:
        raise UserError(f"this is not a table ({error}). Give a file, a data frame or a 2-d array.") from None
    if any(dtype.kind == "c" for dtype in frame.dtypes):
        raise UserError("the table has complex numbers. Give their real and imaginary parts as two columns.")
    dictionaries = [
        name
        for name, dtype in frame.dtypes.items()
        if isinstance(dtype, pd.ArrowDtype) and pa.types.is_dictionary(dtype.pyarrow_dtype)
    ]
    if dictionaries:
        return frame.astype(dict.fromkeys(dictionaries, object)).astype(
            dict.fromkeys(dictionaries, "category")
        )
    return frame


def _convert(source: Any) -> pd.DataFrame:
    if isinstance(source, xr.DataArray | xr.Dataset):
        source = source.to_pandas()
    if isinstance(source, pd.DataFrame):
        return source
    if isinstance(source, pd.Series):
        return source.to_frame()
    wrapped = nw.from_native(source, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.LazyFrame):
        wrapped = wrapped.collect()
    if isinstance(wrapped, nw.DataFrame):
        return wrapped.to_pandas()
    if isinstance(wrapped, nw.Series):
        return wrapped.to_pandas().to_frame(wrapped.name or 0)
    if isinstance(source, pa.Array):
        return pd.DataFrame(source.to_pandas())
    if hasattr(source, "__arrow_c_stream__"):
        return pa.table(source).to_pandas()
    if hasattr(source, "toarray"):
        return pd.DataFrame(source.toarray())
    if hasattr(source, "detach"):
        return pd.DataFrame(source.detach().cpu().numpy())
    if isinstance(source, np.ndarray) and source.dtype.names:
        return pd.DataFrame({name: _convert_field(source[name]) for name in source.dtype.names})
    if source is None:
        raise TypeError("it is None")
    return pd.DataFrame(source)


def _convert_field(field: np.ndarray) -> pd.Series:
    """Return a field of a structured array, with bytes as text and masked values as missing."""
    values = np.atleast_1d(np.ma.getdata(field))
    values = (
        np.strings.decode(values)
        if values.dtype.kind == "S"
        else values.astype(values.dtype.newbyteorder("="))
    )
    return pd.Series(values).mask(np.atleast_1d(np.ma.getmaskarray(field)))


def is_frame(source: Any) -> bool:
    """Return whether `source` is a table with typed columns, as opposed to an array of one dtype."""
    return (
        isinstance(source, pd.DataFrame | xr.Dataset | pa.RecordBatch | pa.RecordBatchReader)
        or isinstance(nw.from_native(source, pass_through=True), nw.DataFrame | nw.LazyFrame)
        or (isinstance(source, np.ndarray) and source.dtype.names is not None)
    )


def has_column_names(source: Any, frame: pd.DataFrame) -> bool:
    """Return whether `source`, which was converted to `frame`, identifies its columns by name and not by position."""
    return isinstance(source, pd.DataFrame) or not frame.columns.equals(pd.RangeIndex(frame.shape[1]))
