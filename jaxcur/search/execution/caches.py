"""An experiment's view of a store: the results of runs, and the agents that they leave."""

import contextlib
import os
import sys
from collections.abc import Callable, Collection, Mapping

import cachetools
import cloudpickle
import jax
import numpy as np

from jaxcur.learners.kinds import version_of
from jaxcur.parallel import jax_settings
from jaxcur.parallel.jax_settings import Settings
from jaxcur.search.execution.jobs import JobResult, TrainedAgents
from jaxcur.search.execution.keys import Keys, TemporaryKeys, lasting_keys
from jaxcur.search.metrics import OF_THE_STAGE, summarize
from jaxcur.search.planning import Planner
from jaxcur.search.results.scorer import Score
from jaxcur.search.space import Curriculum, Run, Stages
from jaxcur.search.store import AgentStore, Block, Filed, Store
from jaxcur.storage.migrations import stores
from jaxcur.storage.pickles import unpickled

_MEMORY_BYTES = 256 * 2**20


class AgentCache:
    """Keeps recent agents in memory and, given a `store`, the agents of expensive runs in it."""

    def __init__(self, store: AgentStore | None, keys: Keys) -> None:
        self._store = store
        self._keys = keys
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


class ResultCache:
    """Finds and files an experiment's runs in a store.

    Args:
      planner: Of the experiment.
      settings: JAX's settings, on which results depend.
      path: Of a lasting store. Without it, the store is temporary.
      agent_bytes: The most that a lasting store spends on agents.
      listed: Whether a lasting store also keeps whole curricula, for `export` and `load_table`.
      backend: Returns the platform on which the workers train, such as "cpu".
    """

    def __init__(
        self,
        planner: Planner,
        settings: Settings,
        path: str | os.PathLike[str] | None,
        agent_bytes: int,
        *,
        listed: bool,
        backend: Callable[[], str],
    ) -> None:
        self._planner = planner
        self.lasts = path is not None
        keys = lasting_keys(planner, settings, backend()) if self.lasts else None
        self._store = Store(path)
        self._keys: Keys = (
            stores.keys_in_use(keys, self._store.has_any) if keys else TemporaryKeys()
        )
        agent_store = AgentStore(self._store.database, agent_bytes) if self.lasts else None
        self.agents = AgentCache(agent_store, self._keys)
        version = version_of(planner.learner)
        is_usual = not jax_settings.changed(settings)
        if self.lasts and is_usual and (old_key := stores.key_in_format_1(planner, version)):
            self._store.adopt(old_key, self._keys.experiment, self._refiled)
        key = self._keys.experiment
        listed = listed and self.lasts
        self._number = self._store.register(key, planner.info) if listed else None

    def close(self) -> None:
        self._store.close()
        self.agents.clear()

    def blocks(
        self, runs: Collection[Stages], trials: range, *, curves: bool
    ) -> dict[Stages, list[Block]]:
        """Returns what is stored of each run, summarized for this experiment's metrics."""
        stored = self._store.runs(map(self._keys.key_of, runs), trials, curves=curves)
        found = dict(zip(runs, stored, strict=True))
        for stages, blocks in found.items():
            goals = self._planner.experiment.goals_by_final.get(stages[-1].name)
            if goals and (curves or any(block.goals != goals.label for block in blocks)):
                if not curves:
                    (blocks,) = self._store.runs([self._keys.key_of(stages)], trials, curves=True)
                current = [self._summarized(stages, block) for block in blocks if block.curve]
                found[stages] = current if curves else [b._replace(curve=None) for b in current]
            elif curves and not self.lasts:
                found[stages] = [block for block in blocks if block.curve]
        return found

    def _summarized(self, stages: Stages, block: Block) -> Block:
        """A curve does not depend on the metrics' targets, so new ones need no training."""
        goals = self._planner.experiment.goals_by_final.get(stages[-1].name)
        if not goals or block.goals == goals.label or not (curve := block.unpacked()):
            return block
        summary = summarize(curve._replace(diverged=np.isnan(block.summary[0])), goals)
        if self._planner.experiment.total_steps:
            summary[OF_THE_STAGE] = block.summary[OF_THE_STAGE]
        return block._replace(summary=summary, goals=goals.label)

    def _refiled(self, names: tuple[str, ...], block: Block) -> Filed:
        stages = tuple(map(self._planner.space.stage, names))
        return self._keys.key_of(stages), self._summarized(stages, block)

    def add(self, outcome: JobResult) -> None:
        # Agents go first, so that no kill leaves a stored run to be trained again for them.
        for run, (pickled, seconds) in outcome.expensive.items():
            self.agents.store(run, pickled, seconds)
        self._store.add_runs((self._keys.key_of(r.stages), b) for r, b in outcome.blocks.items())

    def record(self, trials: range, scores: Mapping[Curriculum, Score]) -> None:
        """Files whole curricula, for `export` and `load_table`."""
        if self._number:
            self._store.add_scores(self._number, trials, scores)
