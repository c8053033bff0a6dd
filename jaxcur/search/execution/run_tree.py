"""Cuts a tree of runs into jobs, depth first, so that few agents are in memory at once."""

import collections
import functools
from collections.abc import Callable, Collection, Iterator
from concurrent import futures
from typing import TypeVar

from jaxcur.experiments.experiment import Experiment
from jaxcur.parallel.workers import Workers
from jaxcur.search.execution.jobs import Job, JobResult, run_job
from jaxcur.search.execution.runs import TrainedAgents
from jaxcur.search.planning import Planner
from jaxcur.search.stage import Run

_JOBS_PER_WORKER = 4  # Enough to even out the load.
_Answer = TypeVar("_Answer")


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
        runs, parents, awaited = list[Run](), dict[Run, TrainedAgents](), list[Run]()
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
                awaited, outcome = running.pop(future), workers.outcome(future)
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
