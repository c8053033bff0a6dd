"""What `JaxLearner` and `PythonLearner` share: they run a user's methods for one agent on many.

An `Adapter` checks that the user's object has the methods that a plan needs. Its sessions call
those methods through the `AgentMap` that each of the two learners implements.
"""

import abc
import contextlib
import pickle
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import cloudpickle
import jax
import numpy as np

from jaxcur.envs.task import Task
from jaxcur.errors import InputError
from jaxcur.learners.curves import Curve, CurveFault, Evaluation, checked_curve
from jaxcur.learners.plan import Plan, WholeStage
from jaxcur.learners.protocol import Agent
from jaxcur.learners.session import (
    AdvanceResult,
    AgentError,
    Session,
    SessionStart,
    TrainedBatch,
    derived_seeds,
)
from jaxcur.learners.whole_stage import EpisodeLearner
from jaxcur.tasks.buffer import Episodes, TaskBuffer
from jaxcur.teachers.scores import Episode

_EPISODES_IN_A_CALL = 16


class AgentMap(abc.ABC):
    """Maps each of the user's methods over a list of agents. `seeds` has a row for each agent."""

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
        """Trains each agent for more steps. It may change the agents that it is given.

        Args:
          agents: The agents.
          plan: The stage's plan.
          seeds: uint32 [agents, 2].
          done: [agents] the steps so far in this stage.
          more: [agents] the steps to take now.
          lengths: [agents] the steps for which the stage is planned.

        Returns:
          The trained agents.
        """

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
    """The session of a user's learner in a search, which calls its `advance` and `evaluate`."""

    def __init__(self, agent_map: AgentMap, start: SessionStart) -> None:
        super().__init__(start)
        self._agent_map = agent_map
        self._seeds = start.agent_seeds
        task = self._entered_task()
        items = [
            agent_map.carry(parent.agents, task) if parent else agent_map.start(task, start.seeds)
            for parent in start.parents
        ]
        self._agents = [agent for agents in items for agent in agents]
        self._steps = np.zeros(len(self._agents), np.int64)
        self._episodes = np.zeros(len(self._agents), np.int64)
        self._diverged = np.zeros(len(self._agents), bool)
        self.evaluation_steps[:] = np.nan

    def _entered_task(self) -> Task:
        return self._agent_map.task_for_advance(self.start.plan)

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
            trained = self._agent_map.advance_each(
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
            chosen = (
                chosen if task in self.start.plan.tasks else self._agent_map.carry(chosen, task)
            )
            return self._mean_returns(chosen, task, seeds, episodes)

    def _mean_returns(
        self, agents: list[Agent], task: Task, seeds: np.ndarray, episodes: int
    ) -> np.ndarray:
        return np.array(self._agent_map.evaluate_each(agents, task, seeds, episodes))

    def finish(self) -> list[TrainedBatch]:
        return self._one_batch(
            self._agent_map.leaving(self._agents, self.start.plan), self._diverged
        )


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
        curves = [curve for _, curve in self._agent_map.train_each(agents, seeds, stage)]
        had_diverged = np.zeros(len(agents), bool)
        curve = checked_curve(stack_curves(curves), stage.episodes, stage.evaluation, had_diverged)
        return (curve.returns if curve.evaluations is None else curve.evaluations)[:, 0]


def stack_curves(curves: Sequence[Curve]) -> Curve:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *curves)


@contextlib.contextmanager
def among(indices: np.ndarray) -> Iterator[None]:
    """Turns a failed agent's position in `indices` into its index in the session."""
    try:
        yield
    except (AgentError, CurveFault) as error:
        error.agent = int(indices[error.agent])
        raise


