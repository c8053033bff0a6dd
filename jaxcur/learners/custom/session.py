"""The session of a user's learner in a search."""

import abc
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxcur.envs.task import Task
from jaxcur.learners.curve_checks import checked_curve
from jaxcur.learners.curves import Curve
from jaxcur.learners.plan import Evaluation, Plan, WholeStage
from jaxcur.learners.protocol import Agent
from jaxcur.learners.session import (
    AdvanceResult,
    AgentError,
    CurveFault,
    Session,
    SessionStart,
    TrainedBatch,
)
from jaxcur.tasks.buffer import TaskBuffer


class AgentMap(abc.ABC):
    """Maps each of the user's methods over a list of agents. `seeds` has a row for each."""

    @abc.abstractmethod
    def start(self, task: Task, seeds: np.ndarray) -> list[Agent]: ...

    @abc.abstractmethod
    def carry(self, agents: list[Agent], task: Task) -> list[Agent]: ...

    @abc.abstractmethod
    def train_each(
        self, agents: list[Agent], seeds: np.ndarray, stage: WholeStage
    ) -> list[tuple[Agent, Curve]]: ...

    @abc.abstractmethod
    def advance_each(
        self,
        agents: list[Agent],
        plan: Plan,
        seeds: np.ndarray,
        *,
        done: np.ndarray,
        more: np.ndarray,
        lengths: np.ndarray,
    ) -> list[Agent]:
        """Trains for `more` steps, after `done` in this stage. It may change the agents given."""

    @abc.abstractmethod
    def evaluate_each(
        self, agents: list[Agent], task: Task, seeds: np.ndarray, episodes: int
    ) -> list[float]: ...

    @abc.abstractmethod
    def train_episodes(
        self, agent: Agent, tasks: Sequence[Task], seed: np.ndarray
    ) -> tuple[Agent, Sequence[Any]]:
        """Trains one agent for an episode in each task. It may change the agent given."""

    def task_for_advance(self, plan: Plan) -> Task:
        """Returns the task that `start` and `carry` get before `advance`."""
        return plan.tasks[-1]

    def leaving(self, agents: list[Agent], plan: Plan) -> list[Agent]:
        """Returns the agents in the form that `carry` takes."""
        return agents


class OneAgentSession(Session):
    """Calls the learner's `advance` and `evaluate`."""

    def __init__(self, each: AgentMap, start: SessionStart) -> None:
        super().__init__(start)
        self._each, self._seeds = each, start.agent_seeds
        task = self._entered_task()
        items = [
            each.carry(parent.agents, task) if parent else each.start(task, start.seeds)
            for parent in start.parents
        ]
        self._agents = [agent for agents in items for agent in agents]
        self._steps, self._episodes = np.zeros((2, len(self._agents)), np.int64)
        self._diverged = np.zeros(len(self._agents), bool)
        self.evaluation_steps[:] = np.nan

    def _entered_task(self) -> Task:
        return self._each.task_for_advance(self.start.plan)

    def _get(self, indices: np.ndarray) -> list[Agent]:
        return [self._agents[index] for index in indices]

    def _put(self, indices: np.ndarray, agents: Sequence[Agent]) -> None:
        for index, agent in zip(indices, agents, strict=True):
            self._agents[index] = agent

    def advance(
        self, steps: np.ndarray, episodes: np.ndarray, tasks: Sequence[TaskBuffer]
    ) -> AdvanceResult:
        behind = np.flatnonzero(steps > self._steps)
        with among(behind):
            trained = self._each.advance_each(
                self._get(behind),
                self.start.plan,
                self._seeds[behind],
                done=self._steps[behind],
                more=(steps - self._steps)[behind],
                lengths=self.start.lengths[behind],
            )
        self._put(behind, trained)
        self._steps = steps.copy()
        return AdvanceResult(steps, self._episodes)

    def evaluate(
        self, task: Task, agents: np.ndarray, seeds: np.ndarray, episodes: int
    ) -> np.ndarray:
        chosen = self._get(agents)
        with among(agents):
            chosen = chosen if task in self.start.plan.tasks else self._each.carry(chosen, task)
            return self._mean_returns(chosen, task, seeds, episodes)

    def _mean_returns(
        self, agents: list[Agent], task: Task, seeds: np.ndarray, episodes: int
    ) -> np.ndarray:
        return np.array(self._each.evaluate_each(agents, task, seeds, episodes))

    def finish(self) -> list[TrainedBatch]:
        return self._one_batch(self._each.leaving(self._agents, self.start.plan), self._diverged)


class EvaluationSession(OneAgentSession):
    """Scores the trained agents of a learner that has only `train`, as a search's report does."""

    def _entered_task(self) -> Task:
        return self.start.plan.tasks[0]

    def advance(
        self, steps: np.ndarray, episodes: np.ndarray, tasks: Sequence[TaskBuffer]
    ) -> AdvanceResult:
        raise TypeError("a learner that has only `train` cannot be paused")

    def _mean_returns(
        self, agents: list[Agent], task: Task, seeds: np.ndarray, episodes: int
    ) -> np.ndarray:
        # `train` evaluates only after an episode, so a copy of each agent learns for one.
        stage = WholeStage(
            task=task, episodes=1, evaluation=Evaluation(1, episodes), keep_agents=False
        )
        curves = [curve for _, curve in self._each.train_each(agents, seeds, stage)]
        had_diverged = np.zeros(len(agents), bool)
        curve = checked_curve(stack_curves(curves), stage.episodes, stage.evaluation, had_diverged)
        return (curve.returns if curve.evaluations is None else curve.evaluations)[:, 0]


def stack_curves(curves: Sequence[Curve]) -> Curve:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *curves)


@contextlib.contextmanager
def among(indices: np.ndarray) -> Iterator[None]:
    """Turns a failed agent's place among `indices` into its place in the session."""
    try:
        yield
    except (AgentError, CurveFault) as error:
        error.agent = int(indices[error.agent])
        raise
