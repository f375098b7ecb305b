"""Stored fingerprints: in a directory, where the name of each is its id, or in a group of a run file."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import netCDF4
import numpy as np

from mfnode.fingerprints import Fingerprint
from mfnode.store import netcdf
from mfnode.store.atomic import beside, publishing, starting_with

_GROUP = "fingerprint"  # xarray opens only the root group, so a run's dataset does not show it


def save_fingerprint(directory: Path, fingerprint: Fingerprint) -> None:
    path, content = directory / f"{fingerprint.id}.npz", fingerprint.to_bytes()
    if not path.is_file() or path.read_bytes() != content:
        with publishing(path) as temporary_path:
            temporary_path.write_bytes(content)


def load_fingerprint(path: Path) -> Fingerprint | None:
    """Return None if the file is missing or its content does not have the id in its name."""
    try:
        fingerprint = Fingerprint.from_bytes(path.read_bytes())
    except OSError:
        return None
    return fingerprint if fingerprint is not None and fingerprint.id == path.stem else None


def load_fingerprints(directories: Iterable[Path]) -> list[Fingerprint]:
    paths = (path for directory in directories for path in directory.glob("*.npz"))
    return [fingerprint for fingerprint in map(load_fingerprint, paths) if fingerprint is not None]


def embed_fingerprint(file: netCDF4.Dataset, fingerprint: Fingerprint) -> None:
    content, group = np.frombuffer(fingerprint.to_bytes(), "u1"), file.createGroup(_GROUP)
    group.createDimension("byte", len(content))
    group.createVariable("npz", "u1", ("byte",), fill_value=False)[:] = content


def load_run_fingerprints(output: Path) -> list[Fingerprint]:
    """Return the fingerprints of the run file `output` and of the unfinished runs beside it."""
    fingerprints = load_fingerprints(starting_with(beside(output, "partial-")))
    with suppress(OSError, RuntimeError, LookupError), netcdf.opened(output) as file:
        if (embedded := Fingerprint.from_bytes(file[f"{_GROUP}/npz"][:].tobytes())) is not None:
            fingerprints.append(embedded)
    return fingerprints
