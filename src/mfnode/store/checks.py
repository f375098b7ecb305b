"""A stored file is read to its last checksum before any number is taken from it."""

from pathlib import Path
from typing import Any

import numpy as np

from mfnode.errors import UserError
from mfnode.store import netcdf
from mfnode.store.atomic import writing
from mfnode.store.schema import FORMAT_VERSION

_REQUIRED = {"run": ("theta", "s", "t", "param"), "data": ("xi", "zeta", "sample_weight")}
_UNREADABLE = (OSError, RuntimeError, AttributeError, UnicodeError)


def _require_ours(path: Path, attributes: dict[str, Any], content: str | None) -> None:
    version, holds = attributes.get("format_version"), attributes.get("content")
    if not isinstance(version, int | np.integer) or not isinstance(holds, str):
        raise UserError(f"{path} was not written by mfnode. Give a file from `mfnode train` or the workflow.")
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this mfnode reads up to {FORMAT_VERSION}. Upgrade mfnode."
        )
    if content not in (None, holds):
        raise UserError(f"{path} is a {holds} file, where a {content} file is needed.")


def _read(path: Path, content: str | None) -> tuple[dict[str, Any], str]:
    if not path.is_file():
        raise UserError(f"there is no file {path}. Check the path.")
    try:
        with netcdf.opened(path) as file:
            attributes = netcdf.attributes_of(file)
            _require_ours(path, attributes, content)
            for name in _REQUIRED.get(attributes["content"], ()):
                if name not in file.variables:
                    raise UserError(f"{path} lacks the variable {name}. Give the file as mfnode wrote it.")
            return attributes, netcdf.checksum(file)
    except _UNREADABLE as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(
            f"{path} is truncated, corrupt or not netCDF ({cause}). Restore it, or delete it and run again."
        ) from None


def verify(path: Path, content: str | None = None) -> dict[str, Any]:
    """The attributes of a sound mfnode file. A missing, damaged, foreign or newer one is a `UserError`."""
    return _read(path, content)[0]


def as_written(path: Path) -> dict[str, Any]:
    """The attributes of a file that is still as mfnode wrote it. Any other has none, and so no identity."""
    for _ in range(2):  # a read error may pass
        try:
            attributes, checksum = _read(path, None)
        except UserError:
            continue
        return attributes if attributes.get("checksum") == checksum else {}
    return {}


def require_replaceable(output: Path, content: str, *inputs: str | Path) -> None:
    """Refuse to write a `content` file over one of its inputs, or over any other kind of file."""
    with writing(output):
        if not output.exists():
            return
    if any(Path(path).exists() and output.samefile(path) for path in inputs):
        raise UserError(f"{output} is an input of this command. Give another name for the output.")
    try:
        with netcdf.opened(output) as file:
            is_alike = netcdf.attributes_of(file).get("content") == content
    except _UNREADABLE:
        is_alike = output.suffix == ".nc"  # a damaged result
    if not is_alike:
        raise UserError(
            f"{output} exists, and is not a {content} file. Give another name, or delete it first."
        )
