"""Trains runs of one stage through the training loop, from the agents that their parents left."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxcur.envs.task import Task
from jaxcur.errors import TrainingError
from jaxcur.learners.curves import Curve
from jaxcur.learners.protocol import Agents
from jaxcur.learners.seeds import trial_seeds
from jaxcur.learners.session import (
    AgentError,
    CurveFault,
    Parent,
    SessionStart,
    TrainedBatch,
    cause_of,
    training_error,
)
from jaxcur.learners.whole_stage import train_whole_stage
from jaxcur.search.execution.stage_history import StageHistory
from jaxcur.search.execution.stage_loop import StageLoop
from jaxcur.search.planning import Planner, StagePlan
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
    planner: Planner,
    runs: Sequence[Run],
    parents: Parents,
    plan: StagePlan,
    *,
    compile_quickly: bool = False,
) -> list[FinishedRuns]:
    """Trains runs that have the same stage, trials and `seed_name`.

    Args:
      planner: Of the experiment.
      runs: The runs to train.
      parents: For each run, the agents that it starts from. None stands for untrained agents.
      plan: Of the runs' stage. A plan without phases is one call to the learner, and any other plan
        goes through a `StageLoop`.
      compile_quickly: Whether there is too little to train to repay a slow compilation.

    Raises:
      TrainingError: If the learner raises an error. It names the curriculum and the trial.
    """
    size = len(runs) if _train_as_one_batch(planner, plan) else 1
    finished = list[FinishedRuns]()
    for first in range(0, len(runs), size):
        batch, batch_parents = runs[first : first + size], parents[first : first + size]
        try:
            if plan.in_phases:
                loop = loop_for(planner, batch[0], batch_parents, plan)
                batches = loop.run()
                finished += _finished(batch, batches, loop.history.split(len(batch)))
            else:
                batches = train_whole_stage(
                    planner.experiment.active_learner,
                    plan.whole_stage(compile_quickly=compile_quickly),
                    _for_learner(batch_parents),
                    _seeds(planner, batch[0]),
                )
                finished += _finished(batch, batches, [None] * len(batch))
        except (AgentError, CurveFault) as error:
            item, trial = divmod(error.agent, len(batch[0].trials))
            cause = cause_of(error)
            raise _failure(batch[item], trial, cause) from cause
        except Exception as error:  # The learner is the user's code.
            raise _failure(batch[0], 0, error) from error
    return finished


def _train_as_one_batch(planner: Planner, plan: StagePlan) -> bool:
    if not plan.in_phases:
        return True
    resources = planner.learner.resources
    return resources.batches_runs or resources.runs_side_by_side() > 1


def _for_learner(parents: Parents) -> list[Parent | None]:
    return [parent and Parent(parent.agents, parent.diverged) for parent in parents]


def _seeds(planner: Planner, run: Run) -> np.ndarray:
    return trial_seeds(planner.experiment.seed, planner.seed_name(run.stages), run.trials)


def loop_for(planner: Planner, run: Run, parents: Parents, plan: StagePlan) -> StageLoop:
    """Returns the loop that takes each of `parents` through this run's stage and trials."""
    # Schedules are the same in a final task that is cut short.
    lengths = np.full(len(parents) * len(run.trials), planner.plan(run.stage.whole).length)
    history = StageHistory.joined([_history(planner, run, each, plan) for each in parents])
    if plan.final_evaluation and run.stage.is_final:
        lengths -= history.earlier_steps
    seeds = _seeds(planner, run)
    samplers = [
        TaskSampler(plan.sampler, int(s[0])) for _ in parents for s in seeds if plan.sampler
    ]
    start = SessionStart(
        plan=plan,
        parents=_for_learner(parents),
        seeds=seeds,
        lengths=lengths,
        buffers=[sampler.buffer for sampler in samplers] or None,
    )

    @functools.cache
    def evaluation_seeds(task: Task) -> np.ndarray:
        seeds = trial_seeds(planner.experiment.seed, f"\n{task.name}", run.trials)
        return np.tile(seeds, (len(parents), 1))

    return StageLoop(planner.learner.session(start), plan, history, evaluation_seeds, samplers)


def _history(
    planner: Planner, run: Run, parent: TrainedAgents | None, plan: StagePlan
) -> StageHistory:
    last = parent.history if parent else None
    if last and plan.final_evaluation and run.stage.is_final:
        row = planner.experiment.finals.index(run.stage.name)
        last = last._replace(final_evaluations=last.final_evaluations[:, [row]])
    return StageHistory.entering(plan, len(run.trials), last)


def _finished(
    runs: Sequence[Run], batches: Sequence[TrainedBatch], histories: Sequence[StageHistory | None]
) -> Iterator[FinishedRuns]:
    for items, agents, curve in batches:
        rows = zip(items, agents, curve.diverged.reshape(len(items), -1), strict=True)
        trained = [
            TrainedAgents(trials, diverged, histories[item]) for item, trials, diverged in rows
        ]
        yield FinishedRuns([runs[item] for item in items], trained, curve)


def evaluate_everywhere(planner: Planner, run: Run, trained: TrainedAgents) -> np.ndarray:
    """Returns [tasks, trials] for the agents at the end of a run, evaluated on each task."""
    learner, agents = planner.learner, np.arange(len(run.trials))
    idle = StagePlan(tasks=planner.tasks_of(run.stage), length=1, in_steps=True)
    seeds, parent = trial_seeds(planner.experiment.seed, "", run.trials), Parent(*trained[:2])
    start = SessionStart(idle, [parent], seeds, np.ones_like(agents), evaluates_only=True)
    session = learner.session(start)
    episodes = learner.evaluation_episodes
    return np.array(
        [session.evaluate(t, agents, seeds, episodes(t)) for t in planner.experiment.tasks]
    )


def _failure(run: Run, trial: int, cause: BaseException | None) -> TrainingError:
    curriculum = describe(tuple(stage.name for stage in run.stages if not stage.is_final))
    place = f"curriculum {curriculum}; task {run.stage.name!r}; trial {run.trials[trial]}"
    return training_error(place, "the learner", cause)
