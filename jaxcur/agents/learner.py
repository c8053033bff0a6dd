"""What the evaluator asks of a learner."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from jaxcur.domains.task import Task

Agents = Any  # One agent for each trial of a curriculum. Only their learner looks inside.


class Evaluation(NamedTuple):
    """When the final task pauses for greedy episodes: after `every` episodes, and at the end."""

    every: int
    episodes: int

    def phases(self, task_episodes: int) -> int:
        return -(-task_episodes // self.every)


class Curve(NamedTuple):
    """One agent's time in a task or, with a leading axis on every field, that of several trials."""

    returns: Any  # [episodes] undiscounted
    actions: Any  # [episodes] taken while learning
    evaluations: Any = None  # [phases] mean greedy return; only in the final task
    diverged: Any = False  # [] a run marked so is reported and never ranked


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
    ) -> list[tuple[Agents, Curve]]:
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
