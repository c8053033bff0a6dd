"""How much memory this process may use, and the refusal of what needs more."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import psutil

from jaxcur.errors import InputError

_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
Needs = Mapping[str, int]  # Bytes, by the advice that would lower them.


def available_bytes() -> int:
    """Returns the free memory, within any limits of a shell, a container or a batch queue."""
    process = psutil.Process()
    room = [psutil.virtual_memory().available]
    used = process.memory_info()
    if sys.platform == "linux":
        for limit, taken in [(psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)]:
            cap = process.rlimit(limit)[0]
            if cap != psutil.RLIM_INFINITY:
                room.append(cap - taken)
        for file in _cgroup_limit_files():
            with contextlib.suppress(OSError, ValueError):  # It may be absent, or say "max".
                room.append(int(file.read_text()) - used.rss)
    return max(0, min(room))


def _cgroup_limit_files() -> Iterator[Path]:
    """Yields the files that may limit this process's control group and the groups above it."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            if not controllers:
                yield _CGROUPS / group / "memory.max"
            elif "memory" in controllers.split(","):
                yield _CGROUPS / "memory" / group / "memory.limit_in_bytes"


def how_many_fit(needs: Needs, what: str) -> int:
    """Returns how many things with these needs fit in memory.

    Args:
      needs: The bytes that one thing takes, split by the advice that would lower them.
      what: The thing, for the message, such as "one agent".

    Raises:
      InputError: If not even one fits. The message has the advice for the largest need.
    """
    size = sum(needs.values())
    if size < 2**26:  # Small things need no question to the system.
        return sys.maxsize
    room = available_bytes()
    if size > room:
        raise InputError(
            f"{what} needs about {size / 1e9:,.1f} GB of memory, and {room / 1e9:,.1f} GB are "
            f"available; {max(needs, key=needs.__getitem__)}"
        )
    return room // size
