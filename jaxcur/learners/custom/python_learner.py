"""Lifts any Python code for one agent to the `Learner` protocol."""

import dataclasses
import pickle
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from jaxcur.envs.task import Task
from jaxcur.learners.curves import Curve, CurveFault, agent_and_episodes, one_number, well_formed
from jaxcur.learners.custom.adapter import Adapter
from jaxcur.learners.interface import Resources
from jaxcur.learners.plan import Plan, WholeStage
from jaxcur.learners.protocol import Agent
from jaxcur.learners.session import AgentError


class _Live(NamedTuple):
    """An agent between two calls to `advance`. At any other time it is kept pickled."""

    agent: Agent
    task: Task
    rng: np.random.Generator


class PythonLearner(Adapter):
    """Makes an experiment's `learner` of any Python code for one agent.

    Agents train one at a time, in worker processes. An agent is anything that pickles, and `rng`
    below is a NumPy `Generator`. The methods may change an agent in place, because they get a copy
    of any agent that is needed again.

    The wrapped object has `start(task, rng) -> agent`, `carry(agent, task) -> agent`, and the
    methods for the way in which it is trained:

    - For tasks in episodes, `train(agent, task, rng, evaluation) -> (agent, Curve)`.
    - For tasks in steps, `advance(agent, task, rng, steps) -> agent` and
      `evaluate(agent, task, rng, episodes) -> mean return`.
    - Under a teacher, `evaluate` and
      `train_episodes(agent, tasks, rng) -> (agent, an Episode for each task)`.

    Args:
      learner: The object with those methods. docs/reference/own-agent.md describes them.

    Raises:
      InputError: If `learner` lacks `start` or `carry`, or has no method that trains.
    """

    _names_for_users = ("start", "carry", "train")

    @property
    def holds_gil(self) -> bool:
        return True

    @property
    def resources(self) -> Resources:
        # Live agents take memory, so each run has a session of its own.
        return dataclasses.replace(super().resources, batches_runs=False)

    def key_parts(self, task: Task) -> object:
        """Returns what a stored result in this task depends on."""
        return self, np

    def start(self, task: Task, seeds: np.ndarray) -> list[bytes]:
        """Calls the wrapped `start` for each trial.

        Args:
          task: The first task of a curriculum.
          seeds: uint32 [trials, 2].

        Returns:
          A list with one untrained agent, pickled, for each trial.
        """
        rngs = [np.random.default_rng([*seed, 0]) for seed in seeds]
        return [cloudpickle.dumps(self.learner.start(task, rng)) for rng in rngs]

    def carry(self, agents: list[bytes | _Live], task: Task) -> list[bytes]:
        """Calls the wrapped `carry` for each trial.

        Args:
          agents: One agent, pickled, for each trial.
          task: The task that the agents are about to enter.

        Returns:
          A list of the agents as they enter `task`, pickled.
        """
        return [cloudpickle.dumps(self.learner.carry(_copy(agent), task)) for agent in agents]

    def train_each(
        self, agents: list[bytes], seeds: np.ndarray, stage: WholeStage
    ) -> list[tuple[bytes, Curve]]:
        task = stage.task.in_episodes(stage.episodes)

        def train(pickled: bytes, seed: np.ndarray) -> tuple[bytes, Curve]:
            rng = np.random.default_rng([*seed, 1])
            agent, returned = self.learner.train(pickle.loads(pickled), task, rng, stage.evaluation)
            curve = well_formed(returned, stage.episodes, stage.evaluation, ())
            return cloudpickle.dumps(agent) if stage.keep_agents else b"", curve

        return _map(train, agents, seeds)

    def advance_each(
        self,
        agents: list[bytes | _Live],
        plan: Plan,
        seeds: np.ndarray,
        *,
        done: np.ndarray,
        more: np.ndarray,
        lengths: np.ndarray,
    ) -> list[_Live]:
        def advance(live: bytes | _Live, seed: np.ndarray, steps: int, length: int) -> _Live:
            if isinstance(live, bytes):
                task = plan.tasks[0].in_steps(max(1, length))
                live = _Live(pickle.loads(live), task, np.random.default_rng([*seed, 1]))
            if (agent := self.learner.advance(*live, steps)) is None:
                raise CurveFault("gave None from advance, and not the agent")
            return live._replace(agent=agent)

        return _map(advance, agents, seeds, more.tolist(), lengths.tolist())

    def train_episodes(
        self, agent: bytes | _Live, tasks: Sequence[Task], seed: np.ndarray
    ) -> tuple[_Live, Sequence[Any]]:
        unpickled = agent.agent if isinstance(agent, _Live) else pickle.loads(agent)
        rng = np.random.default_rng([*seed, 1])
        unpickled, episodes = agent_and_episodes(self.learner.train_episodes(unpickled, tasks, rng))
        return _Live(unpickled, tasks[-1], rng), episodes

    def evaluate_each(
        self, agents: list[bytes | _Live], task: Task, seeds: np.ndarray, episodes: int
    ) -> list[float]:
        def evaluate(agent: bytes | _Live, seed: np.ndarray) -> float:
            rng = np.random.default_rng(seed)
            return one_number(self.learner.evaluate(_copy(agent), task, rng, episodes))

        return _map(evaluate, agents, seeds)

    def leaving(self, agents: list[bytes | _Live], plan: Plan) -> list[bytes]:
        return [_pickled(agent) if plan.keep_agents else b"" for agent in agents]


def _pickled(agent: bytes | _Live) -> bytes:
    return cloudpickle.dumps(agent.agent) if isinstance(agent, _Live) else agent


def _copy(agent: bytes | _Live) -> Agent:
    return pickle.loads(_pickled(agent))


def _map(function: Callable[..., Any], *columns: Iterable[Any]) -> list[Any]:
    """Like `map`, but an error becomes an `AgentError` that says which agent met it."""
    results = []
    for index, row in enumerate(zip(*columns, strict=True)):
        try:
            results.append(function(*row))
        except Exception as error:  # The learner is the user's code.
            raise AgentError(index) from error
    return results
