"""Trains runs of one stage from the agents that their parents left."""

import functools
import itertools
import traceback
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxcur.curricula.run import Names, Run
from jaxcur.curricula.stage import describe, uncut
from jaxcur.domains.task import Task
from jaxcur.errors import InputError, TrainingError
from jaxcur.experiments.experiment import Experiment
from jaxcur.learners.custom.curve_checks import CurveFault, checked_curve
from jaxcur.learners.plan import Evaluation, PhasedPlan, Plan
from jaxcur.learners.protocol import Agents, Cohort, TrialError, follow_plan
from jaxcur.learners.seeds import trial_seeds
from jaxcur.learners.session import Entry, PausingLearner
from jaxcur.results.curves import Curve
from jaxcur.training.loop import StageHistory, follow_phases


class TrainedAgents(NamedTuple):
    """The agents that leave a run."""

    agents: Agents
    diverged: np.ndarray  # [trials] in that run or in one before it
    course: StageHistory | None = None  # If the run had phases.


Parents = Sequence[TrainedAgents | None]


def parent_of(experiment: Experiment, run: Run) -> Run | None:
    """Returns the run whose agents this one starts from."""
    if len(experiment.space.durations) > 1 and (shorter := experiment.shorter(run.stage)):
        return Run(run.trials, (*run.names[:-1], shorter))
    return run.parent if len(run.names) > 1 else None


def seed_name(experiment: Experiment, names: Names) -> str:
    """All durations of a stage have the same random numbers, and each visit has new ones."""
    stage = experiment.curricula.stage
    tasks = stage(names[-1]).tasks
    visits = sum(stage(name).tasks == tasks for name in names) if experiment.space.repeats else 1
    return "\n".join(tasks) + "\n" * (visits - 1)


class Finished(NamedTuple):
    """Runs that have trained together."""

    runs: Sequence[Run]
    leavers: Sequence[TrainedAgents]
    curve: Curve  # The first run's trials, then the second's, and so on.


def train_runs(
    experiment: Experiment, runs: Sequence[Run], parents: Parents, plan: Plan | PhasedPlan
) -> list[Finished]:
    """Takes runs with the same stage, trials and `seed_name`."""
    trials, results = runs[0].trials, list[Finished]()
    seeds = trial_seeds(experiment.seed, seed_name(experiment, runs[0].names), trials)
    if isinstance(plan, PhasedPlan):
        shape = Plan(episodes=len(plan.marks), evaluation=Evaluation(1, 1), keep_agents=True)
        trained = _in_phases(experiment, runs[0], parents, seeds, plan)
    else:
        shape, trained = plan, _in_episodes(experiment, runs[0], parents, seeds, plan)
    before = [parent.diverged if parent else np.zeros(len(trials), bool) for parent in parents]
    done = 0
    try:
        for (items, agents, given), course in trained:
            curve = checked_curve(given, shape, np.concatenate([before[item] for item in items]))
            pairs = zip(agents, curve.diverged.reshape(len(items), -1), strict=True)
            leavers = [TrainedAgents(*pair, course) for pair in pairs]
            results.append(Finished([runs[item] for item in items], leavers, curve))
            done += len(items)
        if done != len(runs):
            raise ValueError(f"{done} results for a batch of {len(runs)}")
    except TrialError as error:
        cause = error.__cause__
        raise _failure(runs[done + error.item], error.trial, experiment, cause) from cause
    except CurveFault as fault:
        item, trial = divmod(fault.trial, len(trials))
        run = runs[done] if fault.trial < len(trials) else runs[items[item]]
        raise _failure(run, trial, experiment, fault) from None
    except Exception as error:  # The learner is the user's code.
        raise _failure(runs[0], 0, experiment, error) from error
    return results


_Trained = Iterator[tuple[Cohort, StageHistory | None]]