class EpisodeSession(OneAgentSession):
    """The session of a user's learner under a teacher, which calls its `train_episodes`.

    Episodes are played whole, so the steps by which one passes a stop count towards the next call.
    """

    def __init__(self, agent_map: AgentMap, start: SessionStart) -> None:
        super().__init__(agent_map, start)
        self._longest = max(task.max_steps for task in start.plan.tasks)

    def advance(
        self, steps: np.ndarray, episodes: np.ndarray, tasks: Sequence[TaskBuffer]
    ) -> AdvanceResult:
        ended = []
        task_probs = self._task_probs(tasks)
        for index, stop in enumerate(steps.tolist()):
            rows = []
            try:
                while (room := stop - self._steps[index]) > 0:
                    count = np.clip(room // self._longest, 1, _EPISODES_IN_A_CALL)
                    rows.append(self._train_once(index, count, task_probs[index]))
            except CurveFault as fault:
                raise CurveFault(str(fault), index) from None
            except Exception as error:  # The learner is the user's code.
                raise AgentError(index) from error
            ended.append(Episodes.from_rows(rows))
        return AdvanceResult(np.minimum(self._steps, steps), self._episodes.copy(), ended)

    def _train_once(self, index: int, count: int, probs: np.ndarray) -> np.ndarray:
        """Trains one agent on `count` drawn tasks, and returns rows for `Episodes.from_rows`."""
        (seed,) = derived_seeds(self._seeds[[index]], self._episodes[[index]])
        tasks = self.start.plan.tasks
        drawn = np.random.default_rng([*seed, 2]).choice(len(tasks), count, p=probs)
        chosen = [tasks[task_index] for task_index in drawn]
        self._agents[index], episodes = self._agent_map.train_episodes(
            self._agents[index], chosen, seed
        )
        rows = np.column_stack([drawn, _rows(episodes, count), np.full(count, np.nan)])
        # An episode counts as a step at least, or the budget might never be spent.
        self._steps[index] += int(np.maximum(rows[:, 2], 1).sum())
        self._episodes[index] += count
        return rows

    def to_arrays(self) -> dict[str, np.ndarray]:
        pickled = cloudpickle.dumps(self._agent_map.leaving(self._agents, self.start.plan))
        counts = np.array([self._steps, self._episodes])
        return {"pickle": np.frombuffer(pickled, np.uint8), "counts": counts}

    def from_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._agents = pickle.loads(arrays["pickle"].tobytes())
        self._steps, self._episodes = arrays["counts"].copy()


def _rows(episodes: Sequence[Any], count: int) -> np.ndarray:
    """Checks the episodes that a user's learner reports, and returns them as [count, 4] numbers."""
    try:
        rows = np.array([Episode(*episode)[:4] for episode in episodes], float).reshape(-1, 4)
    except (TypeError, ValueError):
        raise CurveFault(f"gave {episodes!r:.60} and not a list of jaxcur.Episode") from None
    if len(rows) != count:
        raise CurveFault(f"gave {len(rows)} episodes for {count} tasks")
    if not (np.isfinite(rows[:, :2]).all() and (rows[:, 1] >= 0).all()):
        raise CurveFault("gave an episode whose return or length is not finite, or below 0 steps")
    return rows


class OneAgentLearner(Protocol):
    """What a user writes: the methods for one agent.

    Every such learner has `start` and `carry`. Its `random` is a JAX key in a `JaxLearner`, and a
    NumPy `Generator` in a `PythonLearner`. Those classes list the methods that train.
    """

    def start(self, task: Task, random: Any, /) -> Agent: ...

    def carry(self, agent: Agent, task: Task, /) -> Agent: ...


class Adapter(EpisodeLearner, AgentMap):
    """A learner that is made of a user's `OneAgentLearner`."""

    def __init__(self, learner: OneAgentLearner) -> None:
        self.learner: Any = learner
        trainers = (name for name in ("advance", "train_episodes") if hasattr(learner, name))
        self._require("start", "carry", next(trainers, "train"))

    def _require(self, *methods: str, why: str = "") -> None:
        """Raises an `InputError`, ending in `why`, if the user's learner lacks a method."""
        for method in methods:
            if not callable(getattr(self.learner, method, None)):
                name = type(self.learner).__name__
                raise InputError(f"the learner {name} needs a method {method!r}{why}")

    @property
    def has_schedule(self) -> bool:
        return False

    def check_plan(self, plan: Plan | WholeStage) -> None:
        if isinstance(plan, WholeStage):
            return self._require("train", why=" for a task in episodes")
        if plan.reports_episodes:
            why = " for a teacher; or use jaxcur.Teacher in a training loop of your own"
            return self._require("train_episodes", "evaluate", why=why)
        if len(plan.tasks) > 1:
            raise InputError(
                "a learner of your own is given one task at a time, and cannot mix several tasks "
                "in one stage"
            )
        # Pausing `train` would take a call for each part, and each call starts its schedules again.
        self._require(
            "advance",
            why=(
                " for steps, until or total_steps, since `train` cannot be paused; add "
                "advance(agent, task, random, steps) and evaluate(agent, task, random, episodes), "
                "and give each task steps"
            ),
        )
        self._require("evaluate", why=" beside advance")
        if not plan.in_steps:
            raise InputError(
                "until and total_steps pause the learner, which `advance` allows and `train` does "
                "not; give the task steps in place of episodes"
            )

    def train_stage(
        self, batch: Sequence[list[Agent]], seeds: np.ndarray, stage: WholeStage
    ) -> list[TrainedBatch]:
        entering = [agent for agents in batch for agent in agents]
        trials = len(seeds)
        trained = self.train_each(entering, np.tile(seeds, (len(batch), 1)), stage)
        items = (zip(*trained[i : i + trials], strict=True) for i in range(0, len(trained), trials))
        return [
            TrainedBatch([item], [list(agents)], stack_curves(curves))
            for item, (agents, curves) in enumerate(items)
        ]

    def session(self, start: SessionStart) -> Session:
        if start.plan.reports_episodes:
            return EpisodeSession(self, start)
        if hasattr(self.learner, "advance"):
            return OneAgentSession(self, start)
        return EvaluationSession(self, start)
