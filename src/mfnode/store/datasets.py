"""Results as xarray datasets: lazy reading, and writing those that fit in memory."""

import json
import os
from pathlib import Path

import dask  # noqa: F401  xarray would import it at first use, which fails if two threads do so at once
import xarray as xr

from mfnode.errors import UserError
from mfnode.paths import resolve_path
from mfnode.provenance import canonical
from mfnode.store import netcdf
from mfnode.store.atomic import only_writer, publishing
from mfnode.store.checks import verify
from mfnode.store.schema import FORMAT_VERSION

Source = xr.Dataset | str | Path


def _upgraded(dataset: xr.Dataset) -> xr.Dataset:
    return (
        _with_counted_states(_with_particle_block(dataset))
        if dataset.attrs.get("format_version") == 1
        else dataset
    )


def _with_counted_states(dataset: xr.Dataset) -> xr.Dataset:
    """In format 1 the built-in classification had two extra states that `extra_states` did not count."""
    spec = json.loads(dataset.attrs.get("spec", "{}"))
    if spec.get("problem", {}).get("kind") != "classification" or spec["data"]["file"]:
        return dataset
    spec["problem"]["extra_states"] += 2
    return dataset.assign_attrs(spec=canonical(spec), format_version=2)


def _with_particle_block(dataset: xr.Dataset) -> xr.Dataset:
    """Format 1 gave the name `block` to both a dimension and each particle's block."""
    if "block" not in dataset.coords or dataset["block"].dims != ("particle",):
        return dataset
    renamed = dataset.drop_vars("block").assign_coords(particle_block=dataset["block"].variable)
    if "block" in renamed.dims:
        renamed = renamed.assign_coords(block=range(renamed.sizes["block"]))
    renamed.set_close(dataset.close)
    return renamed


def open_checked(path: Path | str) -> xr.Dataset:
    """A file that is known to be sound, as a dataset of Dask arrays with the chunks that it has on disk."""
    dataset = xr.open_dataset(path, engine="netcdf4", chunks={}, lock=netcdf.LOCK)
    for name in dataset.coords:
        dataset[name].load(scheduler="synchronous")
    return _upgraded(dataset)


def load_checked(path: Path | str) -> xr.Dataset:
    return _upgraded(xr.load_dataset(path, engine="netcdf4", lock=netcdf.LOCK))


def _verify_file(source: object, content: str | None) -> Path:
    """Return the resolved path of `source`, which must be an intact result file of the kind `content`."""
    if not isinstance(source, str | os.PathLike):
        raise UserError(
            f"a {type(source).__name__} is not a stored result. Give a file or an xarray.Dataset."
        )
    verify(path := resolve_path(source), content)
    return path


def open_result(source: Source, content: str | None = None) -> xr.Dataset:
    """A file, checked and opened lazily. A dataset is taken as it is."""
    if isinstance(source, xr.Dataset):
        return _upgraded(source)
    return open_checked(_verify_file(source, content))


def load_result(source: Source, content: str | None = None) -> xr.Dataset:
    """A file, checked, read whole and closed. A dataset is taken as it is."""
    if isinstance(source, xr.Dataset):
        return _upgraded(source)
    return load_checked(_verify_file(source, content))


def save_result(dataset: xr.Dataset, path: str | Path) -> None:
    dataset = _upgraded(dataset).compute().drop_encoding().assign_attrs(format_version=FORMAT_VERSION)
    arrays = (name for name, array in dataset.variables.items() if array.size and array.ndim)
    encoding = {
        name: {"fletcher32": True, **({"dtype": "S1"} if dataset[name].dtype.kind in "UO" else {})}
        for name in arrays
    }
    with only_writer(path := resolve_path(path)), publishing(path) as draft:
        dataset.to_netcdf(draft, engine="netcdf4", encoding=encoding)
        netcdf.seal(draft)
