"""`mfnode.train`."""

from pathlib import Path
from tempfile import TemporaryDirectory

import xarray as xr

from mfnode.errors import UserError
from mfnode.paths import resolve_path
from mfnode.spec import AnySpec, load_spec
from mfnode.store.datasets import load_checked, open_checked
from mfnode.training.recording import Callback
from mfnode.training.train import train as bring_up_to_date


def train(
    spec: AnySpec, output: str | Path | None = None, progress: bool = False, callback: Callback | None = None
) -> xr.Dataset:
    """Train one run.

    Args:
        spec: a run spec, as a mapping or a YAML file.
        output: a netCDF file, which is then opened lazily. An interrupted run is resumed, replicates that the
            file holds already are kept, and nothing is done if it is up to date. Default: a dataset in memory.
        progress: show a bar, with the training cost.
        callback: is called with the `Trainer` at each checkpoint, and stops the run there by returning True.
    """
    if callback is not None and not callable(callback):
        raise UserError(f"callback must be a function of the Trainer, not {callback!r:.60}.")
    checked = load_spec(spec)
    if output is not None:
        bring_up_to_date(checked, path := resolve_path(output), progress, callback)
        return open_checked(path)
    with TemporaryDirectory(prefix="mfnode-") as folder:
        bring_up_to_date(checked, path := Path(folder) / "run.nc", progress, callback)
        return load_checked(path).drop_encoding()
