"""Remove the locks that Snakemake leaves when it is killed while running mfnode as a module.

mfnode's own profile disables those locks, but a module has no profile, and the locks also protect the user's rules.
Snakemake does not record who holds a lock, so each workflow process holds a lease for as long as it lives.
"""

import atexit
import uuid
from base64 import urlsafe_b64encode
from contextlib import suppress
from functools import cache
from pathlib import Path

from mfnode.pipeline.ledger import RESULTS, STATE
from mfnode.store.atomic import beside, lease, writing
from mfnode.store.leases import LEASE_NAME, remove_stale_leases

_LOCKS, _INCOMPLETE = Path(".snakemake/locks"), Path(".snakemake/incomplete")
_LEASES = Path(STATE, "workflows")
_TRIGGERS = f"{STATE}/stamps/"


@cache
def recover_from_killed_workflow() -> None:
    """Acquire this process's lease. If no other workflow here holds one, unlock those that used mfnode."""
    own_lease = beside(_LEASES / uuid.uuid4().hex, "lease")
    with writing(own_lease):
        acquired = lease(own_lease)
        acquired.acquire()
        atexit.register(acquired.release)
        # Read the locks before the leases, so that a workflow that starts in between is not unlocked.
        locks = {file: _find_project_roots(file) for file in _LOCKS.glob("*.input.lock")}
        if not any(locks.values()):
            return
        others = [file for file in _LEASES.iterdir() if LEASE_NAME.fullmatch(file.name) and file != own_lease]
        remove_stale_leases(others)
        if not any(file.exists() for file in others):
            for input_lock, roots in locks.items():
                if roots:
                    _unlock(input_lock, roots)


def _read_lock(lock_file: Path) -> list[str]:
    try:
        return lock_file.read_text().splitlines()
    except FileNotFoundError:
        return []


def _find_project_roots(input_lock: Path) -> set[str]:
    """Return the `prefix` of each use of mfnode whose trigger files `input_lock` lists."""
    return {path.partition(_TRIGGERS)[0] for path in _read_lock(input_lock) if _TRIGGERS in path}


def _unlock(input_lock: Path, roots: set[str]) -> None:
    """Delete `input_lock` and its output lock, and the incomplete markers of the outputs under `roots`.

    Those outputs are published by rename and checked against their keys, so they are never incomplete.
    """
    output_lock = input_lock.with_name(input_lock.name.replace("input", "output"))
    for output in _read_lock(output_lock):
        if output.startswith(tuple(f"{root}{RESULTS}/" for root in roots)):
            with suppress(OSError):
                (_INCOMPLETE / urlsafe_b64encode(output.encode()).decode()).unlink()
    output_lock.unlink(missing_ok=True)
    input_lock.unlink(missing_ok=True)
