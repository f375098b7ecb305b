"""`--forcerun` and `--forceall`: the stored files that a forced job must not reuse.

The workflow lists them before any job starts, each with its file signature. A file that is written afterwards has
another signature, so a retry resumes. Nothing is deleted until a job runs, so a dry run changes no result.
"""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from mfnode.provenance import digest, signature
from mfnode.store.atomic import publishing

VARIABLE = "MFNODE_FORCED"  # identifies the invocation's list. Cluster jobs inherit it


def _get_entry(root: Path, path: Path) -> str:
    """Return what identifies one version of a file on every node: no inode number, which a mount can change."""
    return digest([str(path.relative_to(root)), (signature(path) or ())[:2]])


def record_forced_files(root: Path, list_directory: Path, paths: Iterable[Path]) -> None:
    """List `paths` for the jobs that this process starts. Several modules of one workflow share the variable."""
    name = os.environ.setdefault(VARIABLE, os.urandom(8).hex())
    with publishing(list_directory / f"{name}.json") as temporary_path:
        temporary_path.write_text(json.dumps([_get_entry(root, path) for path in paths if path.exists()]))


def is_forced(root: Path, list_directory: Path, path: Path) -> bool:
    """Whether `path` is still the file that this invocation was told to recompute."""
    if (name := os.environ.get(VARIABLE)) is None or not (file := list_directory / f"{name}.json").exists():
        return False
    return _get_entry(root, path) in json.loads(file.read_bytes())
