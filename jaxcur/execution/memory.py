"""How much memory there is, and how much agents take."""

import contextlib
import sys
from pathlib import Path

import cloudpickle
import jax
import numpy as np
import psutil

from jaxcur.errors import InputError

_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


def available_bytes() -> int:
    """What is free, within the limits that a shell, a container or a batch queue has set."""
    process, room = psutil.Process(), [psutil.virtual_memory().available]
    used = process.memory_info()
    if sys.platform == "linux":
        for limit, taken in [(psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)]:
            cap = process.rlimit(limit)[0]
            room += [] if cap == psutil.RLIM_INFINITY else [cap - taken]
        with contextlib.suppress(OSError, ValueError):
            room.append(int(_CGROUP_LIMIT.read_text()) - used.rss)
    return max(0, min(room))


def how_many_fit(size: int, what: str, advice: str) -> int:
    """Returns how many things of this size fit in memory, and refuses if none does."""
    if size < 2**26:  # Small things need no question to the system.
        return sys.maxsize
    room = available_bytes()
    if size > room:
        raise InputError(
            f"{what} needs about {size / 1e9:,.1f} GB of memory, and {room / 1e9:,.1f} GB are "
            f"available; {advice}"
        )
    return room // size


def bytes_held(tree: object) -> int:
    """Counts the whole of an array of which a leaf is only a view."""
    owners = {id(owner): owner for owner in map(_owner, jax.tree.leaves(tree))}
    return 1000 + sum(map(_size, owners.values()))


def _owner(leaf: object) -> object:
    while isinstance(leaf, np.ndarray) and isinstance(leaf.base, np.ndarray):
        leaf = leaf.base
    return leaf


def _size(leaf: object) -> int:
    if isinstance(leaf, np.ndarray | jax.Array):
        return leaf.nbytes
    with contextlib.suppress(Exception):  # An agent need not be picklable.
        return len(leaf if isinstance(leaf, bytes) else cloudpickle.dumps(leaf))
    return sys.getsizeof(leaf)
