"""What a worker does: trains a few subtrees of runs, in batches by stage."""

import collections
import contextlib
import time
import traceback
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cloudpickle
import numpy as np

from jaxcur.curricula.run import Run
from jaxcur.curricula.stage import describe
from jaxcur.errors import TrainingError
from jaxcur.experiments.experiment import Experiment
from jaxcur.learners.curve_checks import CurveFault, checked_curve
from jaxcur.learners.protocol import Agents, TrialError, follow_plan
from jaxcur.learners.seeds import trial_seeds
from jaxcur.results.curves import Curve, pack_curve
from jaxcur.results.metrics import summarize
from jaxcur.results.store.blocks import Block


class Leavers(NamedTuple):
    """The agents that leave a run."""

    agents: Agents
    diverged: np.ndarray  # [trials] in that run or in one before it


class Job(NamedTuple):
    runs: Sequence[Run]
    parents: Mapping[Run, Leavers | None]  # For each run whose parent is not in the job.
    send_back: frozenset[Run]  # The runs whose agents the driver wants.
    curves: bool
    expensive: float  # The seconds of training from which a run's agents are worth storing.


class Outcome(NamedTuple):
    blocks: dict[Run, Block]
    leavers: dict[Run, Leavers]
    expensive: dict[Run, tuple[bytes, float]]  # Pickled `Leavers`, and their seconds.
    error: TrainingError | None  # With it, the rest is what had finished.


def run_job(experiment: Experiment, job: Job) -> Outcome:
    leavers = {run: each for run, each in job.parents.items() if each}
    blocks, expensive, error = {}, {}, None
    try:
        for runs in _batches(job.runs, experiment.final):
            started = time.perf_counter()
            trained = _train(experiment, runs, leavers)
            seconds = (time.perf_counter() - started) / len(runs)
            for run, (agents, curve) in zip(runs, trained, strict=True):
                blocks[run] = _block(experiment, run, curve, job.curves)
                if run.stage == experiment.final:
                    continue
                leavers[run] = Leavers(agents, curve.diverged)
                if seconds >= job.expensive:
                    with contextlib.suppress(Exception):  # An agent need not be picklable.
                        expensive[run] = cloudpickle.dumps(leavers[run]), seconds
    except TrainingError as failure:
        error = failure
    wanted = {run: leavers[run] for run in job.send_back if run in blocks}
    return Outcome(blocks, wanted, expensive, error)


def _batches(runs: Sequence[Run], final: str) -> list[list[Run]]:
    """Groups the runs that can train together, with parents first."""
    batches = collections.defaultdict(list)
    for run in runs:
        # Final tasks have no children, so all depths can wait for one large batch.
        depth = np.inf if run.stage == final else len(run.names)
        batches[depth, run.stage, run.trials.start, run.trials.stop].append(run)
    return [batch for _, batch in sorted(batches.items())]


def _block(experiment: Experiment, run: Run, curve: Curve, with_curve: bool) -> Block:
    if run.stage != experiment.final:
        return Block(run.trials, curve.actions.sum(axis=1, dtype=np.float64)[None], None)
    packed, goals = pack_curve(curve) if with_curve else None, experiment.goals
    return Block(run.trials, summarize(curve, goals), packed, goals.label)


def _train(
    experiment: Experiment, runs: Sequence[Run], leavers: Mapping[Run, Leavers]
) -> list[tuple[Agents, Curve]]:
    learner, (trials, (*_, stage)) = experiment.active_learner, runs[0]
    task, plan = experiment.task_of(stage), experiment.plan(stage)
    seeds = trial_seeds(experiment.seed, task.name, trials)
    parents = [leavers[run.parent] if run.names[1:] else None for run in runs]
    results: list[tuple[Agents, Curve]] = []
    try:
        batch = [
            learner.carry(p.agents, task) if p else learner.start(task, seeds) for p in parents
        ]
        trained = follow_plan(learner, batch, task, seeds, plan)
        for parent, (agents, curve) in zip(parents, trained, strict=True):
            before = parent.diverged if parent else np.zeros(len(trials), bool)
            results.append((agents, checked_curve(curve, plan, before)))
    except TrialError as error:
        cause = error.__cause__
        raise _failure(runs[error.item], error.trial, experiment, cause) from cause
    except CurveFault as fault:
        raise _failure(runs[len(results)], fault.trial, experiment, fault) from None
    except Exception as error:  # The learner is the user's code.
        raise _failure(runs[0], 0, experiment, error) from error
    return results


def _failure(
    run: Run, trial: int, experiment: Experiment, cause: BaseException | None
) -> TrainingError:
    curriculum = tuple(name for name in run.names if name != experiment.final)
    place = f"curriculum {describe(curriculum)}; task {run.stage!r}; trial {run.trials[trial]}"
    if isinstance(cause, CurveFault):
        return TrainingError(f"{place}: the learner {cause}")
    error = TrainingError(f"{place}: the learner raised {cause!r}")
    # A note survives the trip from another process, which a cause does not.
    error.add_note("".join(traceback.format_exception(cause)))
    return error
