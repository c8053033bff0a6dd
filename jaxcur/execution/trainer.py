"""Gets the results of runs: from the store where it has them, and otherwise by training."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping

import cachetools
import jax

from jaxcur.curricula.run import Names, Run
from jaxcur.curricula.stage import Curriculum
from jaxcur.execution.jobs import Outcome
from jaxcur.execution.keys import experiment_key
from jaxcur.execution.schedule import RunTree, train_tree
from jaxcur.execution.workers import Workers
from jaxcur.experiments.experiment import Experiment
from jaxcur.learners.protocol import Agents
from jaxcur.results.result import Score
from jaxcur.results.store import Row, Store

_CACHE_BYTES = 256 * 2**20  # Of agents that a later batch may extend.


class Trainer:
    """Owns what an evaluator shares with those for its other trials."""

    def __init__(
        self, experiment: Experiment, workers: Workers, store: str | os.PathLike[str] | None
    ) -> None:
        self._experiment, self._workers = experiment, workers
        key = "" if store is None else experiment_key(experiment)
        self._store = Store(store)
        self._number = self._store.register(key, experiment.outline)
        self._agents: cachetools.LRUCache[Run, Agents] = cachetools.LRUCache(_CACHE_BYTES, _size_of)
        self.closed = False

    def close(self) -> None:
        self.closed = True
        self._workers.close()
        self._store.close()
        self._agents.clear()

    def runs(self, needed: Collection[Names], trials: range) -> list[Run]:
        """Splits the trials into parts that each fit in a job."""
        size = self._experiment.active_learner.job_size
        blocks = [trials[start : start + size] for start in range(0, len(trials), size)]
        return [Run(block, names) for names in needed for block in blocks]

    def stored(self, runs: Collection[Run], *, curves: bool) -> dict[Run, Row]:
        rows = self._store.runs(self._number, runs, curves=curves)
        final = self._experiment.final
        return {r: row for r, row in rows.items() if row.curve or not curves or r.stage != final}

    def train(
        self, runs: Collection[Run], *, curves: bool, worth_caching: Callable[[Run], bool]
    ) -> Iterator[tuple[Mapping[Run, Row], float]]:
        """Yields each job's rows once they are stored, and its share of all the work."""
        tree = RunTree(runs, self._agents)
        block = max(len(run.trials) for run in runs)
        outcomes = train_tree(
            tree,
            self._workers,
            most_runs=max(1, self._experiment.active_learner.job_size // block),
            curves=curves or self._store.path is not None,
            send_back=worth_caching,
        )
        for outcome in outcomes:
            self._store.add_runs(self._number, outcome.rows)
            self._cache(outcome, worth_caching)
            yield outcome.rows, len(outcome.rows) / len(tree.sizes)

    def record(self, trials: range, scores: Mapping[Curriculum, Score]) -> None:
        """Files whole curricula, for `export` and `load_table`."""
        if self._store.path:
            self._store.add_scores(self._number, trials, scores)

    def _cache(self, outcome: Outcome, worth_caching: Callable[[Run], bool]) -> None:
        for run, agents in outcome.agents.items():
            if worth_caching(run) and _size_of(agents) <= _CACHE_BYTES:
                self._agents[run] = agents


def _size_of(agents: Agents) -> int:
    leaves = jax.tree.leaves(agents)
    return 1000 + sum(len(x) if isinstance(x, bytes) else getattr(x, "nbytes", 0) for x in leaves)
