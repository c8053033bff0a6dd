"""A session holds a batch of agents in the middle of a stage. Its caller advances and evaluates it.

A batch has one item for each run, and each item has one agent for each trial. Arrays over agents
hold the first item's trials, then the second's, and so on.
"""

import abc
import functools
import hashlib
import json
import traceback
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcur.envs.task import Task
from jaxcur.errors import TrainingError
from jaxcur.learners.curves import Curve, CurveFault
from jaxcur.learners.plan import Plan
from jaxcur.learners.protocol import Agent, Agents
from jaxcur.storage.archive import Archive, Arrays
from jaxcur.tasks.buffer import Episodes, TaskBuffer
from jaxcur.xla.hashing import mix

NEVER = 2**31 - 1  # A count of steps or episodes that is never reached.


class Parent(NamedTuple):
    """An item's agents, as an earlier stage left them."""

    agents: Agents
    diverged: np.ndarray  # [trials]


def diverged_before(parents: Sequence[Parent | None], trials: int) -> np.ndarray:
    """Returns [items, trials]: whether each agent has diverged in an earlier stage."""
    sound = np.zeros(trials, bool)
    return np.array([parent.diverged if parent else sound for parent in parents])


class SessionStart(NamedTuple):
    """All that a learner needs in order to begin a session."""

    plan: Plan
    parents: Sequence[Parent | None]  # For each item. None for untrained agents.
    seeds: np.ndarray  # [trials, 2] the same for every item
    lengths: np.ndarray  # [agents] what schedules take as the stage's length, in the plan's unit
    evaluates_only: bool = False  # The parents are then taken as they are, without a transfer.
    buffers: Sequence[TaskBuffer] | None = None  # For each agent's first episodes, or uniform.
    policy: Archive | None = None  # Untrained agents start as this one, after `starting_from`.
    env_workers: Any = None  # `EnvWorkers`, which a learner may have step its Python environments.

    @property
    def agent_seeds(self) -> np.ndarray:
        """The seeds of all items' agents, [agents, 2]."""
        return np.tile(self.seeds, (len(self.parents), 1))

    def all_tasks_alike(self) -> list[TaskBuffer]:
        """Returns a buffer for each agent, in which the plan's tasks are equally likely."""
        count = len(self.plan.tasks)
        return [TaskBuffer.listing(np.full(count, 1 / count))] * len(self.lengths)


class AdvanceResult(NamedTuple):
    """How far each agent has come after `Session.advance`."""

    steps: np.ndarray  # [agents] since the stage began
    episodes: np.ndarray  # [agents] likewise; 0 from a learner that trains in steps alone
    ended: Sequence[Episodes] = ()  # Each agent's in this call, if the plan asks for them.


class TrainedBatch(NamedTuple):
    """Some items at the end of a stage. Their curves stay in one array, for speed."""

    items: Sequence[int]
    agents: Sequence[Agents]
    curve: Curve  # A session sets only `diverged`, and its loop adds the rest.


class AgentError(Exception):
    """Raised from the real error, to say which agent of a session met it."""

    def __init__(self, agent: int) -> None:
        self.agent = agent


