"""Refuses input that is too large, by fixed limits or by the memory that is free.

docs/reference/limits.md lists the fixed limits for users.
"""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from jaxcur.errors import InputError

FILE_BYTES = 10_000_000
DEMO_BYTES = 200_000_000
TASKS = 500
FAMILY_AXES = 32  # In one task.
NESTED_AXES = 512
ITEMS = 16_000_000  # Float32 holds each index.
LISTED_FAMILY = 1_000_000  # For a teacher that keeps numbers for each task.
PROPOSALS = 10_000_000
TRAINING_RUNS = 10_000
STAGES = 1000
DURATION = 10
TASK_STEPS = 2_000_000_000
PHASES = 10_000
LEVELS = 100_000
MINIGRID_SIDE = 64
MINIGRID_VIEW = 29  # A row of the view is a bit mask.
MAP_SIDE = 400
BLOCKS = 100
STEPS_PER_EPISODE = 100_000
TILINGS = 64
TRIALS = 100_000
TRIAL_EPISODES = 20_000_000
EXHAUSTIVE_CURRICULA = 2_000_000
SEARCH_CURRICULA = 2_000_000
CURRICULUM_TRIALS = 40_000_000
WORKERS = 1024
SURROGATE_LENGTH = 100
STORED_AGENT_MEGABYTES = 1000

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
Needs = Mapping[str, int]  # Bytes, by the advice that would lower them.


def enforce(amount: int, limit: int, what: str, advice: str) -> None:
    """Raises an `InputError` if `amount` is over `limit`. `what` is a plural, such as "tasks"."""
    if amount > limit:
        # Counts of curricula can pass the range of a float.
        shown = f"{amount:,}" if amount < 10**15 else f"about 10^{len(str(amount)) - 1}"
        raise InputError(f"{shown} {what} is over the limit of {limit:,}; {advice}")


def available_bytes() -> int:
    """Returns the free memory, within any limits of a shell, a container or a batch queue."""
    import psutil  # A teacher or a policy that reads only small files can do without it.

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
        innermost = Path(path.lstrip("/"))
        for group in (innermost, *innermost.parents):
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
