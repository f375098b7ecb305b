"""Compiled code on disk, named by everything that it was made from. It is only ever a saving of time.

An entry that cannot be read, written or trusted is compiled again, so a full or read-only disk stops nothing.
"""

import hashlib
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

MOST_ENTRIES = 500  # of about 20 kB. The least recently used go first


def folder() -> Path:
    root = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(root) / "mfnode" / "kernels"


def obtain(description: str, make: Callable[[], bytes]) -> bytes:
    name = hashlib.sha256(description.encode()).hexdigest()[:32]
    if code := _read(name):
        return code
    code = make()
    with suppress(OSError, RuntimeError):  # the second is for a user with no home
        _write(name, code)
    return code


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def _read(name: str) -> bytes | None:
    try:
        entry = folder() / f"{name}.kernel"
        stored = entry.read_bytes()
    except (OSError, RuntimeError):
        return None
    with suppress(OSError):
        os.utime(entry)
    checksum, code = stored[:32], stored[32:]
    return code if checksum == _checksum(name, code) else None


def _write(name: str, code: bytes) -> None:
    folder().mkdir(parents=True, exist_ok=True)
    draft = folder() / f"{uuid.uuid4().hex}.kernel"  # if a kill leaves it behind, it ages out like any other
    try:
        draft.write_bytes(_checksum(name, code) + code)
        draft.replace(folder() / f"{name}.kernel")
    finally:
        draft.unlink(missing_ok=True)
    entries = sorted(folder().glob("*.kernel"), key=lambda entry: entry.stat().st_mtime_ns)
    for entry in entries[:-MOST_ENTRIES]:
        entry.unlink(missing_ok=True)
