"""Learners with the public `Learner.train`, which trains a stage's episodes in one call."""

import abc
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxcur.envs.task import Task
from jaxcur.errors import InputError
from jaxcur.learners.curve_checks import checked_curve
from jaxcur.learners.curves import split_curve
from jaxcur.learners.interface import BaseLearner
from jaxcur.learners.plan import Evaluation, Plan
from jaxcur.learners.protocol import Agents, Learner, Trained
from jaxcur.learners.session import (
    AdvanceResult,
    CurveFault,
    Session,
    SessionStart,
    TrainedBatch,
)

TrainStage = Callable[[Sequence[Agents], np.ndarray, Plan], Iterable[TrainedBatch]]


class WholeStageSession(Session):
    """For a plan without phases. Its one `advance` trains the stage to its end."""

    def __init__(self, learner: Learner, train: TrainStage, start: SessionStart) -> None:
        super().__init__(start)
        self._learner, self._train, self._trained = learner, train, list[TrainedBatch]()

    def advance(self, steps: np.ndarray, episodes: np.ndarray) -> AdvanceResult:
        (plan, parents, seeds, *_), learner = self.start, self._learner
        (task,), before = plan.tasks, self.start.diverged
        batch = [
            learner.carry(p.agents, task) if p else learner.start(task, seeds) for p in parents
        ]
        indices = np.arange(before.size).reshape(before.shape)
        taken = np.zeros(before.size, np.int64)
        for items, agents, given in self._train(batch, seeds, plan):
            own = indices[list(items)].ravel()
            try:
                curve = checked_curve(given, plan.length, plan.evaluation, before.ravel()[own])
            except CurveFault as fault:
                fault.agent = int(own[fault.agent])
                raise
            self._trained.append(TrainedBatch(items, agents, curve))
            taken[own] = curve.actions.sum(axis=1, dtype=np.int64)
        return AdvanceResult(taken, np.full(before.size, plan.length))

    def evaluate(
        self, task: Task, agents: np.ndarray, seeds: np.ndarray, episodes: int
    ) -> np.ndarray:
        raise TypeError("in a plan without phases, the learner evaluates as it trains")

    def finish(self) -> list[TrainedBatch]:
        return self._trained


def _through_train(
    learner: Learner, batch: Sequence[Agents], seeds: np.ndarray, plan: Plan
) -> Iterator[TrainedBatch]:
    if plan.evaluation and plan.keep_agents:
        raise InputError(f"{type(learner).__name__} cannot hand on an agent that it evaluates")
    trained = list(learner.train(batch, plan.tasks[0].lasting(plan.length), seeds, plan.evaluation))
    if len(trained) != len(batch):
        raise ValueError(f"{len(trained)} results for a batch of {len(batch)}")
    for item, (agents, curve) in enumerate(trained):
        yield TrainedBatch([item], [agents], curve)


class EpisodeLearner(BaseLearner, Learner):
    """A learner of jaxcur's that can follow any plan, and is also a public `Learner`."""

    @abc.abstractmethod
    def train_stage(
        self, batch: Sequence[Agents], seeds: np.ndarray, plan: Plan
    ) -> Iterable[TrainedBatch]:
        """Follows a plan without phases. It yields the items in any order."""

    @abc.abstractmethod
    def resumable_session(self, start: SessionStart) -> Session:
        """Returns a session for a plan in phases."""

    def session(self, start: SessionStart) -> Session:
        if start.plan.in_phases:
            return self.resumable_session(start)
        if getattr(self.train, "__func__", None) is EpisodeLearner.train:
            return WholeStageSession(self, self.train_stage, start)
        # A subclass that overrides `train` expects it to be called.
        return WholeStageSession(self, functools.partial(_through_train, self), start)

    def train(
        self, batch: Sequence[Agents], task: Task, seeds: np.ndarray, evaluation: Evaluation | None
    ) -> Trained:
        plan = Plan(
            tasks=(task,), length=task.episodes, evaluation=evaluation, keep_agents=not evaluation
        )
        results: dict[int, Any] = {}
        for items, agents, curve in self.train_stage(batch, seeds, plan):
            pairs = zip(agents, split_curve(curve, len(items)), strict=True)
            results.update(zip(items, pairs, strict=True))
        return [results[item] for item in range(len(batch))]


class WrappedLearner(BaseLearner):
    """Gives a user's `Learner` the internal interface."""

    def __init__(self, learner: Learner) -> None:
        self._learner = learner

    def check_plan(self, plan: Plan) -> None:
        if plan.reports_episodes:
            raise InputError(
                "a teacher needs a learner with train_episodes, in JaxLearner or PythonLearner; or "
                "use jaxcur.Teacher in a training loop of your own"
            )
        if plan.in_phases:
            raise InputError(
                "steps, until, total_steps and mixtures need a learner that jaxcur can pause: a "
                "built-in one, or your own in JaxLearner or PythonLearner"
            )

    def session(self, start: SessionStart) -> Session:
        if start.plan.in_phases:
            raise InputError("this learner cannot be evaluated apart from its training")
        train = functools.partial(_through_train, self._learner)
        return WholeStageSession(self._learner, train, start)

    def remembered(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return self._learner.remembered(names)

    def dependencies(self, task: Task) -> object:
        return self._learner

    @property
    def job_size(self) -> int:
        return self._learner.job_size

    @property
    def holds_gil(self) -> bool:
        return self._learner.holds_gil
