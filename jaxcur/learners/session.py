"""A session holds a batch of agents in the middle of a stage. The training loop drives it.

A batch has one item for each run, and each item has one agent for each trial. Arrays over agents
hold the first item's trials, then the second's, and so on.
"""

import abc
import pickle
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import numpy.typing as npt

from jaxcur.envs.task import Task
from jaxcur.learners.curves import Curve
from jaxcur.learners.plan import Plan
from jaxcur.learners.protocol import Agent, Agents

NEVER = 2**31 - 1  # A count of steps or episodes that is never reached.


class Parent(NamedTuple):
    """An item's agents, as an earlier stage left them."""

    agents: Agents
    diverged: np.ndarray  # [trials]


class SessionStart(NamedTuple):
    plan: Plan
    parents: Sequence[Parent | None]  # For each item. None for untrained agents.
    seeds: np.ndarray  # [trials, 2] the same for every item
    lengths: np.ndarray  # [agents] what schedules take as the stage's length, in the plan's unit
    resumed: bool = False  # Whether the parents are from a shorter duration of this very stage.
    task_probs: np.ndarray | None = None  # [agents, tasks] for the first episodes. By default even.

    @property
    def agent_seeds(self) -> np.ndarray:
        return np.tile(self.seeds, (len(self.parents), 1))

    @property
    def diverged(self) -> np.ndarray:
        """[items, trials] in an earlier stage."""
        sound = np.zeros(len(self.seeds), bool)
        return np.array([parent.diverged if parent else sound for parent in self.parents])


class Episodes(NamedTuple):
    """One agent's training episodes, in the order in which they ended. Fields [episodes]"""

    tasks: np.ndarray  # Indices into the session's `task_probs`.
    returns: np.ndarray
    lengths: np.ndarray
    successes: np.ndarray  # 1 or 0, or NaN where the domain does not define success.
    terminated: np.ndarray  # 1, or 0 where it was cut off, or NaN where the learner does not say.
    value_errors: np.ndarray  # The mean absolute advantage, if a teacher needs it, and else NaN.

    @classmethod
    def from_rows(cls, rows: npt.ArrayLike) -> "Episodes":
        tasks, returns, lengths, *ends = np.asarray(rows, np.float64).reshape(-1, EPISODE_COLUMNS).T
        return cls(tasks.astype(np.int64), returns, lengths.astype(np.int64), *ends)


EPISODE_COLUMNS = len(Episodes._fields)
NO_ROWS = np.empty((0, EPISODE_COLUMNS))


def rows_of_curve(returns: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Returns rows for `Episodes` from one agent's curve, which knows one task and no success."""
    return np.stack(np.broadcast_arrays(0, returns, lengths, np.nan, np.nan, np.nan), axis=-1)


class AdvanceResult(NamedTuple):
    steps: np.ndarray  # [agents] since the stage began
    episodes: np.ndarray  # [agents] likewise; 0 from a learner that trains in steps alone
    # Each agent's episodes that ended in this call. None if the learner cannot tell, or if the
    # plan did not ask and it saved the work.
    ended: list[Episodes] | None


class TrainedBatch(NamedTuple):
    """Some items at the end of a stage. Their curves stay in one array, for speed."""

    items: Sequence[int]
    agents: Sequence[Agents]
    curve: Curve  # In phases, a session sets only `diverged`, and its loop adds the rest.


class AgentError(Exception):
    """Raised from the real error, to say which agent of a session met it."""

    def __init__(self, agent: int) -> None:
        self.agent = agent


class Session(abc.ABC):
    """No agent's result may depend on which others are in the session.

    Attributes:
      evaluation_steps: [agents] since the session began, or NaN if the learner does not say.
      losses: For each agent, what its last update measured, if the plan records episodes.
    """

    def __init__(self, start: SessionStart) -> None:
        self.start, tasks = start, len(start.plan.tasks)
        self.task_probs = np.full((len(start.lengths), tasks), 1 / tasks)
        self.evaluation_steps = np.zeros(len(start.lengths))
        self.losses = [dict[str, float]() for _ in start.lengths]

    def set_task_probs(self, probs: np.ndarray) -> None:
        """Takes [agents, tasks]: the probability that a new episode is in each task.

        Where a teacher chooses single levels, each task has a column for each of them.
        """
        self.task_probs = probs

    @abc.abstractmethod
    def advance(self, steps: np.ndarray, episodes: np.ndarray) -> AdvanceResult:
        """Trains each agent until it reaches either count. Both are from the stage's start."""

    @abc.abstractmethod
    def evaluate(
        self, task: Task, agents: np.ndarray, seeds: np.ndarray, episodes: int
    ) -> np.ndarray:
        """Returns the mean return of the agents at these indices, and leaves them unchanged."""

    @abc.abstractmethod
    def state(self) -> Any:
        """Returns a snapshot that can be pickled, and that further training does not change."""

    @abc.abstractmethod
    def restore(self, state: Any) -> None:
        """Goes on from the snapshot of a session that had the same start."""

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Returns `state` for a checkpoint, which later releases must read. By default a pickle."""
        return {"pickle": np.frombuffer(cloudpickle.dumps(self.state()), np.uint8)}

    def from_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.restore(pickle.loads(arrays["pickle"].tobytes()))

    @abc.abstractmethod
    def finish(self) -> list[TrainedBatch]:
        """Returns every item once."""

    def _one_batch(self, agents: Sequence[Agent], diverged: np.ndarray) -> list[TrainedBatch]:
        """`finish` for a learner whose items are lists of agents."""
        trials = len(self.start.seeds)
        items = [list(agents[first : first + trials]) for first in range(0, len(agents), trials)]
        return [TrainedBatch(range(len(items)), items, Curve(None, None, diverged=diverged))]
