"""Canonical JSON, digests of values and files, and library versions."""

import hashlib
import json
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parent
# The Snakefile, profiles, configs and data: inside the package once installed, else the checkout.
PROJECT = PACKAGE / "project" if (PACKAGE / "project").is_dir() else PACKAGE.parents[1]


def canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def digest(value: Any) -> str:
    return digest_bytes(canonical(value).encode())


def digest_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def signature(path: Path) -> tuple[int, ...] | None:
    """What the file system changes whenever a file is written or replaced. None if there is no such file."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def file_digest(path: Path) -> str:
    status = signature(path)
    if status is None:
        return "missing"
    is_small = status[0] < 2**20  # read again, since two edits can fall within one tick of the clock
    return _content_digest(path) if is_small else _remembered_digest(path, status)


def _content_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@cache
def _remembered_digest(path: Path, _signature: tuple[int, ...]) -> str:
    return _content_digest(path)


@cache
def versions() -> dict[str, str]:
    names = ("mfnode", "torch", "numba", "numpy", "scipy", "xarray", "netCDF4", "dask")
    return {name: metadata.version(name) for name in names}
