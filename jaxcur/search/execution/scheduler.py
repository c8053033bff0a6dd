"""Trains the runs that a store lacks, within the memory that there is.

The runs form a tree, which is cut into jobs depth first, so that few agents are in memory at once.
"""

import collections
import dataclasses
import functools
import itertools
import math
import os
import sys
from collections.abc import Callable, Collection, Iterator
from concurrent import futures
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from jaxcur import limits
from jaxcur.envs.capabilities import Levelled
from jaxcur.errors import InputError
from jaxcur.experiments.device_rule import choose_device
from jaxcur.experiments.experiment import Experiment
from jaxcur.parallel import jax_settings
from jaxcur.parallel.workers import Workers, start_workers
from jaxcur.progress_bars import say
from jaxcur.search.execution.caches import ResultCache
from jaxcur.search.execution.jobs import (
    Capacity,
    Job,
    JobResult,
    TrainedAgents,
    capacity_here,
    evaluate_everywhere,
    run_job,
    train_runs,
)
from jaxcur.search.planning import Planner
from jaxcur.search.space import Run, Stages
from jaxcur.xla.device import DeviceChoice

if TYPE_CHECKING:
    from distributed import Client

_JOBS_PER_WORKER = 4  # Enough to even out the load.
_Answer = TypeVar("_Answer")

_FEW_STEPS = 200_000_000  # If all episodes ran to their limit. Fewer do not repay compiling.
EXPENSIVE_SECONDS = 0.25  # A run that takes this long has its agents stored.


class RunTree:
    """The wanted runs, and their ancestors up to one whose agents are cached."""

    def __init__(
        self, wanted: Collection[Run], cached: Callable[[Run], TrainedAgents | None]
    ) -> None:
        self.children: dict[Run, list[Run]] = collections.defaultdict(list)
        self.sizes: collections.Counter[Run] = collections.Counter()
        self.ready: list[tuple[Run, TrainedAgents | None]] = []
        self._parents = {run: run.parent for run in wanted}
        found = functools.cache(cached)
        for parent in list(self._parents.values()):
            while parent and parent not in self._parents and not found(parent):
                self._parents[parent] = parent.parent
                parent = self._parents[parent]

        def deepest_first(run: Run) -> tuple[object, ...]:
            return -len(run.stages), run.trials.start, run.stages

        for run in sorted(self._parents, key=deepest_first):
            self.sizes[run] += 1
            if (parent := self._parents[run]) and parent in self._parents:
                self.children[parent].append(run)
                self.sizes[parent] += self.sizes[run]
            else:
                self.ready.append((run, found(parent) if parent else None))
        # The empty curriculum goes first, so that the final task's loop compiles early.
        self.ready.sort(key=lambda pair: not pair[1] and pair[0].stage.is_final)

    def subtree(self, run: Run) -> Iterator[Run]:
        yield run
        for child in self.children.get(run, ()):
            yield from self.subtree(child)

    def take(self, most: int) -> tuple[list[Run], dict[Run, TrainedAgents], list[Run]]:
        """Returns a job's runs, their parents' agents, and the runs whose children must wait."""
        runs = list[Run]()
        parents = dict[Run, TrainedAgents]()
        awaited = list[Run]()
        while self.ready and len(runs) < most:
            if awaited and self.sizes[self.ready[-1][0]] <= most:
                break  # Other jobs wait for these runs, so nothing else should delay them.
            run, agents = self.ready.pop()
            if agents and (parent := self._parents[run]):
                parents[parent] = agents
            if self.sizes[run] <= most:
                runs += self.subtree(run)
            else:
                runs.append(run)
                awaited.append(run)
        return runs, parents, awaited


def call_with_planner(
    workers: Workers, planner: Planner, work: Callable[[Planner], _Answer]
) -> futures.Future[_Answer]:
    """Has a worker run `work`. Another process plans from its own copy of the experiment."""
    if workers.shares_process:
        return workers.call(lambda _: work(planner))
    return workers.call(functools.partial(_with_new_planner, work))


def _with_new_planner(work: Callable[[Planner], _Answer], experiment: Experiment) -> _Answer:
    return work(Planner(experiment))


def train_tree(
    tree: RunTree,
    workers: Workers,
    planner: Planner,
    *,
    most_runs: int,
    most_jobs: int,
    template: Job,
    send_back: Callable[[Run], bool],
) -> Iterator[JobResult]:
    """Yields each job's outcome. After a failure, the jobs under way finish and then it raises."""
    count = workers.count()
    share = -(-len(tree.sizes) // (_JOBS_PER_WORKER * count)) if count > 1 else most_runs
    running: dict[futures.Future[JobResult], list[Run]] = {}
    failure = None
    try:
        while running or (tree.ready and not failure):
            room = min(most_jobs, workers.count() + workers.queued)
            while tree.ready and not failure and len(running) < room:
                runs, parents, awaited = tree.take(min(most_runs, share))
                wanted = frozenset([*awaited, *filter(send_back, runs)])
                job = template._replace(runs=runs, parents=parents, send_back=wanted)
                work = functools.partial(run_job, job=job)
                running[call_with_planner(workers, planner, work)] = awaited
            for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                awaited = running.pop(future)
                outcome = workers.outcome(future)
                failure = failure or outcome.error
                for parent in () if failure else awaited:
                    tree.ready += [
                        (child, outcome.agents[parent]) for child in tree.children[parent]
                    ]
                yield outcome
    finally:
        if running:
            workers.abandon(running)
    if failure and not workers.shares_process:
        failure.args = (
            f"{failure}. This was in a worker process: if it works with workers=1, the worker "
            "lacks something that this process has set up",
        )
    if failure:
        raise failure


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
        self._planner = planner
        self.workers = workers
        self.results = results
        self.closed = False
        self._agents_asked = 0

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
    settings = jax_settings.current()
    agent_bytes = resources.agent_megabytes * 10**6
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
