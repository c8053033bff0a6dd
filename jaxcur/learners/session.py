"""What it takes to train on a budget of steps: agents that can be paused and evaluated."""

import abc
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcur.domains.task import Task
from jaxcur.errors import InputError
from jaxcur.learners.plan import PhasedPlan, Plan
from jaxcur.learners.policy import SavedPolicy
from jaxcur.learners.protocol import Agents, PlannedLearner, Trained

UNSAVABLE = "save: jaxcur does not know what is inside this learner's agents"


class Entry(NamedTuple):
    """Agents as they enter a stage. A lane is one agent: each trial of each item, in order."""

    batch: Sequence[Agents | None]  # None for untrained ones.
    plan: PhasedPlan
    seeds: np.ndarray  # [trials, 2]
    lengths: np.ndarray  # [lanes] the stage's length for schedules, in the plan's unit
    resumed: bool = False  # Whether they come from a shorter duration of this very stage.


class Session(abc.ABC):
    """Agents in the middle of a stage. No lane's result depends on another's."""

    @abc.abstractmethod
    def advance(self, steps: np.ndarray, episodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Trains each lane up to the first of two counts since the stage began. Returns both."""

    @abc.abstractmethod
    def evaluate(
        self, task: Task, lanes: np.ndarray, seeds: np.ndarray, episodes: int
    ) -> np.ndarray:
        """Returns the mean return of each of `lanes`, with one seed each. It changes no agent."""

    def prefer(self, chances: np.ndarray) -> None:
        """Sets [lanes, tasks], the chance that a new episode is in each of the plan's tasks."""
        self.chances = chances

    @abc.abstractmethod
    def finish(self) -> tuple[list[Agents], np.ndarray]:
        """Returns each item's agents, and which lanes have diverged."""


class PausingLearner(PlannedLearner):
    """A learner that can follow a `PhasedPlan`."""

    resumes = False  # Whether a short stage is exactly the start of a long one.
    spans_runs = False  # Whether one session should take a whole batch, or one item of it.
    fresh_trials = 100  # The default, which suits the learner's cost.
    rollout_steps = 1  # It learns from this many steps at a time.

    @abc.abstractmethod
    def session(self, entry: Entry) -> Session: ...

    def check_plan(self, plan: Plan | PhasedPlan, task: Task) -> None:
        """Raises an `InputError` with the reason if it cannot follow the plan."""

    def evaluation_episodes(self, task: Task) -> int:
        """The default for a phase."""
        return 10

    def episodes_that_begin_alike(self, episodes: int) -> int | None:
        """Returns a length of task whose first episodes are those of any longer one, if known."""
        return None

    def check_saving(self) -> None:
        """Raises an `InputError` if `policy` would not work."""
        if type(self).policy is PausingLearner.policy:
            raise InputError(UNSAVABLE)

    def policy(self, agents: Agents, task: Task) -> SavedPolicy:
        """Returns the first trial's agent as it acts in `task`."""
        raise NotImplementedError


class StepsOnlyLearner(PausingLearner):
    """A learner for which episodes are no measure of training."""

    name: str

    def check_plan(self, plan: Plan | PhasedPlan, task: Task) -> None:
        if not (isinstance(plan, PhasedPlan) and plan.in_steps):
            raise InputError(f"{self.name} trains for a number of steps: give steps, not episodes")
        if plan.length < self.rollout_steps:
            raise InputError(
                f"{plan.length:,} steps are fewer than one rollout of {self.rollout_steps:,}, so "
                f"{self.name} would learn nothing; add steps, or shorten the rollout under [agent]"
            )

    def follow(self, batch: Sequence[Agents], task: Task, seeds: np.ndarray, plan: Plan) -> Trained:
        raise InputError(f"{self.name} trains for a number of steps, through an Evaluator")

    def start(self, task: Task, seeds: np.ndarray) -> Agents:
        return None

    def carry(self, agents: Agents, task: Task) -> Agents:
        return agents
