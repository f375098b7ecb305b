"""`mfnode.distance`."""

from contextlib import ExitStack
from pathlib import Path

import xarray as xr

from mfnode.errors import UserError
from mfnode.measures.distances import wasserstein
from mfnode.paths import resolve_path
from mfnode.store.checks import require_replaceable
from mfnode.store.datasets import Source, open_result, save_result
from mfnode.store.schema import stamp


def distance(
    a: Source, b: Source, output: str | Path | None = None, *, order: int = 2, sliced: bool = False
) -> xr.Dataset:
    """W_q^T of (17) between two runs, at the replicates and training times that both hold.

    Args:
        a, b: run files or datasets, whole or sliced. Layers and particles may differ. A reference is held
            against all.
        output: a netCDF file to write as well.
        order: q, 1 or 2.
        sliced: give the sliced estimate, a lower bound, for clouds too large for an exact solve.

    Returns:
        `w2t(replicate, s)`, or `w1t`, or either with `_sliced`: the distance, not its square.
    """
    if isinstance(order, bool) or order not in (1, 2):
        raise UserError(f"order must be 1 or 2, not {order!r}.")
    if sliced not in (True, False):
        raise UserError(f"sliced must be True or False, not {sliced!r}.")
    if output is not None:
        output = resolve_path(output)
        require_replaceable(output, "distance")
    order = int(order)
    name, label = f"w{order}t", f"W{order}^T"
    if sliced:
        name, label = f"{name}_sliced", f"sliced lower estimate of {label}"
    with ExitStack() as files:
        first, second = (
            open_result(run) if isinstance(run, xr.Dataset) else files.enter_context(open_result(run, "run"))
            for run in (a, b)
        )
        apart = wasserstein(first, second, order, sliced).compute()
    result = apart.drop_attrs(deep=False).assign_attrs(long_name=label).to_dataset(name=name)
    result.attrs = stamp("distance")
    if output is not None:
        save_result(result, output)
    return result
