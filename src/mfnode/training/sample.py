"""Each replicate's training and held-out data, as a data file."""

import json
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mfnode.dynamics.measure import Data
from mfnode.dynamics.randomness import Purpose, draw
from mfnode.errors import UserError
from mfnode.provenance import canonical
from mfnode.store import netcdf
from mfnode.store.atomic import publishing
from mfnode.store.schema import Writer, stamp, zeta_dims
from mfnode.training.build import Built
from mfnode.userfiles import blaming_their_line

BatchCheck = Callable[[str, int, np.ndarray, np.ndarray], None]

_BYTES_AT_ONCE = 2**24
# For each side: its variables xi, zeta and weight, and its dimension
SIDES = {
    "train": ("xi", "zeta", "sample_weight", "sample"),
    "holdout": ("xi_holdout", "zeta_holdout", "holdout_weight", "held"),
}


def _drawn(built: Built, replicate: int, side: str) -> list[np.ndarray]:
    spec, model = built.spec, built.model
    size = spec.data.train_size if side == "train" else spec.data.holdout_size
    if size == "population":
        assert model.population is not None
        return [model.population.xi, model.population.zeta]
    assert model.sample is not None
    arrays = draw(model.sample, spec.seed, Purpose[side.upper()], replicate, int(size))
    if not all(np.isfinite(array).all() for array in arrays):
        raise UserError("problem.factory: sample returned numbers that are not finite.")
    return arrays


def _replicates(built: Built, replicates: range, attributes: dict[str, Any]) -> Iterator[list[np.ndarray]]:
    """xi and zeta for training and for holding out. A table's encodings and notes go into `attributes`."""
    spec = built.spec
    if not spec.data.file:
        for replicate in replicates:
            yield [array for side in SIDES for array in _drawn(built, replicate, side)]
        return
    from mfnode.tabular.reading.sources import table_of

    table, encodings = table_of(spec), []
    for replicate in replicates:
        encoding, arrays = table.encoded(replicate)
        encodings.append(encoding)
        yield arrays
    # Not canonical JSON: the order of an encoding's columns matters.
    attributes |= {"encoding": json.dumps(encodings), "notes": canonical(table.notes)}


def _measure(built: Built, side: str, count: int) -> tuple[np.ndarray, float]:
    """The weights, and the label noise that the nodes leave out."""
    data, population = built.spec.data, built.model.population
    if population and (data.train_size if side == "train" else data.holdout_size) == "population":
        return population.weight, population.label_noise
    return np.full(count, 1 / max(count, 1)), 0.0


def _in_batches(replicates: Iterator[list[np.ndarray]]) -> Iterator[list[np.ndarray]]:
    """The same arrays, with as many replicates stacked as make a write worth its time."""
    for first in replicates:
        more = _BYTES_AT_ONCE // max(1, sum(array.nbytes for array in first))
        yield [np.stack(column) for column in zip(first, *islice(replicates, more), strict=True)]


def iterate_sample_batches(built: Built, side: str) -> Iterator[list[np.ndarray]]:
    """Yield xi and zeta [replicate, sample, ...] of one side, for consecutive batches of all the replicates."""
    return _in_batches(_drawn(built, replicate, side) for replicate in range(built.spec.replicates))


def _declare(file: Writer, built: Built, side: str, xi: np.ndarray, zeta: np.ndarray) -> float:
    """Declare one side's variables, like these, and store its weights. Returns its label noise."""
    xi_name, zeta_name, weight_name, dim = SIDES[side]
    for name, array, dims in ((xi_name, xi, ("state",)), (zeta_name, zeta, zeta_dims(zeta))):
        sizes = (built.spec.replicates, *array.shape[1:])
        file.declare(name, dict(zip(("replicate", dim, *dims), sizes, strict=True)), np.float64)
    mass, label_noise = _measure(built, side, xi.shape[1])
    file.put(weight_name, [dim], mass)
    return label_noise


def sample(
    built: Built,
    output: Path,
    key: str = "",
    check_batch: BatchCheck | None = None,
    guard: Callable[[], None] = lambda: None,
) -> dict[str, Any]:
    """Write the data file and return its attributes.

    Args:
        built: the spec and model whose data are drawn.
        output: the data file.
        key: its cache key.
        check_batch: called with the side, the first replicate, xi and zeta of each batch. If it raises, no file
            is published.
        guard: called last, with the same effect.
    """
    attributes, first = stamp("data", key=key), 0
    with publishing(output) as temporary_path, blaming_their_line():
        # The file is reopened for each batch, so that the netCDF lock is free while a user's sampler runs.
        for arrays in _in_batches(_replicates(built, range(built.spec.replicates), attributes)):
            with netcdf.opened(temporary_path, "a" if first else "w") as file:
                for side, (xi, zeta) in zip(SIDES, (arrays[:2], arrays[2:]), strict=True):
                    if not xi.size:
                        continue
                    if check_batch is not None:
                        check_batch(side, first, xi, zeta)
                    if not first:
                        attributes[f"label_noise_{side}"] = _declare(Writer(file), built, side, xi, zeta)
                    for name, array in zip(SIDES[side], (xi, zeta), strict=False):
                        file[name][first : first + len(array)] = array
            first += len(arrays[0])
        guard()
        netcdf.seal(temporary_path, attributes)
    return attributes


def read_data(path: Path, side: str, replicates: range) -> Data | None:
    """One side of a data or run file in float64, or None if it has no samples."""
    xi, zeta, weight, _ = SIDES[side]
    with netcdf.opened(path) as file:
        if xi not in file.variables:
            return None
        rows = slice(replicates.start, replicates.stop)
        tensors = (torch.from_numpy(a).double() for a in (file[xi][rows], file[zeta][rows], file[weight][:]))
        return Data(*tensors, label_noise=float(file.getncattr(f"label_noise_{side}"))).to()  # type: ignore[misc, arg-type]


def in_memory(built: Built, replicates: range, side: str = "train") -> Data:
    """One side of some replicates' data, as `sample` would store them."""
    if built.spec.data.file:
        pair = slice(2) if side == "train" else slice(2, 4)
        each = [arrays[pair] for arrays in _replicates(built, replicates, {})]
    else:
        each = [_drawn(built, replicate, side) for replicate in replicates]
    xi, zeta = (torch.from_numpy(np.stack(column)) for column in zip(*each, strict=True))
    mass, noise = _measure(built, side, xi.shape[1])
    return Data(xi, zeta, torch.from_numpy(mass), noise).to()
