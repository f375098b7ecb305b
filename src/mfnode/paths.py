"""The conversion that every input and output path from a user passes through."""

import os
from pathlib import Path

from mfnode.errors import UserError


def resolve_path(path: str | os.PathLike[str], directory: Path | None = None) -> Path:
    """Return `path` as an absolute path, with `~` expanded and symbolic links followed.

    Args:
        path: a path as the user gave it. It need not exist.
        directory: the base of a relative `path`. Default: the working directory.
    """
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
        raise UserError(f"{path!r:.60} is not a path. Give a file name as a string or a pathlib.Path.")
    expanded = os.path.expanduser(path)  # noqa: PTH111  Path.expanduser raises for a name such as ~draft.nc
    return Path(os.path.realpath(Path(directory or "", expanded)))
