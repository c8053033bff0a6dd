"""What a worker does: trains a few subtrees of runs, in batches by stage."""

import collections
import contextlib
import functools
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxcur.errors import TrainingError
from jaxcur.learners.curves import split_curve
from jaxcur.parallel import jax_settings
from jaxcur.search.execution.runs import FinishedRuns, Parents, TrainedAgents, train_runs
from jaxcur.search.execution.stage_history import StageHistory
from jaxcur.search.metrics import OF_THE_STAGE, summarize
from jaxcur.search.planning import Planner
from jaxcur.search.stage import Run, Stage
from jaxcur.search.store.blocks import Block, pack_curve
from jaxcur.storage.pickles import pickled
from jaxcur.xla.device import current_device, is_accelerator

_FINAL_AGENTS = 160  # They fill a call to Sarsa(λ)'s kernel.

_Kind = tuple[Stage, str, int, int]  # A run's stage, the name of its seeds and its trials.
_Batch = list[Run]  # Of one kind, as a learner's session takes them.
_Parentage = Mapping[Run, Run | None]  # The parent of each of a job's runs.


class Job(NamedTuple):
    """Some runs for one worker. A run's parent is among the runs or in `parents`."""

    runs: Sequence[Run]
    parents: Mapping[Run, TrainedAgents]  # The agents of the parents that are not in the job.
    send_back: frozenset[Run]  # The runs whose agents the driver wants.
    curves: bool  # Whether the driver wants the learning curves.
    expensive: float  # The seconds of training from which a run's agents are worth storing.
    compile_quickly: bool = False  # As in `WholeStage`.


class JobResult(NamedTuple):
    """What a worker sends back."""

    blocks: dict[Run, Block]
    agents: dict[Run, TrainedAgents]
    expensive: dict[Run, tuple[bytes, float]]  # Pickled `TrainedAgents`, and their seconds.
    steps: int  # Of learning.
    error: TrainingError | None  # After an error, the other fields hold what had finished.


class Capacity(NamedTuple):
    """What one worker can take."""

    job_size: int  # In agents.
    backend: str


def capacity_here(planner: Planner) -> Capacity:
    plans = (planner.plan(name).for_learner for name in planner.experiment.finals)
    size = min(map(planner.learner.resources.job_size, plans))
    return Capacity(size, current_device().platform)


def run_job(planner: Planner, job: Job) -> JobResult:
    """Trains a job's runs, parents first, and drops each run's agents once nothing needs them."""
    agents: dict[Run | None, TrainedAgents | None] = {None: None, **job.parents}  # type: ignore[dict-item]
    parent = {run: run.parent for run in job.runs}
    children = collections.Counter([None, *parent.values(), *job.send_back])
    blocks: dict[Run, Block] = {}
    expensive: dict[Run, tuple[bytes, float]] = {}
    steps, error = 0, None
    try:
        for batches in _rounds(planner, parent):
            started, runs = time.perf_counter(), [run for batch in batches for run in batch]
            parents = [[agents[parent[run]] for run in batch] for batch in batches]
            trained = _train_together(planner, batches, parents, job.compile_quickly)
            seconds = (time.perf_counter() - started) / len(runs)
            for finished in trained:
                new = _blocks(planner, finished, job.curves)
                blocks.update(zip(finished.runs, new, strict=True))
                steps += int(finished.curve.actions.sum(dtype=np.int64))
                if not finished.runs[0].stage.is_final:
                    agents.update(zip(finished.runs, finished.trained, strict=True))
            for run in runs:
                if seconds >= job.expensive and run in agents:
                    with contextlib.suppress(Exception):  # An agent need not be picklable.
                        expensive[run] = pickled(agents[run]), seconds
                children[parent[run]] -= 1
                if not children[parent[run]]:
                    del agents[parent[run]]
    except TrainingError as failure:
        error = failure
    wanted = {run: each for run in job.send_back if (each := agents.get(run))}
    return JobResult(blocks, wanted, expensive, steps, error)


