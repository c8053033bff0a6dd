"""Keeps trained agents that later runs may start from: in memory, and in a lasting store."""

import contextlib
import sys

import cachetools
import cloudpickle
import jax
import numpy as np

from jaxcur.search.execution.keys import Keys
from jaxcur.search.execution.runs import TrainedAgents
from jaxcur.search.stage import Run
from jaxcur.search.store.agents import AgentStore
from jaxcur.storage.pickles import unpickled

_MEMORY_BYTES = 256 * 2**20


class AgentCache:
    """Keeps recent agents in memory and, given a `store`, the agents of expensive runs in it."""

    def __init__(self, store: AgentStore | None, keys: Keys) -> None:
        self._store, self._keys = store, keys
        self._recent = cachetools.LRUCache[Run, TrainedAgents](_MEMORY_BYTES, bytes_held)

    @property
    def stores(self) -> bool:
        return bool(self._store and self._store.capacity)

    def get(self, run: Run) -> TrainedAgents | None:
        return self._recent.get(run) or self._stored(run)

    def _stored(self, run: Run) -> TrainedAgents | None:
        pickled = self._store and self._store.get(self._keys.key_of_agents(run.stages), run.trials)
        if not pickled:
            return None
        try:
            return unpickled(pickled)
        except Exception:  # It may name a class of the user's that has since moved.
            return None

    def keep(self, run: Run, agents: TrainedAgents) -> None:
        with contextlib.suppress(ValueError):  # They are larger than the whole cache.
            self._recent[run] = agents

    def store(self, run: Run, pickled: bytes, seconds: float) -> None:
        """Takes pickled `TrainedAgents`, and how long they took to train."""
        if self._store:
            self._store.put(self._keys.key_of_agents(run.stages), run.trials, pickled, seconds)

    def clear(self) -> None:
        self._recent.clear()


def bytes_held(tree: object) -> int:
    """Estimates the memory that a tree keeps alive. A view counts as the whole array behind it."""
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
