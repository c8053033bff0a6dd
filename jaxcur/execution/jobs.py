"""What a worker does: trains a few subtrees of runs, in batches by stage."""

import collections
import contextlib
import dataclasses
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from jaxcur.curricula.run import Run
from jaxcur.errors import TrainingError
from jaxcur.execution.runs import Finished, TrainedAgents, parent_of, seed_name, train_runs
from jaxcur.experiments.experiment import Experiment
from jaxcur.learners.plan import PhasedPlan, Plan
from jaxcur.learners.protocol import PlannedLearner
from jaxcur.results.curves import pack_curve, split_curve
from jaxcur.results.metrics import summarize
from jaxcur.results.result import OF_THE_STAGE
from jaxcur.results.store.blocks import Block
from jaxcur.xla.device import is_accelerator

_FINAL_AGENTS = 160  # They fill a call to Sarsa(λ)'s kernel.


class Job(NamedTuple):
    runs: Sequence[Run]
    parents: Mapping[Run, TrainedAgents]  # Those that are not in the job.
    send_back: frozenset[Run]  # The runs whose agents the driver wants.
    curves: bool
    expensive: float  # The seconds of training from which a run's agents are worth storing.
    brief: bool = False  # As in `Plan`.


class JobResult(NamedTuple):
    blocks: dict[Run, Block]
    leavers: dict[Run, TrainedAgents]
    expensive: dict[Run, tuple[bytes, float]]  # Pickled `TrainedAgents`, and their seconds.
    steps: int  # Of learning.
    error: TrainingError | None  # With it, the rest is what had finished.


class Capacity(NamedTuple):
    """In agents, for one worker."""

    job_size: int
    width: int  # What keeps it busy. On a CPU, agents run in turn.


def capacity_here(experiment: Experiment) -> Capacity:
    learner = experiment.active_learner
    if isinstance(learner, PlannedLearner):
        finals = experiment.finals
        size = min(learner.most_agents(experiment.by_name[f], experiment.plan(f)) for f in finals)
    else:
        size = learner.job_size
    return Capacity(size, min(size, 256) if is_accelerator() else 1)


def run_job(experiment: Experiment, job: Job) -> JobResult:
    leavers: dict[Run | None, TrainedAgents | None] = {None: None, **job.parents}  # type: ignore[dict-item]
    parent = {run: parent_of(experiment, run) for run in job.runs}
    heirs = collections.Counter([None, *parent.values(), *job.send_back])
    blocks, expensive, steps, error = dict[Run, Block](), {}, 0, None
    try:
        for runs in _batches(experiment, parent):
            started, stage = time.perf_counter(), runs[0].stage
            parents = [leavers[parent[run]] for run in runs]
            if isinstance(plan := experiment.plan(stage), Plan):
                plan = dataclasses.replace(plan, brief=job.brief)
            trained = train_runs(experiment, runs, parents, plan)
            seconds = (time.perf_counter() - started) / len(runs)
            if experiment.shorter(stage):
                steps -= sum(int(p.course.steps.sum()) for p in parents if p and p.course)
            for finished in trained:
                new = _blocks(experiment, finished, job.curves)
                blocks.update(zip(finished.runs, new, strict=True))
                steps += int(finished.curve.actions.sum(dtype=np.int64))
                if not experiment.is_final(stage):
                    leavers.update(zip(finished.runs, finished.leavers, strict=True))
            for run in runs:
                if seconds >= job.expensive and run in leavers:
                    with contextlib.suppress(Exception):  # An agent need not be picklable.
                        expensive[run] = cloudpickle.dumps(leavers[run]), seconds
                heirs[parent[run]] -= 1
                if not heirs[parent[run]]:
                    del leavers[parent[run]]
    except TrainingError as failure:
        error = failure
    wanted = {run: each for run in job.send_back if (each := leavers.get(run))}
    return JobResult(blocks, wanted, expensive, steps, error)


def _batches(experiment: Experiment, parent: Mapping[Run, Run | None]) -> Iterator[list[Run]]:
    """Groups the runs that can train together, with parents first.

    Final tasks have no children, so those of all depths share a batch. On a CPU it goes as soon
    as it is large enough, which frees its parents' agents.
    """

    def kind(run: Run) -> tuple[str, str, int, int]:
        seeds = seed_name(experiment, run.names) if experiment.space.repeats else ""
        return run.stage, seeds, run.trials.start, run.trials.stop

    sources, finals_after, ready = (collections.defaultdict[Any, list[Run]](list) for _ in range(3))
    on_cpu = not is_accelerator()
    for run, before in parent.items():
        if not experiment.is_final(run.stage):
            sources[depth_of(experiment, run), kind(run)].append(run)
        elif before in parent:
            finals_after[before].append(run)
        elif before is None and on_cpu:
            yield [run]  # Its loop then compiles while another worker compiles the sources'.
        else:
            ready[kind(run)].append(run)
    enough = _FINAL_AGENTS if on_cpu else math.inf
    for _, batch in sorted(sources.items()):
        yield batch
        for final in (final for run in batch for final in finals_after[run]):
            waiting = ready[key := kind(final)]
            waiting.append(final)
            if len(waiting) * len(final.trials) >= enough:
                yield ready.pop(key)
    yield from (batch for _, batch in sorted(ready.items()))


def depth_of(experiment: Experiment, run: Run) -> tuple[float, float]:
    """It is greater than the parent's."""
    shared = len(experiment.space.durations) > 1
    return len(run.names), experiment.curricula.stage(run.stage).share if shared else 1


def _blocks(experiment: Experiment, finished: Finished, with_curves: bool) -> list[Block]:
    (run, *_), (leaving, *_), curve = finished
    plan, goals = experiment.plan(run.stage), experiment.goals_of(run.stage)
    summary = summarize(curve, goals) if goals else curve.actions.sum(1, dtype=np.float64)[None]
    if goals and isinstance(plan, PhasedPlan) and plan.watch and leaving.course:
        curve = leaving.course.watched_curve(plan)._replace(diverged=curve.diverged)
        own, summary = summary, summarize(curve, goals)
        summary[OF_THE_STAGE] = own[OF_THE_STAGE]
    count = len(finished.runs)
    summaries = summary.reshape(len(summary), count, -1).swapaxes(0, 1).copy()
    with_curves |= isinstance(plan, PhasedPlan)  # Those are short, and dear to train again.
    curves = map(pack_curve, split_curve(curve, count)) if with_curves else [None] * count
    label = goals.label if goals else ""
    return [Block(run.trials, *each, label) for each in zip(summaries, curves, strict=True)]