def _train_together(
    planner: Planner,
    batches: Sequence[_Batch],
    parents: Sequence[Parents],
    compile_quickly: bool,
) -> list[FinishedRuns]:
    """Trains each batch in a thread of its own, so that their calls to the device are joined."""
    finished = [list[FinishedRuns]() for _ in batches]

    def train(index: int) -> None:
        plan = planner.plan(batches[index][0].stage)
        finished[index] = train_runs(
            planner, batches[index], parents[index], plan, compile_quickly=compile_quickly
        )

    if len(batches) == 1:
        train(0)
    else:
        jax_settings.run_together([functools.partial(train, i) for i in range(len(batches))])
    return [runs for of_batch in finished for runs in of_batch]


def _rounds(planner: Planner, parent: _Parentage) -> Iterator[Sequence[_Batch]]:
    """Yields the batches that are to train together, with parents first."""
    if planner.learner.resources.runs_side_by_side() > 1:
        return _by_level(planner, parent)
    if is_accelerator():
        return ([batch] for batches in _by_level(planner, parent) for batch in batches)
    return ([batch] for batch in _freeing_agents_early(planner, parent))


def _by_level(planner: Planner, parent: _Parentage) -> Iterator[list[_Batch]]:
    """Yields all source tasks at each level of the job's tree, and last all of its final tasks."""

    def level(run: Run | None) -> int:
        return 1 + level(parent[run]) if run and run in parent else 0

    levels: dict[float, dict[_Kind, _Batch]] = collections.defaultdict(dict)
    for run in parent:
        by_kind = levels[math.inf if run.stage.is_final else level(run)]
        by_kind.setdefault(_kind(planner, run), []).append(run)
    for _, batches in sorted(levels.items()):
        yield [batch for _, batch in sorted(batches.items())]


def _freeing_agents_early(planner: Planner, parent: _Parentage) -> Iterator[_Batch]:
    """The order for a CPU, whose caches favour few agents at a time.

    Final tasks have no children, so those of all depths share a batch. That batch goes as soon as
    it is large enough, which frees its parents' agents.
    """
    sources: dict[tuple[int, _Kind], _Batch] = collections.defaultdict(list)  # By depth and kind.
    finals_after: dict[Run | None, _Batch] = collections.defaultdict(list)
    ready: dict[_Kind, _Batch] = collections.defaultdict(list)  # Final tasks with trained parents.
    for run, before in parent.items():
        if not run.stage.is_final:
            sources[len(run.stages), _kind(planner, run)].append(run)
        elif before in parent:
            finals_after[before].append(run)
        elif before is None:
            yield [run]  # Its loop then compiles while another worker compiles the sources'.
        else:
            ready[_kind(planner, run)].append(run)
    for _, batch in sorted(sources.items()):
        yield batch
        for final in (final for run in batch for final in finals_after[run]):
            waiting = ready[key := _kind(planner, final)]
            waiting.append(final)
            if len(waiting) * len(final.trials) >= _FINAL_AGENTS:
                yield ready.pop(key)
    yield from (batch for _, batch in sorted(ready.items()))


def _kind(planner: Planner, run: Run) -> _Kind:
    seeds = planner.seed_name(run.stages) if planner.space.repeats else ""
    return run.stage, seeds, run.trials.start, run.trials.stop


def _blocks(planner: Planner, finished: FinishedRuns, with_curves: bool) -> list[Block]:
    """Returns the results of each run: its metrics in a final task, and otherwise its steps."""
    (run, *_), trained, curve = finished
    plan, goals = planner.plan(run.stage), planner.experiment.goals_by_final.get(run.stage.name)
    summary = summarize(curve, goals) if goals else curve.actions.sum(1, dtype=np.float64)[None]
    if goals and plan.final_evaluation:
        history = StageHistory.joined([each.history for each in trained if each.history])
        curve = history.final_curve(plan.final_evaluation)._replace(diverged=curve.diverged)
        of_stage, summary = summary, summarize(curve, goals)
        summary[OF_THE_STAGE] = of_stage[OF_THE_STAGE]
    count = len(finished.runs)
    summaries = summary.reshape(len(summary), count, -1).swapaxes(0, 1).copy()
    with_curves |= plan.in_phases  # Those curves are short, and expensive to train again.
    curves = map(pack_curve, split_curve(curve, count)) if with_curves else [None] * count
    label = goals.label if goals else ""
    return [Block(run.trials, *each, label) for each in zip(summaries, curves, strict=True)]
