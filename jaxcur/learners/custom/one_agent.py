"""What users write: methods for one agent, which an adapter maps over many."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from jaxcur.envs.task import Task
from jaxcur.errors import InputError
from jaxcur.learners.custom.episode_session import EpisodeSession
from jaxcur.learners.custom.session import (
    AgentMap,
    EvaluationSession,
    OneAgentSession,
    stack_curves,
)
from jaxcur.learners.plan import Plan, WholeStage
from jaxcur.learners.protocol import Agent
from jaxcur.learners.session import Session, SessionStart, TrainedBatch
from jaxcur.learners.whole_stage import EpisodeLearner


class OneAgentLearner(Protocol):
    """`random` is a JAX key or a NumPy `Generator`, as the adapter says.

    For tasks in episodes it also has `train(agent, task, random, evaluation) -> (agent, Curve)`.
    For tasks in steps it has `advance(agent, task, random, steps) -> agent` and
    `evaluate(agent, task, random, episodes) -> mean return`. For a teacher it has `evaluate` and
    `train_episodes(agent, tasks, random) -> (agent, an Episode for each task)`.
    """

    def start(self, task: Task, random: Any, /) -> Agent: ...

    def carry(self, agent: Agent, task: Task, /) -> Agent: ...


class Adapter(EpisodeLearner, AgentMap):
    def __init__(self, learner: OneAgentLearner) -> None:
        self.learner: Any = learner
        own = (name for name in ("advance", "train_episodes") if hasattr(learner, name))
        self._require("start", "carry", next(own, "train"))

    def _require(self, *methods: str, why: str = "") -> None:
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
            raise InputError("a learner of your own is given one task at a time, and cannot mix")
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
        entering, trials = [agent for agents in batch for agent in agents], len(seeds)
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
