"""Distinguish the lease files of live processes from those that killed processes left."""

import logging
import os
import re
import time
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import Timeout

from mfnode.store import atomic

log = logging.getLogger("mfnode")
LEASE_NAME = re.compile(rf"\..+{re.escape(atomic.MARK)}lease", re.DOTALL)
_MAX_CLOCK_SKEW = 86_400  # seconds between this host's clock and the file server's


def is_lease_active(lease_file: Path) -> bool:
    """Return whether `lease_file` has a holder, and delete it if its holder was a process on this host that died."""
    try:
        with atomic.lease(lease_file).acquire(timeout=0.2):
            return False
    except Timeout:
        return True


def remove_stale_leases(lease_files: Iterable[Path]) -> None:
    """Delete those of `lease_files` whose holders are dead.

    A process on this host is looked up by its PID, so a suspended one keeps its lease. A process on another host
    is dead if it does not refresh its lease for `LEASE_SECONDS`. All such leases are observed at the same time.
    """
    remote = [file for file in lease_files if is_lease_active(file) and not _has_local_holder(file)]
    observed = {file: mtime for file in remote if (mtime := _get_mtime(file)) is not None}
    deadline = time.monotonic() + atomic.LEASE_SECONDS
    if any(time.time() - mtime < _MAX_CLOCK_SKEW for mtime in observed.values()):
        log.info("Waiting up to %g s to see whether jobs on other hosts are alive.", atomic.LEASE_SECONDS)
    while any(time.time() - mtime < _MAX_CLOCK_SKEW for mtime in observed.values()):
        if time.monotonic() > deadline:
            break
        time.sleep(atomic.LEASE_SECONDS / 100)
        observed = {file: mtime for file, mtime in observed.items() if _get_mtime(file) == mtime}
    for file in observed:
        file.unlink(missing_ok=True)


def _has_local_holder(lease_file: Path) -> bool:
    """Compare with the host name in a new lease, to which filelock appends a container's PID namespace."""
    owner = atomic.lease(lease_file).owner
    with TemporaryDirectory(prefix="mfnode-") as directory, atomic.lease(Path(directory, "lease")) as probe:
        local = probe.owner
    return owner is not None and local is not None and owner.hostname == local.hostname


def _get_mtime(file: Path) -> float | None:
    """Open `file` first, which makes an NFS client revalidate its cached attributes."""
    try:
        with file.open("rb") as stream:
            return os.fstat(stream.fileno()).st_mtime
    except FileNotFoundError:
        return None
