"""A result appears whole or not at all, and one process works on it at a time."""

import errno
import logging
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from pathlib import Path

from filelock import SoftFileLease, Timeout

from mfnode import HDF5_MAY_LOCK
from mfnode.errors import UserError
from mfnode.provenance import digest

log = logging.getLogger("mfnode")
MARK = ".mfnode-"
LEASE_SECONDS = 30.0  # without a sign of life, after which a writer on another machine counts as dead
_LONGEST_STEM = 100  # bytes. A hidden name adds to it, and file systems stop at 255
_MAX_ATTEMPTS = 5
# The output, the lease file and the holder's token, for each enclosing `only_writer` block
_acquired_leases: ContextVar[tuple[tuple[Path, Path, str], ...]] = ContextVar("leases", default=())


class LeaseLostError(UserError):
    """Another process took over an output while this process was suspended."""


def beside(path: Path, purpose: str) -> Path:
    """A hidden name next to a result. `mfnode clean` knows these."""
    stem = path.name if len(os.fsencode(path.name)) <= _LONGEST_STEM else digest(path.name)
    return path.with_name(f".{stem}{MARK}{purpose}")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):  # not every file system offers it
            raise
    finally:
        os.close(descriptor)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the cause when a write fails. HDF5 itself says only "HDF error" on a full disk."""
    try:
        if path.is_dir():
            raise UserError(f"{path} is a folder. Give the name of a file to write.")
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except (OSError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "NetCDF" not in str(error):
            raise
        raise UserError(f"cannot write {path}: {_cause_and_remedy(path, error)}") from None


def _cause_and_remedy(path: Path, error: Exception) -> str:
    code, directory = getattr(error, "errno", None), path.parent
    if code == errno.ENAMETOOLONG:
        return "the name is too long. Give one of at most 255 bytes."
    is_writable = os.path.isdir(directory) and os.access(directory, os.W_OK)  # noqa: PTH112  never raises
    if code == errno.EACCES and HDF5_MAY_LOCK and is_writable:
        return "the file system refuses HDF5's lock. Import mfnode before netCDF4, or set HDF5_USE_FILE_LOCKING=FALSE."
    cause = getattr(error, "strerror", None) or error
    remedy = "Check the free space, quota and permissions, then run the same command again."
    if code in (errno.EACCES, errno.EPERM, errno.EROFS):
        remedy = f"Check the permissions of {directory}, then run the same command again."
    elif code == errno.ENOENT:
        remedy = f"Check that no other process deletes files in {directory}, then run the same command again."
    elif is_writable and shutil.disk_usage(directory).free < 2**24:
        cause = "the disk is full"
    return f"{cause}. {remedy} Training carries on from its last resume point."


@contextmanager
def publishing(path: Path) -> Iterator[Path]:
    """Yield a name to write to. On success it is synced and renamed to `path`."""
    require_leases()
    with writing(path):
        draft = beside(path, f"draft-{uuid.uuid4().hex[:8]}")
        try:
            yield draft
            _sync(draft)
            require_leases()
            draft.replace(path)
            _sync(path.parent)
        finally:
            draft.unlink(missing_ok=True)


def lease(file: Path) -> SoftFileLease:
    """A lock that is a file which its holder keeps fresh, since many cluster file systems have no `flock`."""
    return SoftFileLease(file.absolute(), lease_duration=LEASE_SECONDS, heartbeat_interval=LEASE_SECONDS / 10)


def require_leases() -> None:
    """Raise `LeaseLostError` if another process has taken over the lease of an enclosing `only_writer` block.

    Call this before deleting or replacing a file that the lease protects. It reads the lease file, because the
    heartbeat thread detects a takeover only seconds after a suspended process resumes.
    """
    for path, lease_file, token in _acquired_leases.get():
        try:
            is_lost = token.encode() not in lease_file.read_bytes()
        except OSError as error:  # any other read error may be transient
            is_lost = error.errno in (errno.ENOENT, errno.ESTALE)
        if is_lost:
            raise LeaseLostError(
                f"the lock on {path} was taken over by another process while this one was suspended. "
                "Run the same command again: it keeps the work of both."
            ) from None


@contextmanager
def only_writer(path: Path) -> Iterator[None]:
    """Acquire the lease on `path`, waiting for any other writer, and delete the drafts of a killed writer.

    A holder that is suspended for `LEASE_SECONDS` can lose the lease. The block then publishes nothing more, and
    any error in it becomes a `LeaseLostError`, since the new holder may have deleted the block's temporary files.
    A nested block for the same `path` shares the lease.
    """
    if any(os.path.realpath(path) == os.path.realpath(leased) for leased, *_ in _acquired_leases.get()):
        yield
        return
    with writing(path):
        acquired = lease(beside(path, "lease"))
        try:
            acquired.acquire(timeout=0.2)
        except Timeout:
            log.info("Waiting for another process that is writing %s", path)
            acquired.acquire()
    entry = path, Path(acquired.lock_file), str(acquired.token)
    context_token = _acquired_leases.set((*_acquired_leases.get(), entry))
    try:
        with writing(path):
            for draft in starting_with(beside(path, "draft-")):
                draft.unlink(missing_ok=True)
        yield
    except Exception:
        require_leases()
        raise
    finally:
        _acquired_leases.reset(context_token)
        acquired.release()


def retry_after_lease_loss[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a resumable `function` that uses `only_writer`, so that it starts again if it loses a lease.

    The next attempt waits for the new holder, and continues from the files that the holder leaves.
    """

    @wraps(function)
    def call_with_retries(*args: P.args, **kwargs: P.kwargs) -> R:
        for _ in range(_MAX_ATTEMPTS - 1):
            with suppress(LeaseLostError):
                return function(*args, **kwargs)
            log.info("Another process took over while this one was suspended. Continuing from its work.")
        return function(*args, **kwargs)

    return call_with_retries


def starting_with(prefix: Path) -> list[Path]:
    return [path for path in prefix.parent.iterdir() if path.name.startswith(prefix.name)]


def require_space(path: Path, needed: float) -> None:
    folder = next(parent for parent in path.absolute().parents if parent.is_dir())
    if needed > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"{path} needs {needed / 1e9:.3g} GB of disk space, and {free / 1e9:.3g} GB is free. Free some, raise "
            "training.checkpoint_every, or lower replicates, network.particles or network.layers."
        )
