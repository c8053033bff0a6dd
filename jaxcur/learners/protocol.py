"""What the evaluator asks of a learner."""

import abc
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np

from jaxcur.domains.task import Task
from jaxcur.errors import InputError
from jaxcur.learners.plan import Evaluation, PhasedPlan, Plan
from jaxcur.results.curves import Curve

Agent: TypeAlias = Any  # What a learner has learned in one trial. Only the learner looks inside.
Agents: TypeAlias = Any  # One agent for each trial of a run, in a form that the learner chooses.
Trained: TypeAlias = list[tuple[Agents, Curve]]  # For each item of a batch.


class Cohort(NamedTuple):
    """Items of a batch that have trained together. Their curves stay in one array."""

    items: Sequence[int]
    agents: Sequence[Agents]
    curve: Curve  # The first item's trials, then the second's, and so on.


class TrialError(Exception):
    """Raised by `Learner.train`, from the real error, to say which item and seed failed."""

    def __init__(self, item: int, trial: int) -> None:
        self.item, self.trial = item, trial


@runtime_checkable
class Learner(Protocol):
    """Trains many agents at once. `JaxLearner` and `PythonLearner` lift one-agent code to this.

    No method may change the agents that it is given: other curricula continue from them.
    """

    def start(self, task: Task, seeds: np.ndarray) -> Agents:
        """Returns untrained agents for `task`, one for each row of the uint32 [trials, 2] seeds."""

    def carry(self, agents: Agents, task: Task) -> Agents:
        """Returns the agents as they enter their next task."""

    def train(
        self, batch: Sequence[Agents], task: Task, seeds: np.ndarray, evaluation: Evaluation | None
    ) -> Trained:
        """Trains each item of `batch` on `task`, all with the same seeds.

        `evaluation` is given in the final task alone, after which the agents are not used again.
        A result must not depend on what else is in the batch.
        """

    def remembered(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Returns the shortest end of a sequence of tasks that leaves the very same agent."""
        return names

    @property
    def job_size(self) -> int:
        """How many agents a worker takes at once: what fits in memory and in a second or two."""
        return 1

    @property
    def holds_gil(self) -> bool:
        """Whether training needs processes rather than threads to use several cores."""
        return False


class PlannedLearner(Learner):
    """A learner that follows any `Plan`. `train` knows only a source task's and a final task's."""

    kind = ""  # Its name in `kinds.py`, if it is built in.

    @abc.abstractmethod
    def follow(self, batch: Sequence[Agents], task: Task, seeds: np.ndarray, plan: Plan) -> Trained:
        """Like `train`, with the plan in place of the task's own length."""

    def train(
        self, batch: Sequence[Agents], task: Task, seeds: np.ndarray, evaluation: Evaluation | None
    ) -> Trained:
        return self.follow(batch, task, seeds, _implied_plan(task, evaluation))

    def cohorts(
        self, batch: Sequence[Agents], task: Task, seeds: np.ndarray, plan: Plan
    ) -> Iterable[Cohort]:
        """What the evaluator calls in place of `follow`."""
        return _singly(self.follow(batch, task, seeds, plan))

    def dependencies(self, task: Task) -> object:
        """Returns all of the learner that a run in this task depends on, for the run's key."""
        return self

    def agent_layout(self, task: Task) -> object:
        """Returns what else must be equal for a stored agent from this task to be read."""
        return None

    def for_tasks(self, tasks: Sequence[Task]) -> "PlannedLearner":
        """Returns the learner for an experiment of these tasks."""
        return self

    def working_bytes(self, stages: Sequence[Task]) -> int:
        """Estimates the memory that it takes to train one agent in the last of these tasks."""
        return 0

    def most_agents(self, task: Task, plan: Plan | PhasedPlan) -> int:
        """`job_size`, or fewer where the plan makes a job slow."""
        return self.job_size


def follow_plan(
    learner: Learner, batch: Sequence[Agents], task: Task, seeds: np.ndarray, plan: Plan
) -> Iterable[Cohort]:
    """Trains with any learner, as far as its methods can express the plan."""
    # A subclass that overrides `train` expects it to be called.
    inherited = getattr(learner.train, "__func__", None) is PlannedLearner.train
    if inherited and isinstance(learner, PlannedLearner):
        return learner.cohorts(batch, task, seeds, plan)
    if plan.evaluation and plan.keep_agents:
        raise InputError(f"{type(learner).__name__} cannot hand on an agent that it evaluates")
    return _singly(learner.train(batch, task.lasting(plan.episodes), seeds, plan.evaluation))


def _singly(trained: Trained) -> Iterator[Cohort]:
    return (Cohort([item], [agents], curve) for item, (agents, curve) in enumerate(trained))


def _implied_plan(task: Task, evaluation: Evaluation | None) -> Plan:
    return Plan(episodes=task.episodes, evaluation=evaluation, keep_agents=evaluation is None)
