"""What a worker does: trains a few subtrees of runs, in batches by stage."""

import collections
import contextlib
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cloudpickle
import numpy as np

from jaxcur.curricula.run import Run
from jaxcur.errors import TrainingError
from jaxcur.execution.runs import Finished, Leavers, parent_of, seed_name, train_runs
from jaxcur.experiments.experiment import Experiment
from jaxcur.learners.device import is_accelerator
from jaxcur.learners.plan import PhasedPlan
from jaxcur.learners.protocol import PlannedLearner
from jaxcur.results.curves import pack_curve, split_curve
from jaxcur.results.metrics import summarize
from jaxcur.results.result import OF_THE_STAGE
from jaxcur.results.store.blocks import Block


class Job(NamedTuple):
    runs: Sequence[Run]
    parents: Mapping[Run, Leavers]  # Those that are not in the job.
    send_back: frozenset[Run]  # The runs whose agents the driver wants.
    curves: bool
    expensive: float  # The seconds of training from which a run's agents are worth storing.


class Outcome(NamedTuple):
    blocks: dict[Run, Block]
    leavers: dict[Run, Leavers]
    expensive: dict[Run, tuple[bytes, float]]  # Pickled `Leavers`, and their seconds.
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


def run_job(experiment: Experiment, job: Job) -> Outcome:
    leavers: dict[Run | None, Leavers | None] = {None: None, **job.parents}  # type: ignore[dict-item]
    blocks, expensive, steps, error = dict[Run, Block](), {}, 0, None
    try:
        for runs in _batches(experiment, job.runs):
            started, stage = time.perf_counter(), runs[0].stage
            parents = [leavers[parent_of(experiment, run)] for run in runs]
            trained = train_runs(experiment, runs, parents, experiment.plan(stage))
            seconds = (time.perf_counter() - started) / len(runs)
            if experiment.shorter(stage):
                steps -= sum(int(p.course.steps.sum()) for p in parents if p and p.course)
            for finished in trained:
                new = _blocks(experiment, finished, job.curves)
                blocks.update(zip(finished.runs, new, strict=True))
                steps += int(finished.curve.actions.sum(dtype=np.int64))
            if experiment.is_final(stage):
                continue
            for run, leaving in (p for f in trained for p in zip(f.runs, f.leavers, strict=True)):
                leavers[run] = leaving
                if seconds >= job.expensive:
                    with contextlib.suppress(Exception):  # An agent need not be picklable.
                        expensive[run] = cloudpickle.dumps(leaving), seconds
    except TrainingError as failure:
        error = failure
    wanted = {run: each for run in job.send_back if (each := leavers.get(run))}
    return Outcome(blocks, wanted, expensive, steps, error)


def _batches(experiment: Experiment, runs: Sequence[Run]) -> list[list[Run]]:
    """Groups the runs that can train together, with parents first."""
    batches = collections.defaultdict(list)
    for run in runs:
        # Final tasks have no children, so all depths can wait for one large batch.
        depth = (np.inf, 0) if experiment.is_final(run.stage) else depth_of(experiment, run)
        seeds = seed_name(experiment, run.names) if experiment.space.repeats else ""
        batches[depth, run.stage, seeds, run.trials.start, run.trials.stop].append(run)
    return [batch for _, batch in sorted(batches.items())]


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
