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
from jaxcur.execution.runs import Leavers, parent_of, seed_name, train_runs
from jaxcur.experiments.experiment import Experiment
from jaxcur.learners.plan import PhasedPlan
from jaxcur.results.curves import Curve, pack_curve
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


def run_job(experiment: Experiment, job: Job) -> Outcome:
    leavers: dict[Run | None, Leavers | None] = {None: None, **job.parents}  # type: ignore[dict-item]
    blocks, expensive, steps, error = {}, {}, 0, None
    try:
        for runs in _batches(experiment, job.runs):
            started, stage = time.perf_counter(), runs[0].stage
            parents = [leavers[parent_of(experiment, run)] for run in runs]
            trained = train_runs(experiment, runs, parents, experiment.plan(stage))
            seconds = (time.perf_counter() - started) / len(runs)
            if experiment.shorter(stage):
                steps -= sum(int(p.course.steps.sum()) for p in parents if p and p.course)
            for run, (leaving, curve) in zip(runs, trained, strict=True):
                blocks[run] = _block(experiment, run, leaving, curve, job.curves)
                steps += blocks[run].steps
                if experiment.is_final(stage):
                    continue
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


def _block(
    experiment: Experiment, run: Run, leaving: Leavers, curve: Curve, with_curve: bool
) -> Block:
    plan, goals = experiment.plan(run.stage), experiment.goals_of(run.stage)
    with_curve |= isinstance(plan, PhasedPlan)  # It is short, and dear to train again.
    if not goals:
        steps = curve.actions.sum(axis=1, dtype=np.float64)[None]
        return Block(run.trials, steps, pack_curve(curve) if with_curve else None)
    summary = summarize(curve, goals)
    if isinstance(plan, PhasedPlan) and plan.watch and leaving.course:
        curve = leaving.course.watched_curve(plan)._replace(diverged=curve.diverged)
        own, summary = summary, summarize(curve, goals)
        summary[OF_THE_STAGE] = own[OF_THE_STAGE]
    return Block(run.trials, summary, pack_curve(curve) if with_curve else None, goals.label)
