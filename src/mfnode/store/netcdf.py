"""The one way into the netCDF library, which two threads must never enter at once."""

import itertools
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
from xarray.backends.locks import combine_locks
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

# xarray's own re-entrant locks, so that its reads in the user's threads exclude ours. Never hold them while running
# user code or a threaded Dask computation, whose threads may need them. Pass this object to `xarray.open_dataset`:
# with its default one, xarray shares a handle per path, and so returns the old content of a replaced file.
LOCK = combine_locks([NETCDF4_PYTHON_LOCK])


@contextmanager
def opened(path: Path | str, mode: Any = "r") -> Iterator[netCDF4.Dataset]:
    with LOCK, netCDF4.Dataset(path, mode) as file:
        file.set_auto_mask(False)
        yield file


def attributes_of(file: Any) -> dict[str, Any]:
    return {name: file.getncattr(name) for name in file.ncattrs()}


def chunks_of(variable: netCDF4.Variable) -> Iterator[tuple[slice, ...]]:
    """The index of each piece that the variable is stored in."""
    sizes = variable.chunking()
    if not isinstance(sizes, list):
        yield (slice(None),) * variable.ndim
        return
    axes = [
        [slice(start, min(start + size, length)) for start in range(0, length, size)]
        for length, size in zip(variable.shape, sizes, strict=True)
    ]
    yield from itertools.product(*axes)


def checksum(file: netCDF4.Dataset) -> str:
    """Of every value and attribute. Reading them also tests HDF5's own checksums."""
    total = 0
    for holder in (file, *(file[name] for name in sorted(file.variables))):
        attributes = {name: np.asarray(value).tolist() for name, value in attributes_of(holder).items()}
        attributes.pop("checksum", None)
        total = zlib.crc32(repr((holder.name, sorted(attributes.items()))).encode(), total)
    for name in sorted(file.variables):
        variable = file[name]
        variable.set_auto_maskandscale(False)
        variable.set_auto_chartostring(False)
        for index in chunks_of(variable):
            values = np.ascontiguousarray(variable[index])
            # A chunk that HDF5 cannot find reads as its fill value, 1e37, with no error.
            if name in ("theta", "xi", "zeta") and not values.max(initial=0) < 1e36:
                raise RuntimeError(f"NetCDF: {name} has missing values")
            is_text = values.dtype.kind in "OU"
            total = zlib.crc32(repr(values.tolist()).encode() if is_text else values.view("u1").data, total)
    return f"{total:08x}"


def seal(path: Path, attributes: Mapping[str, Any] | None = None) -> None:
    """Store any `attributes`, then the checksum. HDF5's own checksums follow an edit in place; this one does not."""
    with opened(path, "a") as file:
        file.setncatts(dict(attributes or {}))
        file.setncattr("checksum", checksum(file))
