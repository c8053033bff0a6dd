"""What a worker does: trains a few subtrees of runs, in batches by task."""

import collections
import traceback
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxcur.agents.learner import Agents, Curve, TrialError
from jaxcur.agents.noise import trial_seeds
from jaxcur.errors import TrainingError
from jaxcur.evaluation.metrics import Goals, summarize
from jaxcur.evaluation.store import Row, pack_curve
from jaxcur.experiments.experiment import Experiment
from jaxcur.search.space import describe


class Run(NamedTuple):
    """Some trials in the last of `names`, by agents that went through the others and no more."""

    trials: range
    names: tuple[str, ...]

    @property
    def parent(self) -> "Run":
        return Run(self.trials, self.names[:-1])


class Job(NamedTuple):
    runs: Sequence[Run]
    parents: Mapping[Run, Agents]  # For each run whose parent is not in the job.
    keep: frozenset[Run]  # Whose agents to send back.
    goals: Goals
    curves: bool


class Outcome(NamedTuple):
    rows: dict[Run, Row]
    agents: dict[Run, Agents]
    error: TrainingError | None  # With it, the rest is what had finished.


def run_job(experiment: Experiment, job: Job) -> Outcome:
    batches = collections.defaultdict(list)
    for run in job.runs:
        # Final tasks have no children, so all depths can wait for one large batch.
        depth = np.inf if run.names[-1] == experiment.final else len(run.names)
        batches[depth, run.names[-1], run.trials.start].append(run)
    agents, rows, error = dict(job.parents), {}, None
    try:
        for _, runs in sorted(batches.items()):
            for run, (trained, curve) in zip(runs, _train(experiment, runs, agents), strict=True):
                curve = _checked(curve, run, experiment)
                if run.names[-1] == experiment.final:
                    packed = pack_curve(curve) if job.curves else None
                    rows[run] = Row(summarize(curve, job.goals), packed)
                else:
                    agents[run] = trained
                    rows[run] = Row(curve.actions.sum(axis=1, dtype=np.float64)[None], None)
    except TrainingError as failure:
        error = failure
    return Outcome(rows, {run: agents[run] for run in job.keep if run in rows}, error)


def _train(
    experiment: Experiment, runs: Sequence[Run], agents: Mapping[Run, Agents]
) -> list[tuple[Agents, Curve]]:
    learner, task = experiment.active_learner, experiment.by_name[runs[0].names[-1]]
    seeds = trial_seeds(experiment.seed, task.name, runs[0].trials)
    evaluation = experiment.evaluation if task.name == experiment.final else None
    try:
        batch = [
            learner.carry(agents[run.parent], task) if run.names[1:] else learner.start(task, seeds)
            for run in runs
        ]
        return learner.train(batch, task, seeds, evaluation)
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
    place = f"curriculum {describe(curriculum)}; task {run.names[-1]!r}; trial {run.trials[trial]}"
    return TrainingError(f"{place}: the learner {what}")


def _checked(curve: Curve, run: Run, experiment: Experiment) -> Curve:
    task, trials = experiment.by_name[run.names[-1]], len(run.trials)
    diverged = np.broadcast_to(curve.diverged, trials)
    lengths = {"returns": task.episodes, "actions": task.episodes}
    if task.name == experiment.final and curve.evaluations is not None:
        lengths["evaluations"] = experiment.evaluation.phases(task.episodes)
    arrays = {name: np.asarray(getattr(curve, name)) for name in lengths}
    for name, array in arrays.items():
        if array.shape != (trials, lengths[name]):
            what = f"gave {name} of shape {array.shape[1:]} and not ({lengths[name]},)"
            raise _failure(run, 0, experiment, what)
        for trial in np.flatnonzero(~np.isfinite(array).all(axis=1) & ~diverged):
            raise _failure(run, int(trial), experiment, f"gave NaN or infinite {name}")
    return Curve(arrays["returns"], arrays["actions"], arrays.get("evaluations"), diverged)
