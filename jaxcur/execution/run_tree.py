"""Cuts a tree of runs into jobs, depth first, so that few agents are in memory at once."""

import collections
import functools
from collections.abc import Callable, Collection, Iterator
from concurrent import futures

from jaxcur.curricula.run import Run
from jaxcur.execution.jobs import Job, JobResult, depth_of
from jaxcur.execution.runs import TrainedAgents, parent_of
from jaxcur.execution.workers import Workers
from jaxcur.experiments.experiment import Experiment

_JOBS_PER_WORKER = 4  # Enough to even out the load.


class RunTree:
    """The wanted runs, and their ancestors up to one whose agents are at hand."""

    def __init__(
        self,
        experiment: Experiment,
        wanted: Collection[Run],
        at_hand: Callable[[Run], TrainedAgents | None],
    ) -> None:
        self.children: dict[Run, list[Run]] = collections.defaultdict(list)
        self.sizes: collections.Counter[Run] = collections.Counter()
        self.ready: list[tuple[Run, TrainedAgents | None]] = []
        self._parents = {run: parent_of(experiment, run) for run in wanted}
        found = functools.cache(at_hand)
        for parent in list(self._parents.values()):
            while parent and parent not in self._parents and not found(parent):
                self._parents[parent] = parent_of(experiment, parent)
                parent = self._parents[parent]

        def deepest_first(run: Run) -> tuple[object, ...]:
            return *(-x for x in depth_of(experiment, run)), run.trials.start, run.names

        for run in sorted(self._parents, key=deepest_first):
            self.sizes[run] += 1
            if (parent := self._parents[run]) and parent in self._parents:
                self.children[parent].append(run)
                self.sizes[parent] += self.sizes[run]
            else:
                self.ready.append((run, found(parent) if parent else None))
        # The empty curriculum goes first, so that the final task's loop compiles early.
        self.ready.sort(key=lambda pair: not pair[1] and experiment.is_final(pair[0].stage))

    def subtree(self, run: Run) -> Iterator[Run]:
        yield run
        for child in self.children.get(run, ()):
            yield from self.subtree(child)

    def take(self, most: int) -> tuple[list[Run], dict[Run, TrainedAgents], list[Run]]:
        """Returns a job's runs, their parents' agents, and the runs whose children must wait."""
        runs, parents, stems = list[Run](), dict[Run, TrainedAgents](), list[Run]()
        while self.ready and len(runs) < most:
            if stems and self.sizes[self.ready[-1][0]] <= most:
                break  # Stems hold up other jobs, so nothing else should delay them.
            run, agents = self.ready.pop()
            if agents and (parent := self._parents[run]):
                parents[parent] = agents
            if self.sizes[run] <= most:
                runs += self.subtree(run)
            else:
                runs.append(run)
                stems.append(run)
        return runs, parents, stems


def train_tree(
    tree: RunTree,
    workers: Workers,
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
                runs, parents, stems = tree.take(min(most_runs, share))
                wanted = frozenset([*stems, *filter(send_back, runs)])
                job = template._replace(runs=runs, parents=parents, send_back=wanted)
                running[workers.submit(job)] = stems
            for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                stems, outcome = running.pop(future), workers.outcome(future)
                failure = failure or outcome.error
                for stem in () if failure else stems:
                    tree.ready += [(child, outcome.leavers[stem]) for child in tree.children[stem]]
                yield outcome
    finally:
        if running:
            workers.abandon(running)
    if failure:
        raise failure
