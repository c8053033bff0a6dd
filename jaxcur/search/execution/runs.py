"""Trains runs of one stage through the training loop, from the agents that their parents left."""

import functools
import traceback
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxcur.envs.task import Task
from jaxcur.errors import TrainingError
from jaxcur.learners.curves import Curve
from jaxcur.learners.protocol import Agents
from jaxcur.learners.seeds import trial_seeds
from jaxcur.learners.session import AgentError, CurveFault, Parent, SessionStart
from jaxcur.search.execution.stage_history import StageHistory
from jaxcur.search.execution.stage_loop import StageLoop
from jaxcur.search.experiment import SearchExperiment
from jaxcur.search.planning import StagePlan
from jaxcur.search.stage import Run, describe
from jaxcur.teachers.sampler import TaskSampler


class TrainedAgents(NamedTuple):
    """The agents at the end of a run. Stores hold it pickled: keep the order."""

    agents: Agents
    diverged: np.ndarray  # [trials] in that run or in one before it
    history: StageHistory | None = None  # If its plan had phases.


Parents = Sequence[TrainedAgents | None]


class FinishedRuns(NamedTuple):
    """Runs that have trained together."""

    runs: Sequence[Run]
    trained: Sequence[TrainedAgents]
    curve: Curve  # The first run's trials, then the second's, and so on.


def train_runs(
    experiment: SearchExperiment, runs: Sequence[Run], parents: Parents, plan: StagePlan
) -> list[FinishedRuns]:
    """Takes runs with the same stage, trials and `seed_name`."""
    size, finished = len(runs) if experiment.base_learner.batches_runs(plan) else 1, []
    for first in range(0, len(runs), size):
        own = runs[first : first + size]
        try:
            loop = loop_for(experiment, own[0], parents[first : first + size], plan)
            finished += list(_finished(loop, own))
        except (AgentError, CurveFault) as error:
            item, trial = divmod(error.agent, len(own[0].trials))
            cause = error.__cause__ if isinstance(error, AgentError) else error
            raise _failure(own[item], trial, cause) from cause
        except Exception as error:  # The learner is the user's code.
            raise _failure(own[0], 0, error) from error
    return finished


def loop_for(
    experiment: SearchExperiment, run: Run, parents: Parents, plan: StagePlan
) -> StageLoop:
    """Returns the loop that takes each of `parents` through this run's stage and trials."""
    planner, history = experiment.planner, None
    # Schedules are the same in a final task that is cut short.
    lengths = np.full(len(parents) * len(run.trials), planner.plan(run.stage.whole).length)
    if plan.in_phases:
        history = StageHistory.joined([_history(experiment, run, each, plan) for each in parents])
        if plan.final_evaluation and run.stage.is_final:
            lengths -= history.earlier_steps
    seeds = trial_seeds(experiment.seed, planner.seed_name(run.stages), run.trials)
    samplers = [
        TaskSampler(plan.sampler, int(s[0])) for _ in parents for s in seeds if plan.sampler
    ]
    start = SessionStart(
        plan=plan,
        parents=[parent and Parent(parent.agents, parent.diverged) for parent in parents],
        seeds=seeds,
        lengths=lengths,
        buffers=[sampler.buffer for sampler in samplers] or None,
    )

    @functools.cache
    def evaluation_seeds(task: Task) -> np.ndarray:
        seeds = trial_seeds(experiment.seed, f"\n{task.name}", run.trials)
        return np.tile(seeds, (len(parents), 1))

    return StageLoop(planner.learner.session(start), plan, history, evaluation_seeds, samplers)


def _history(
    experiment: SearchExperiment, run: Run, parent: TrainedAgents | None, plan: StagePlan
) -> StageHistory:
    last = parent.history if parent else None
    if last and plan.final_evaluation and run.stage.is_final:
        row = experiment.finals.index(run.stage.name)
        last = last._replace(final_evaluations=last.final_evaluations[:, [row]])
    return StageHistory.entering(plan, len(run.trials), last)


def _finished(loop: StageLoop, runs: Sequence[Run]) -> Iterator[FinishedRuns]:
    batches, history = loop.run(), loop.history
    histories: Sequence[StageHistory | None] = (
        history.split(len(runs)) if history else [None] * len(runs)
    )
    for items, agents, curve in batches:
        rows = zip(items, agents, curve.diverged.reshape(len(items), -1), strict=True)
        trained = [TrainedAgents(own, diverged, histories[item]) for item, own, diverged in rows]
        yield FinishedRuns([runs[item] for item in items], trained, curve)


def evaluate_everywhere(
    experiment: SearchExperiment, run: Run, trained: TrainedAgents
) -> np.ndarray:
    """Returns [tasks, trials] for the agents at the end of a run, evaluated on each task."""
    learner, agents = experiment.base_learner, np.arange(len(run.trials))
    idle = StagePlan(tasks=experiment.planner.tasks_of(run.stage), length=1, in_steps=True)
    seeds, parent = trial_seeds(experiment.seed, "", run.trials), Parent(*trained[:2])
    start = SessionStart(idle, [parent], seeds, np.ones_like(agents), evaluates_only=True)
    session = learner.session(start)
    episodes = learner.evaluation_episodes
    return np.array([session.evaluate(t, agents, seeds, episodes(t)) for t in experiment.tasks])


def _failure(run: Run, trial: int, cause: BaseException | None) -> TrainingError:
    curriculum = describe(tuple(stage.name for stage in run.stages if not stage.is_final))
    place = f"curriculum {curriculum}; task {run.stage.name!r}; trial {run.trials[trial]}"
    if isinstance(cause, CurveFault):
        return TrainingError(f"{place}: the learner {cause}")
    error = TrainingError(f"{place}: the learner raised {cause!r}")
    # A note survives the trip from another process, which a cause does not.
    error.add_note("".join(traceback.format_exception(cause)))
    return error