class Session(abc.ABC):
    """A batch of agents in the middle of a stage. No agent's result may depend on the others.

    Attributes:
      evaluation_steps: [agents] the steps of all evaluations so far, or NaN if the learner does not
        say.
      losses: For each agent, what its last update measured, if the plan reports episodes.
    """

    def __init__(self, start: SessionStart) -> None:
        self.start = start
        self.evaluation_steps = np.zeros(len(start.lengths))
        self.losses = [dict[str, float]() for _ in start.lengths]

    @abc.abstractmethod
    def advance(
        self, steps: np.ndarray, episodes: np.ndarray, tasks: Sequence[TaskBuffer]
    ) -> AdvanceResult:
        """Trains each agent until it reaches either count.

        Args:
          steps: [agents] the steps at which to stop, counted from the stage's start, or `NEVER`.
          episodes: [agents] likewise, in episodes.
          tasks: For each agent, what every episode that begins in this call is drawn from.
        """

    @abc.abstractmethod
    def evaluate(
        self, task: Task, agents: np.ndarray, seeds: np.ndarray, episodes: int
    ) -> np.ndarray:
        """Plays episodes without learning, and leaves the agents unchanged.

        Args:
          task: The task to play.
          agents: [chosen] the indices of the agents that play.
          seeds: uint32 [chosen, 2] a seed for each of those agents.
          episodes: How many episodes each agent plays.

        Returns:
          The [chosen] mean returns.
        """

    @abc.abstractmethod
    def finish(self) -> list[TrainedBatch]:
        """Ends the stage, and returns the agents of every item, each item once."""

    # The rest is for a session of one agent under a teacher.

    def episode_returns(self, task: Task, seed: np.ndarray, episodes: int) -> np.ndarray:
        """Like `evaluate`, with the return of each episode."""
        seeds = derived_seeds(np.tile(seed, (episodes, 1)), np.arange(episodes))
        return np.concatenate([self.evaluate(task, np.array([0]), s[None], 1) for s in seeds])

    def has_diverged(self) -> bool:
        """Whether the agent's weights are no longer finite."""
        return False

    def agent_arrays(self) -> dict[str, np.ndarray]:
        """Like `to_arrays`, but it may leave out what only further learning needs."""
        return self.to_arrays()

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Returns all that changes, for a checkpoint."""
        raise NotImplementedError

    def from_arrays(self, arrays: Arrays) -> None:
        """Goes on from `to_arrays` of a session that had the same start."""
        raise NotImplementedError

    def _task_probs(self, tasks: Sequence[TaskBuffer]) -> np.ndarray:
        """Returns [agents, listed tasks], for a learner that takes a task only as an index."""
        return np.array([buffer.index_probs(len(self.start.plan.tasks)) for buffer in tasks])

    def _one_batch(self, agents: Sequence[Agent], diverged: np.ndarray) -> list[TrainedBatch]:
        """Returns what `finish` does, for a learner whose items are lists of agents."""
        trials = len(self.start.seeds)
        items = [list(agents[first : first + trials]) for first in range(0, len(agents), trials)]
        return [TrainedBatch(range(len(items)), items, Curve(None, None, diverged=diverged))]


def cause_of(error: Exception) -> BaseException | None:
    """Returns the error that an `AgentError` stands for, and any other error as it is."""
    return error.__cause__ if isinstance(error, AgentError) else error


def training_error(where: str, culprit: str, cause: BaseException | None) -> TrainingError:
    """Words an error in training, which may come from the user's code.

    Args:
      where: Says which run and trial met the error.
      culprit: What raised the error, such as "the learner".
      cause: The error.
    """
    if isinstance(cause, CurveFault):
        return TrainingError(f"{where}: the learner {cause}")
    error = TrainingError(f"{where}: {culprit} raised {cause!r}")
    # A note survives the trip from another process, which a cause does not.
    error.add_note("".join(traceback.format_exception(cause)))
    return error


def trial_seeds(seed: int, task_name: str, trials: Iterable[int]) -> np.ndarray:
    """Returns a seed for each trial of a stage, as uint32 [trials, 2] that cannot be written to.

    A seed depends on the experiment's seed, the trial and the task's name, and on nothing else.
    """
    return _hashed(seed, task_name, trials if isinstance(trials, range) else tuple(trials))


@functools.lru_cache(256)
def _hashed(seed: int, task_name: str, trials: Sequence[int]) -> np.ndarray:
    messages = [json.dumps([seed, trial, task_name]).encode() for trial in trials]
    digests = b"".join(hashlib.blake2b(message, digest_size=8).digest() for message in messages)
    return np.frombuffer(digests, "<u4").reshape(-1, 2)


def derived_seeds(seeds: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Returns new [agents, 2] seeds, which differ for each count of steps or episodes."""
    return mix(seeds + mix(~counts.astype(np.uint32))[:, None])
