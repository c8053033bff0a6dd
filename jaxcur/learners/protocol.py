"""The public protocol for a learner that batches its own agents."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from jaxcur.envs.task import Task
from jaxcur.learners.curves import Curve
from jaxcur.learners.plan import Evaluation

Agent: TypeAlias = Any  # What a learner has learned in one trial. Only the learner looks inside.
Agents: TypeAlias = Any  # One agent for each trial of a run, in a form that the learner chooses.
Trained: TypeAlias = list[tuple[Agents, Curve]]  # For each item of a batch.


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
        """Drops the first of these tasks, as far as they leave no trace in an agent."""
        return names

    @property
    def job_size(self) -> int:
        """How many agents a worker takes at once: what fits in memory and in a second or two."""
        return 1

    @property
    def holds_gil(self) -> bool:
        """Whether training needs processes rather than threads to use several cores."""
        return False