def _in_episodes(
    experiment: Experiment, run: Run, parents: Parents, seeds: np.ndarray, plan: Plan
) -> _Trained:
    learner, (task,) = experiment.active_learner, experiment.tasks_of(run.stage)
    batch = [learner.carry(p.agents, task) if p else learner.start(task, seeds) for p in parents]
    for cohort in follow_plan(learner, batch, task, seeds, plan):
        yield cohort, None


def _in_phases(
    experiment: Experiment, run: Run, parents: Parents, seeds: np.ndarray, plan: PhasedPlan
) -> _Trained:
    learner, count = experiment.active_learner, len(seeds)
    assert isinstance(learner, PausingLearner)
    whole = experiment.plan(uncut(run.stage))  # Schedules are the same in a task cut short.
    assert isinstance(whole, PhasedPlan)
    numbers = itertools.count()
    for group in [parents] if learner.spans_runs else [[parent] for parent in parents]:
        courses = [_course(experiment, run, parent, plan) for parent in group]
        course = StageHistory._make(map(np.concatenate, zip(*courses, strict=True)))
        takes_the_rest = plan.watch and run.stage in experiment.finals
        entry = Entry(
            batch=[parent and parent.agents for parent in group],
            plan=plan,
            seeds=seeds,
            lengths=whole.length - course.before * bool(takes_the_rest),
            resumed=bool(experiment.shorter(run.stage)),
        )

        @functools.cache
        def seeds_of(task: Task, items: int = len(group)) -> np.ndarray:
            return np.tile(trial_seeds(experiment.seed, f"\n{task.name}", run.trials), (items, 1))

        session = learner.session(entry)
        follow_phases(session, plan, course, seeds_of)
        leaving, diverged = session.finish()
        for item, agents in enumerate(leaving):
            lanes = slice(item * count, (item + 1) * count)
            own = StageHistory._make(field[lanes] for field in course)
            curve = own.curve()._replace(diverged=diverged[lanes])
            yield Cohort([next(numbers)], [agents], curve), own


def _course(
    experiment: Experiment, run: Run, parent: TrainedAgents | None, plan: PhasedPlan
) -> StageHistory:
    last = parent.course if parent else None
    if last and (shorter := experiment.shorter(run.stage)):
        short = experiment.plan(shorter)
        assert isinstance(short, PhasedPlan)
        return last.lengthened(short, plan)
    if last and plan.watch and run.stage in experiment.finals:
        last = last._replace(watched=last.watched[:, [experiment.finals.index(run.stage)]])
    return StageHistory.entering(plan, len(run.trials), last)


def evaluate_everywhere(experiment: Experiment, run: Run, agents: Agents) -> np.ndarray:
    """Returns [tasks, trials] for the agents that leave a run, as they would enter each task."""
    learner, lanes = experiment.active_learner, np.arange(len(run.trials))
    if not isinstance(learner, PausingLearner):
        raise InputError("this learner cannot be evaluated apart from its training")
    tasks = experiment.tasks_of(run.stage)
    idle = PhasedPlan(
        tasks=tasks, length=1, in_steps=True, every=1, evaluation_episodes=1, until=None
    )
    seeds = trial_seeds(experiment.seed, "", run.trials)
    session = learner.session(Entry([agents], idle, seeds, np.ones_like(lanes), resumed=True))
    episodes = learner.evaluation_episodes
    return np.array([session.evaluate(t, lanes, seeds, episodes(t)) for t in experiment.tasks])


def _failure(
    run: Run, trial: int, experiment: Experiment, cause: BaseException | None
) -> TrainingError:
    curriculum = tuple(name for name in run.names if not experiment.is_final(name))
    place = (
        f"curriculum {describe(curriculum)}; task {uncut(run.stage)!r}; trial {run.trials[trial]}"
    )
    if isinstance(cause, CurveFault):
        return TrainingError(f"{place}: the learner {cause}")
    error = TrainingError(f"{place}: the learner raised {cause!r}")
    # A note survives the trip from another process, which a cause does not.
    error.add_note("".join(traceback.format_exception(cause)))
    return error
