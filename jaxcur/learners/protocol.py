"""The public protocol for a learner that batches its own agents."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from jaxcur.envs.task import Task
from jaxcur.learners.curves import Curve, Evaluation

Agent: TypeAlias = Any  # What a learner has learned in one trial. Only the learner looks inside.
Agents: TypeAlias = Any  # One agent for each trial of a run, in a form that the learner chooses.
Trained: TypeAlias = list[tuple[Agents, Curve]]  # For each item of a batch.


@runtime_checkable
class Learner(Protocol):
    """The protocol of a learner that trains many agents at once, and batches them itself.

    Most users write code for one agent instead, and wrap it in `JaxLearner` or `PythonLearner`.
    Subclass `Learner` to control the batching. Such a learner trains a fixed number of episodes in
    one task at a time, so it cannot be used with `steps`, `until`, mixtures or a teacher.

    The methods pass around "agents": one agent for each trial of a curriculum, in any form that
    the learner chooses. No method may change the agents that it is given, because other curricula
    continue from them.
    """

    def start(self, task: Task, seeds: np.ndarray) -> Agents:
        """Makes the untrained agents with which a curriculum begins.

        Args:
          task: The first task of the curriculum.
          seeds: uint32 [trials, 2], the only source of randomness.

        Returns:
          One agent for each row of `seeds`.
        """

    def carry(self, agents: Agents, task: Task) -> Agents:
        """Transfers trained agents to the next task of their curriculum.

        Args:
          agents: The agents as `train` left them.
          task: The task that they are about to enter.

        Returns:
          The agents as they enter `task`.
        """

    def train(
        self, batch: Sequence[Agents], task: Task, seeds: np.ndarray, evaluation: Evaluation | None
    ) -> Trained:
        """Trains the agents of several curricula for `task.episodes` episodes in one task.

        An item's result must not depend on which other items are in the batch.

        Args:
          batch: One item for each curriculum. An item is the agents from `start` or `carry`.
          task: The task to train in.
          seeds: uint32 [trials, 2], the same for every item.
          evaluation: Asks for `evaluation.episodes` greedy episodes after each `evaluation.every`
            episodes, and after the last. It is given only in the final task, after which the
            agents are not used again, and is None elsewhere.

        Returns:
          For each item, in order, the trained agents and a `Curve` whose fields have a leading
          axis of trials.
        """

    def remembered(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Says which tasks of a curriculum still shape the agent that leaves it.

        Curricula that are remembered alike are trained only once.

        Args:
          names: The names of a curriculum's tasks, in order.

        Returns:
          `names` without the first tasks, as far as those leave no trace. By default, all names.
        """
        return names

    @property
    def job_size(self) -> int:
        """How many agents a worker takes at once: what fits in memory and in a second or two."""
        return 1

    @property
    def holds_gil(self) -> bool:
        """Whether training needs processes rather than threads to use several cores."""
        return False
