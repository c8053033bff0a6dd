"""What a worker does: trains a few subtrees of runs, in batches by task."""

import collections
import traceback
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxcur.curricula.run import Run
from jaxcur.curricula.stage import describe
from jaxcur.errors import TrainingError
from jaxcur.experiments.experiment import Experiment
from jaxcur.learners.protocol import Agents, Trained, TrialError, follow_plan
from jaxcur.learners.seeds import trial_seeds
from jaxcur.results.curves import Curve, pack_curve
from jaxcur.results.metrics import summarize
from jaxcur.results.store import Row


class Job(NamedTuple):
    runs: Sequence[Run]
    parents: Mapping[Run, Agents]  # For each run whose parent is not in the job.
    send_back: frozenset[Run]  # The runs whose agents the driver wants.
    curves: bool


class Outcome(NamedTuple):
    rows: dict[Run, Row]
    agents: dict[Run, Agents]
    error: TrainingError | None  # With it, the rest is what had finished.


def run_job(experiment: Experiment, job: Job) -> Outcome:
    batches = collections.defaultdict(list)
    for run in job.runs:
        # Final tasks have no children, so all depths can wait for one large batch.
        depth = np.inf if run.stage == experiment.final else len(run.names)
        batches[depth, run.stage, run.trials.start].append(run)
    agents, rows, error = dict(job.parents), {}, None
    try:
        for _, runs in sorted(batches.items()):
            for run, (trained, curve) in zip(runs, _train(experiment, runs, agents), strict=True):
                curve = _checked(curve, run, experiment)
                if run.stage == experiment.final:
                    packed = pack_curve(curve) if job.curves else None
                    rows[run] = Row(summarize(curve, experiment.goals), packed)
                else:
                    agents[run] = trained
                    rows[run] = Row(curve.actions.sum(axis=1, dtype=np.float64)[None], None)
    except TrainingError as failure:
        error = failure
    return Outcome(rows, {run: agents[run] for run in job.send_back if run in rows}, error)


def _train(experiment: Experiment, runs: Sequence[Run], agents: Mapping[Run, Agents]) -> Trained:
    learner, task = experiment.active_learner, experiment.task_of(runs[0].stage)
    seeds = trial_seeds(experiment.seed, task.name, runs[0].trials)
    try:
        batch = [
            learner.carry(agents[run.parent], task) if run.names[1:] else learner.start(task, seeds)
            for run in runs
        ]
        return follow_plan(learner, batch, task, seeds, experiment.plan(runs[0].stage))
    except TrialError as error:
        raise _raised(
            runs[error.item], error.trial, experiment, error.__cause__
        ) from error.__cause__
    except Exception as error:  # The learner is the user's code.
        raise _raised(runs[0], 0, experiment, error) from error


def _raised(run: Run, trial: int, experiment: Experiment, cause: BaseException | None) -> Exception:
    error = _failure(run, trial, experiment, f"raised {cause!r}")
    # A note survives the trip from another process, which a cause does not.
    error.add_note("".join(traceback.format_exception(cause)))
    return error


def _failure(run: Run, trial: int, experiment: Experiment, what: str) -> TrainingError:
    curriculum = tuple(name for name in run.names if name != experiment.final)
    place = f"curriculum {describe(curriculum)}; task {run.stage!r}; trial {run.trials[trial]}"
    return TrainingError(f"{place}: the learner {what}")


def _checked(curve: Curve, run: Run, experiment: Experiment) -> Curve:
    plan, trials = experiment.plan(run.stage), len(run.trials)
    diverged = np.broadcast_to(curve.diverged, trials)
    lengths = {"returns": plan.episodes, "actions": plan.episodes}
    if plan.evaluation and curve.evaluations is not None:
        lengths["evaluations"] = plan.phases
    arrays = {name: np.asarray(getattr(curve, name)) for name in lengths}
    for name, array in arrays.items():
        if array.shape != (trials, lengths[name]):
            what = f"gave {name} of shape {array.shape[1:]} and not ({lengths[name]},)"
            raise _failure(run, 0, experiment, what)
        for trial in np.flatnonzero(~np.isfinite(array).all(axis=1) & ~diverged):
            raise _failure(run, int(trial), experiment, f"gave NaN or infinite {name}")
    return Curve(arrays["returns"], arrays["actions"], arrays.get("evaluations"), diverged)
