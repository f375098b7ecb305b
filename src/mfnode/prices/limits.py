"""The memory that this process may really use."""

import resource
from collections.abc import Iterator
from pathlib import Path

import psutil

from mfnode.errors import UserError
from mfnode.prices.price import Price

MEMBERSHIP, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_MAPPED = 1.2e9  # bytes of address space that libraries and stacks take, and that never become memory


def _cgroup_limits() -> Iterator[int]:
    """Of this process's group and of each above it, under version 2 or 1 of Linux's control groups."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers:
            root, file = CGROUPS, "memory.max"
        elif "memory" in controllers.split(","):
            root, file = CGROUPS / "memory", "memory.limit_in_bytes"
        else:
            continue
        group = Path(name.lstrip("/"))
        for limit in (root / folder / file for folder in (group, *group.parents)):
            if limit.exists() and (text := limit.read_text().strip()).isdecimal():
                yield int(text)


def memory_limit() -> tuple[float, str]:
    """The tightest limit in bytes, and what sets it."""
    limits: list[tuple[float, str]] = [(psutil.virtual_memory().total, "the machine has")]
    limits += [(limit, "this job's or container's cgroup allows") for limit in _cgroup_limits()]
    for kind, flag, unused in ((resource.RLIMIT_AS, "-v", _MAPPED), (resource.RLIMIT_DATA, "-d", 0)):
        soft, _ = resource.getrlimit(kind)
        if soft != resource.RLIM_INFINITY:
            limits.append((max(0, soft - unused), f"`ulimit {flag}` leaves"))
    return min(limits)


def require_memory(price: Price, work: str = "this run") -> None:
    limit, source = memory_limit()
    if price.memory > limit:
        raise UserError(
            f"{work} needs about {price.memory / 1e9:.3g} GB of memory, and {source} {limit / 1e9:.3g} GB. "
            "Lower network.particles, network.blocks, network.layers or data.samples, or set training.minibatch."
        )
