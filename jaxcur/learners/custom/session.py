"""The session of a user's learner, for a plan in phases."""

import abc
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxcur.envs.task import Task
from jaxcur.learners.curve_checks import checked_curve
from jaxcur.learners.curves import Curve
from jaxcur.learners.plan import Evaluation, Plan
from jaxcur.learners.protocol import Agent
from jaxcur.learners.seeds import derived_seeds
from jaxcur.learners.session import (
    AdvanceResult,
    AgentError,
    CurveFault,
    Session,
    SessionStart,
    TrainedBatch,
)

_CHUNKS = np.array([1, 8, 64, 512])  # Of episodes. Few sizes mean few compilations.


class AgentMap(abc.ABC):
    """Maps each of the user's methods over a list of agents. `seeds` has a row for each."""

    @abc.abstractmethod
    def start(self, task: Task, seeds: np.ndarray) -> list[Agent]: ...

    @abc.abstractmethod
    def carry(self, agents: list[Agent], task: Task) -> list[Agent]: ...

    @abc.abstractmethod
    def train_each(
        self, agents: list[Agent], seeds: np.ndarray, plan: Plan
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
    """Calls the learner's `advance` or, if `chunked`, its `train` for a few episodes at a time."""

    def __init__(self, each: AgentMap, start: SessionStart, *, chunked: bool) -> None:
        super().__init__(start)
        self._each, self._chunked, self._seeds = each, chunked, start.agent_seeds
        task = start.plan.tasks[0] if chunked else each.task_for_advance(start.plan)
        items = [
            each.carry(parent.agents, task) if parent else each.start(task, start.seeds)
            for parent in start.parents
        ]
        self._agents = [agent for agents in items for agent in agents]
        self._steps, self._episodes = np.zeros((2, len(self._agents)), np.int64)
        self._diverged = np.zeros(len(self._agents), bool)
        self.evaluation_steps[:] = np.nan

    def _get(self, indices: np.ndarray) -> list[Agent]:
        return [self._agents[index] for index in indices]

    def _put(self, indices: np.ndarray, agents: Sequence[Agent]) -> None:
        for index, agent in zip(indices, agents, strict=True):
            self._agents[index] = agent

    def advance(self, steps: np.ndarray, episodes: np.ndarray) -> AdvanceResult:
        if self._chunked:
            return self._train_in_chunks(steps, episodes)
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

    def _train_in_chunks(self, steps: np.ndarray, episodes: np.ndarray) -> AdvanceResult:
        """The steps by which an episode passes the stop count towards the next call."""
        tasks = self.start.plan.tasks
        while (going := (self._steps < steps) & (self._episodes < episodes)).any():
            room = np.minimum(
                (steps - self._steps) // tasks[0].max_steps, episodes - self._episodes
            )
            sizes = _CHUNKS[np.searchsorted(_CHUNKS[1:], room, "right")]
            for size in np.unique(sizes[going]).tolist():
                chosen = np.flatnonzero(going & (sizes == size))
                seeds = derived_seeds(self._seeds[chosen], self._episodes[chosen])
                plan = Plan(tasks=tasks, length=size)
                agents, curve = self._train(chosen, self._get(chosen), seeds, plan)
                self._put(chosen, agents)
                # An episode counts as a step at least, or the budget might never be spent.
                self._steps[chosen] += np.maximum(curve.actions, 1).sum(axis=1, dtype=np.int64)
                self._episodes[chosen] += size
                self._diverged[chosen] = curve.diverged
        return AdvanceResult(np.minimum(self._steps, steps), self._episodes.copy())

    def _train(
        self, indices: np.ndarray, agents: list[Agent], seeds: np.ndarray, plan: Plan
    ) -> tuple[Sequence[Agent], Curve]:
        with among(indices):
            after, curves = zip(*self._each.train_each(agents, seeds, plan), strict=True)
            curve, before = stack_curves(curves), self._diverged[indices]
            return after, checked_curve(curve, plan.length, plan.evaluation, before)

    def evaluate(
        self, task: Task, agents: np.ndarray, seeds: np.ndarray, episodes: int
    ) -> np.ndarray:
        chosen = self._get(agents)
        with among(agents):
            chosen = chosen if task in self.start.plan.tasks else self._each.carry(chosen, task)
            if not self._chunked:
                return np.array(self._each.evaluate_each(chosen, task, seeds, episodes))
        # `train` evaluates only after an episode, so a copy of each agent learns for one.
        plan = Plan(tasks=(task,), length=1, evaluation=Evaluation(1, episodes), keep_agents=False)
        _, curve = self._train(agents, chosen, seeds, plan)
        return (curve.returns if curve.evaluations is None else curve.evaluations)[:, 0]

    def finish(self) -> list[TrainedBatch]:
        return self._one_batch(self._each.leaving(self._agents, self.start.plan), self._diverged)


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
