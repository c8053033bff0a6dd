"""Trains the runs that a store lacks, within the memory that there is."""

import dataclasses
import functools
import itertools
import math
import os
import sys
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxcur import limits
from jaxcur.envs.capabilities import Levelled
from jaxcur.errors import InputError
from jaxcur.experiments.device_rule import choose_device
from jaxcur.parallel import jax_settings
from jaxcur.parallel.workers import Workers, start_workers
from jaxcur.progress_bars import say
from jaxcur.search.execution.jobs import Capacity, Job, JobResult, capacity_here
from jaxcur.search.execution.result_cache import ResultCache
from jaxcur.search.execution.run_tree import RunTree, call_with_planner, train_tree
from jaxcur.search.execution.runs import TrainedAgents, evaluate_everywhere, train_runs
from jaxcur.search.planning import Planner
from jaxcur.search.stage import Run, Stages
from jaxcur.xla.device import DeviceChoice

if TYPE_CHECKING:
    from distributed import Client

_FEW_STEPS = 200_000_000  # If all episodes ran to their limit. Fewer do not repay compiling.
EXPENSIVE_SECONDS = 0.25  # A run that takes this long has its agents stored.


class EvaluatorSettings(NamedTuple):
    """Where an evaluator trains and stores. The fields are `Evaluator`'s arguments."""

    store: str | os.PathLike[str] | None
    agent_megabytes: int
    workers: int | None
    client: "Client | None"
    device: str | DeviceChoice


class Scheduler:
    """Owns the workers and the store, which an evaluator shares with its views of other trials."""

    def __init__(self, planner: Planner, workers: Workers, results: ResultCache) -> None:
        self._planner, self.workers, self.results = planner, workers, results
        self.closed, self._agents_asked = False, 0

    def close(self) -> None:
        self.closed = True
        self.workers.close()
        self.results.close()

    @functools.cached_property
    def _capacity(self) -> Capacity:
        return capacity_of(self.workers, self._planner)

    @property
    def backend(self) -> str:
        """The platform on which the workers train, such as "cpu"."""
        return self._capacity.backend

    def split(self, run: Run) -> list[Run]:
        """Divides a run's trials into parts that each fit in a job."""
        size, trials = self._capacity.job_size, run.trials
        return [Run(trials[i : i + size], run.stages) for i in range(0, len(trials), size)]

    def train(
        self, runs: Collection[Run], *, curves: bool, worth_caching: Callable[[Run], bool]
    ) -> Iterator[tuple[JobResult, float]]:
        """Yields each job's results once they are stored, and its share of all the work."""
        most_jobs = self._most_jobs(runs)
        tree = RunTree(runs, self.results.agents.get)
        expensive = EXPENSIVE_SECONDS if self.results.agents.stores else math.inf
        self._agents_asked += sum(len(run.trials) for run in tree.sizes)
        quickly = self._agents_asked * max(self._planner.info.most_steps) < _FEW_STEPS
        outcomes = train_tree(
            tree,
            self.workers,
            self._planner,
            most_runs=max(1, self._capacity.job_size // max(len(run.trials) for run in runs)),
            most_jobs=most_jobs,
            template=Job((), {}, frozenset(), curves or self.results.lasts, expensive, quickly),
            send_back=worth_caching,
        )
        yield JobResult({}, {}, {}, 0, None), 0  # Progress shows before the first job ends.
        for outcome in outcomes:
            self.results.add(outcome)
            for run, agents in outcome.agents.items():
                if worth_caching(run):
                    self.results.agents.keep(run, agents)
            yield outcome, len(outcome.blocks) / len(tree.sizes)

    def replay(self, run: Run) -> TrainedAgents:
        """Trains a run in this thread, for its agents. A result never depends on where it ran."""
        if agents := self.results.agents.get(run):
            return agents
        plan = dataclasses.replace(self._planner.plan(run.stage), keep_agents=True)
        parents = [self.replay(run.parent) if run.parent else None]
        say(f"training {run.stage.name!r} again, for its agents")
        with self.workers.device.in_driver():
            (agents,) = train_runs(self._planner, [run], parents, plan)[0].trained
        self.results.agents.keep(run, agents)
        return agents

    def evaluate_everywhere(self, run: Run) -> np.ndarray:
        """Returns [tasks, trials]: how the agents that leave a run score on every task."""
        trained = self.replay(run)
        with self.workers.device.in_driver():
            return evaluate_everywhere(self._planner, run, trained)

    def _most_jobs(self, runs: Collection[Run]) -> int:
        """Returns how many jobs fit in memory at once, which may leave some workers idle."""
        if not self.workers.shares_memory:
            return sys.maxsize
        # For each stage, the run with the longest past stands for the others.
        deepest = {run.stage: run.stages for run in sorted(runs, key=lambda run: len(run.stages))}
        with self.workers.device.in_driver():
            return min(agents_that_fit(self._planner, stages) for stages in deepest.values())


def agents_that_fit(planner: Planner, stages: Stages) -> int:
    """Returns how many agents of a run fit in memory, and refuses the run if none does."""
    tasks = [task for stage in stages for task in planner.tasks_of(stage)]
    needs = planner.learner.resources.memory_needs(tasks, planner.plan(stages[-1]).length)
    return limits.how_many_fit(needs, f"task {stages[-1].name!r}: one agent")


def capacity_of(workers: Workers, planner: Planner) -> Capacity:
    """Returns what one worker can take. A cluster has to be asked, since its devices may differ."""
    if workers.shares_memory:
        with workers.device.in_driver():
            return capacity_here(planner)
    return workers.outcome(call_with_planner(workers, planner, capacity_here))


def start_scheduler(planner: Planner, resources: EvaluatorSettings, *, listed: bool) -> Scheduler:
    """Checks that an experiment can be searched, starts the workers and opens the store."""
    experiment = planner.experiment
    family = experiment.family.family
    if not family.target.is_one_task:
        raise InputError("a search needs one final task, and `vary` makes many; use `jaxcur train`")
    for name in itertools.compress(family.axes, family.is_range):
        raise InputError(
            f"a search needs lists of easier values, and {name} is a range; list some of its "
            "values, or use `jaxcur train`"
        )
    limits.enforce(family.size, limits.TASKS, "tasks in a family", "use fewer, or `jaxcur train`")
    for stage in (*planner.space.names, *experiment.finals):
        planner.plan(stage)  # The learner may refuse it.
    settings, agent_bytes = jax_settings.current(), resources.agent_megabytes * 10**6
    device = device_for(planner, resources.device)
    with device.in_driver():
        for name in () if resources.client else (*experiment.sources, *experiment.finals):
            agents_that_fit(planner, (planner.space.stage(name),))
    for task in experiment.tasks:
        if isinstance(task.domain, Levelled):
            task.domain.draw_levels()
    workers = start_workers(experiment, resources.workers, resources.client, device)
    with device.in_driver():  # A learner's key may depend on how the device batches it.
        results = ResultCache(
            planner,
            settings,
            resources.store,
            agent_bytes,
            listed=listed,
            backend=lambda: capacity_of(workers, planner).backend,
        )
    return Scheduler(planner, workers, results)


def device_for(
    planner: Planner, asked: str | DeviceChoice, curricula: int | None = None
) -> DeviceChoice:
    """Chooses the device for so many curricula at once. By default, for a greedy search's round."""
    stages = planner.space.names
    plans = (planner.plan(name).for_learner for name in (*stages, *planner.experiment.finals))
    agents = planner.experiment.trials * (curricula or max(1, len(stages)))
    return choose_device(asked, planner.learner, plans, agents)
