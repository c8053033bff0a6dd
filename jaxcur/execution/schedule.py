"""Cuts a tree of runs into jobs, depth first, so that few agents are in memory at once."""

import collections
import functools
from collections.abc import Callable, Collection, Iterator
from concurrent import futures

from jaxcur.curricula.run import Run
from jaxcur.execution.jobs import Job, Leavers, Outcome
from jaxcur.execution.workers import Workers

_JOBS_PER_WORKER = 4  # Enough to even out the load.


class RunTree:
    """The wanted runs, and their ancestors up to one whose agents are at hand."""

    def __init__(self, wanted: Collection[Run], at_hand: Callable[[Run], Leavers | None]) -> None:
        self.children: dict[Run, list[Run]] = collections.defaultdict(list)
        self.sizes: collections.Counter[Run] = collections.Counter()
        self.ready: list[tuple[Run, Leavers | None]] = []
        members, found = set(wanted), functools.cache(at_hand)
        for run in wanted:
            while run.names[1:] and run.parent not in members and not found(run.parent):
                run = run.parent
                members.add(run)
        for run in sorted(members, key=lambda run: (-len(run.names), run.trials.start, run.names)):
            self.sizes[run] += 1
            if run.parent in members:
                self.children[run.parent].append(run)
                self.sizes[run.parent] += self.sizes[run]
            else:
                self.ready.append((run, found(run.parent) if run.names[1:] else None))

    def subtree(self, run: Run) -> Iterator[Run]:
        yield run
        for child in self.children.get(run, ()):
            yield from self.subtree(child)

    def take(self, most: int) -> tuple[list[Run], dict[Run, Leavers | None], list[Run]]:
        """Returns a job's runs, their parents' agents, and the runs whose children must wait."""
        runs: list[Run] = []
        parents, stems = {}, []
        while self.ready and len(runs) < most:
            run, agents = self.ready.pop()
            parents[run.parent] = agents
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
) -> Iterator[Outcome]:
    """Yields each job's outcome. After a failure, the jobs under way finish and then it raises."""
    count = workers.count()
    share = -(-len(tree.sizes) // (_JOBS_PER_WORKER * count)) if count > 1 else most_runs
    running: dict[futures.Future[Outcome], list[Run]] = {}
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
