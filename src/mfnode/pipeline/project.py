"""Delete the temporary and unused files that mfnode wrote in a project."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from mfnode.errors import UserError
from mfnode.paths import resolve_path
from mfnode.pipeline.ledger import RESULTS, read_json
from mfnode.store import netcdf
from mfnode.store.atomic import MARK
from mfnode.store.leases import LEASE_NAME, is_lease_active, remove_stale_leases

_TEMPORARY_NAME = re.compile(rf"\..+{re.escape(MARK)}(draft|partial)-[0-9a-f]+", re.DOTALL)
_DATA_NAME = re.compile(r".*-[0-9a-f]{16}\.nc", re.DOTALL)


def _iterate_directories(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield each directory under `root` with its entries. Hidden directories and symbolic links are not entered."""
    for directory, subdirectories, files in root.walk():
        yield directory, [*subdirectories, *files]
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]


def _find_leases(directory: Path, names: list[str]) -> list[Path]:
    return [directory / name for name in names if LEASE_NAME.fullmatch(name)]


def _is_sampled_data(path: Path) -> bool:
    """Return whether `path` has the name and the attributes of an output of the sample stage."""
    if not _DATA_NAME.fullmatch(path.name):
        return False
    try:
        with netcdf.opened(path) as file:
            attributes = netcdf.attributes_of(file)
    except (OSError, RuntimeError):
        return False
    return str(attributes.get("content")) == "data" and path.stem.endswith(f"-{attributes.get('key')}")


def _find_unused_files(directory: Path, names: list[str]) -> list[Path]:
    """Return the drafts, resume points and sampled data among `names` that no manifest in `directory` lists."""
    parents = directory.parts[-3:]
    is_data, is_runs = parents[-2:] == (RESULTS, "data"), parents[:2] == (RESULTS, "runs")
    manifests = directory.glob("*.json") if is_data or is_runs else ()
    file_lists = [read_json(manifest).get("files") for manifest in manifests]
    listed = {str(name) for files in file_lists if isinstance(files, list) for name in files}
    return [
        path
        for name in set(names) - listed
        if not (path := directory / name).is_symlink()
        and (_TEMPORARY_NAME.fullmatch(name) or (is_data and _is_sampled_data(path)))
    ]


def _delete(path: Path) -> int:
    files = [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]
    freed = sum(status.st_size for file in files if (status := file.stat()).st_nlink == 1)
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()
    return freed


def clean(folder: str | os.PathLike[str] = ".") -> int:
    """Delete resume points, drafts, and sampled data that no study uses, and return the bytes freed.

    A directory that a job is writing in is skipped, as are finished replicates that wait to be gathered. To tell
    whether a job on another host is alive takes up to 30 s.

    Args:
        folder: the directory to search, with its subdirectories. Only files that mfnode wrote are deleted.
    """
    root = resolve_path(folder)
    if not root.is_dir():
        raise UserError(f"there is no folder {folder}. Check the path.")
    freed, directory = 0, root
    try:
        remove_stale_leases(file for entry in _iterate_directories(root) for file in _find_leases(*entry))
        for directory, names in _iterate_directories(root):
            if any(map(is_lease_active, _find_leases(directory, names))):
                continue
            try:
                freed += sum(map(_delete, _find_unused_files(directory, names)))
            except FileNotFoundError:
                continue  # a job has just deleted its own temporary files
    except OSError as error:
        raise UserError(f"cannot clean {directory}: {error.strerror}. Check its permissions.") from None
    return freed
