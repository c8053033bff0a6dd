"""Trains the runs that a store lacks, within the memory that there is."""

import contextlib
import dataclasses
import functools
import math
import sys
from collections.abc import Callable, Collection, Iterator

import cachetools
import numpy as np

from jaxcur.curricula.run import Names, Run
from jaxcur.execution import memory
from jaxcur.execution.jobs import Capacity, Job, JobResult
from jaxcur.execution.result_cache import ResultCache
from jaxcur.execution.run_tree import RunTree, train_tree
from jaxcur.execution.runs import TrainedAgents, evaluate_everywhere, parent_of, train_runs
from jaxcur.execution.workers import Workers
from jaxcur.experiments.experiment import Experiment
from jaxcur.learners.protocol import PlannedLearner

_CACHE_BYTES = 256 * 2**20  # Of agents that a later batch may extend.
_BRIEF_STEPS = 200_000_000  # By the time limits. Fewer do not repay a second of compiling.
EXPENSIVE_SECONDS = 0.25  # A run that takes this long has its agents stored.


class Scheduler:
    """Owns what an evaluator shares with those for its other trials."""

    def __init__(self, experiment: Experiment, workers: Workers, ledger: ResultCache) -> None:
        self._experiment, self.workers, self.ledger = experiment, workers, ledger
        self._cache: cachetools.LRUCache[Run, TrainedAgents] = cachetools.LRUCache(
            _CACHE_BYTES, memory.bytes_held
        )
        self.closed, self._agents_asked = False, 0

    def close(self) -> None:
        self.closed = True
        self.ledger.close()
        self._cache.clear()

    @functools.cached_property
    def _capacity(self) -> Capacity:
        return self.workers.capacity()

    @property
    def width(self) -> int:
        """How many agents it takes to keep all workers busy."""
        return self.workers.count() * self._capacity.width

    def split(self, names: Names, trials: range) -> list[Run]:
        """Returns runs that each fit in a job."""
        size = self._capacity.job_size
        return [Run(trials[first : first + size], names) for first in range(0, len(trials), size)]

    def train(
        self, runs: Collection[Run], *, curves: bool, worth_caching: Callable[[Run], bool]
    ) -> Iterator[tuple[JobResult, float]]:
        """Yields each job's results once they are stored, and its share of all the work."""
        most_jobs = self._most_jobs(runs)
        tree = RunTree(self._experiment, runs, self._at_hand)
        expensive = EXPENSIVE_SECONDS if self.ledger.keeps_agents else math.inf
        self._agents_asked += sum(len(run.trials) for run in tree.sizes)
        brief = self._agents_asked * max(self._experiment.outline.most_steps) < _BRIEF_STEPS
        outcomes = train_tree(
            tree,
            self.workers,
            most_runs=max(1, self._capacity.job_size // max(len(run.trials) for run in runs)),
            most_jobs=most_jobs,
            template=Job((), {}, frozenset(), curves or self.ledger.lasts, expensive, brief),
            send_back=worth_caching,
        )
        yield JobResult({}, {}, {}, 0, None), 0  # Progress shows before the first job ends.
        for outcome in outcomes:
            self.ledger.add(outcome)
            for run, leavers in outcome.leavers.items():
                if worth_caching(run):
                    self._keep(run, leavers)
            yield outcome, len(outcome.blocks) / len(tree.sizes)

    def replay(self, run: Run) -> TrainedAgents:
        """Trains a run in this thread, for its agents. A result never depends on where it ran."""
        if leavers := self._at_hand(run):
            return leavers
        parent = parent_of(self._experiment, run)
        plan = dataclasses.replace(self._experiment.plan(run.stage), keep_agents=True)
        parents = [self.replay(parent) if parent else None]
        (leavers,) = train_runs(self._experiment, [run], parents, plan)[0].leavers
        self._keep(run, leavers)
        return leavers

    def _at_hand(self, run: Run) -> TrainedAgents | None:
        return self._cache.get(run) or self.ledger.leavers(run)

    def _keep(self, run: Run, leavers: TrainedAgents) -> None:
        with contextlib.suppress(ValueError):  # They are larger than the whole cache.
            self._cache[run] = leavers

    def examine(self, run: Run) -> np.ndarray:
        """Returns [tasks, trials]: how the agents that leave a run score on every task."""
        return evaluate_everywhere(self._experiment, run, self.replay(run).agents)

    def _most_jobs(self, runs: Collection[Run]) -> int:
        """Large agents leave some workers idle, rather than run out of memory."""
        learner, tasks_of = self._experiment.active_learner, self._experiment.tasks_of
        if not (self.workers.shares_memory and isinstance(learner, PlannedLearner)):
            return sys.maxsize
        # For each stage, the run with the longest past stands for the others.
        deepest = {run.stage: run.names for run in sorted(runs, key=lambda run: len(run.names))}
        pasts = {
            s: [task for name in past for task in tasks_of(name)] for s, past in deepest.items()
        }
        sizes = {stage: learner.working_bytes(past) for stage, past in pasts.items()}
        stage = max(sizes, key=sizes.__getitem__)
        advice = "under [agent], make it smaller: for Sarsa(λ), lower tilings or max_tiles"
        return memory.how_many_fit(sizes[stage], f"task {stage!r}: one agent", advice)
