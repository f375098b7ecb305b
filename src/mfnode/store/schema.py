"""The variables of data and run files, and how they are laid out on disk. docs/files.md is the contract."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np

from mfnode.provenance import canonical, versions
from mfnode.store import attribute_digest, netcdf
from mfnode.store.atomic import publishing

FORMAT_VERSION = 2
_CHUNK_BYTES = (4 * 2**20, 16 * 2**20)  # what a chunk grows to, and the most that keeps a cloud whole

LONG_NAMES = {
    "replicate": "independent data, starting points and noise",
    "s": "training time",
    "t": "depth at the layer's left end",
    "node": "depth at the layers' boundaries",
    "block": "separate system of particles",
    "particle_block": "the block that a particle belongs to",
    "param": "parameter",
    "theta": "particles",
    "weight": "mass of each particle",
    "velocity": "particles' velocity at the last training time",
    "xi": "initial states, as the network sees them",
    "zeta": "targets, as the network sees them",
    "sample_weight": "mass of each training sample",
    "xi_holdout": "held-out initial states",
    "zeta_holdout": "held-out targets",
    "holdout_weight": "mass of each held-out sample",
    "cost_train": "J on the training data, without the entropy term",
    "cost_holdout": "J on the held-out data, without the entropy term",
    "entropy": "relative entropy to the prior, integrated over depth",
    "x": "state X",
    "adjoint": "adjoint P",
    attribute_digest.NAME: attribute_digest.LONG_NAME,
}


def stamp(content: str, **attributes: Any) -> dict[str, Any]:
    """The attributes of a result. `content` says what it is: data, run, study and so on."""
    return {
        "content": content,
        "format_version": FORMAT_VERSION,
        "versions": canonical(versions()),
        **attributes,
    }


def chunk_shape(shape: Sequence[int], dims: Sequence[str], itemsize: int) -> list[int]:
    """Fill a chunk from the last dimension up, taking s last. A cloud stays whole where it fits."""
    chunks = [1] * len(shape)
    for axis in sorted(range(len(shape)), key=lambda axis: (dims[axis] == "s", -axis)):
        room = _CHUNK_BYTES[dims[axis] in ("particle", "param")] // (itemsize * math.prod(chunks))
        pieces = math.ceil(shape[axis] / max(1, room))
        chunks[axis] = math.ceil(shape[axis] / pieces) if pieces else 1
    return chunks


class Writer:
    """An open file whose variables are declared once and filled piece by piece."""

    def __init__(self, file: netCDF4.Dataset) -> None:
        self.file = file

    def declare(self, name: str, dims: Mapping[str, int], dtype: Any) -> netCDF4.Variable:
        for dim, size in dims.items():
            if dim not in self.file.dimensions:
                self.file.createDimension(dim, size)
        chunks = chunk_shape(list(dims.values()), list(dims), np.dtype(dtype).itemsize)
        variable = self.file.createVariable(name, dtype, tuple(dims), chunksizes=chunks, fletcher32=True)
        variable.long_name = LONG_NAMES.get(name, f"the scheme's {name} at the last training time")
        variable.set_auto_mask(False)
        return variable

    def put(self, name: str, dims: Sequence[str], values: np.ndarray) -> None:
        is_text = values.dtype.kind == "U"
        if is_text:  # as characters, which checksums cover
            values, dims = (
                np.char.encode(values, "utf-8").view("S1").reshape(len(values), -1),
                [*dims, "character"],
            )
        variable = self.declare(name, dict(zip(dims, values.shape, strict=True)), values.dtype)
        variable[...] = values
        if is_text:
            variable.setncattr("_Encoding", "utf-8")

    def __getitem__(self, name: str) -> netCDF4.Variable:
        return self.file[name]


@contextmanager
def creating(path: Path, attributes: Mapping[str, Any]) -> Iterator[Writer]:
    with publishing(path) as draft:
        with netcdf.opened(draft, "w") as file:
            file.setncatts(dict(attributes))
            yield Writer(file)
        netcdf.seal(draft)


def zeta_dims(zeta: Any) -> tuple[str, ...]:
    """The dimensions of zeta after `replicate` and `sample`."""
    return ("cell", "target") if zeta.ndim == 4 else ("target",)
