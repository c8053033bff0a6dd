"""Trains a stage's episodes in one call, with a learner that has the public `Learner.train`."""

import abc
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxcur.envs.task import Task
from jaxcur.errors import InputError
from jaxcur.learners.curves import CurveFault, Evaluation, checked_curve, split_curve
from jaxcur.learners.interface import BaseLearner, Resources
from jaxcur.learners.plan import Plan, WholeStage
from jaxcur.learners.protocol import Agents, Learner, Trained
from jaxcur.learners.session import Parent, Session, SessionStart, TrainedBatch, diverged_before


def train_whole_stage(
    learner: Learner, stage: WholeStage, parents: Sequence[Parent | None], seeds: np.ndarray
) -> list[TrainedBatch]:
    """Carries each item's agents into the stage's task, trains them, and checks their curves.

    Args:
      learner: The learner.
      stage: What to train on.
      parents: For each item of the batch, its agents so far, or None for untrained agents.
      seeds: uint32 [trials, 2], the same for every item.

    Returns:
      Every item once, in any order.

    Raises:
      CurveFault: If the learner gives a malformed curve.
    """
    batch = [
        learner.carry(parent.agents, stage.task) if parent else learner.start(stage.task, seeds)
        for parent in parents
    ]
    # A subclass that overrides `train` expects it to be called.
    if isinstance(learner, EpisodeLearner) and _has_default_train(learner):
        trained = learner.train_stage(batch, seeds, stage)
    else:
        trained = _through_train(learner, batch, seeds, stage)
    diverged = diverged_before(parents, len(seeds))
    indices = np.arange(diverged.size).reshape(diverged.shape)
    checked = []
    for items, agents, unchecked in trained:
        agent_indices = indices[list(items)].ravel()
        try:
            curve = checked_curve(
                unchecked, stage.episodes, stage.evaluation, diverged.ravel()[agent_indices]
            )
        except CurveFault as fault:
            fault.agent = int(agent_indices[fault.agent])
            raise
        checked.append(TrainedBatch(items, agents, curve))
    return checked


def _has_default_train(learner: Learner) -> bool:
    return getattr(learner.train, "__func__", None) is EpisodeLearner.train


def _through_train(
    learner: Learner, batch: Sequence[Agents], seeds: np.ndarray, stage: WholeStage
) -> Iterator[TrainedBatch]:
    """Trains a stage with the public `Learner.train`, and yields each item by itself."""
    if stage.evaluation and stage.keep_agents:
        raise InputError(f"{type(learner).__name__} cannot hand on an agent that it evaluates")
    trained = list(
        learner.train(batch, stage.task.lasting(stage.episodes), seeds, stage.evaluation)
    )
    if len(trained) != len(batch):
        raise ValueError(f"{len(trained)} results for a batch of {len(batch)}")
    for item, (agents, curve) in enumerate(trained):
        yield TrainedBatch([item], [agents], curve)


def _resources_of(learner: Learner) -> Resources:
    return Resources(holds_gil=learner.holds_gil, job_size=lambda plan: learner.job_size)


class _BothMetaclasses(type(BaseLearner), type(Learner)):  # type: ignore[misc]
    """Python needs this for a class whose two bases have different metaclasses."""


class EpisodeLearner(BaseLearner, Learner, metaclass=_BothMetaclasses):
    """A learner of jaxcur's that has sessions, and is also a public `Learner`."""

    @abc.abstractmethod
    def train_stage(
        self, batch: Sequence[Agents], seeds: np.ndarray, stage: WholeStage
    ) -> Iterable[TrainedBatch]:
        """Like `train`, but the items may come in any order, and their curves in shared arrays."""

    def train(
        self, batch: Sequence[Agents], task: Task, seeds: np.ndarray, evaluation: Evaluation | None
    ) -> Trained:
        """Trains the agents of several curricula for `task.episodes` episodes in one task.

        Args:
          batch: One item for each curriculum. An item is the agents from `start` or `carry`.
          task: The task to train in.
          seeds: uint32 [trials, 2], the same for every item.
          evaluation: When to evaluate the greedy policy, or None for no evaluations. With an
            evaluation, the agents may come back as None, since only a final task is evaluated.

        Returns:
          For each item, in order, the trained agents and a `Curve` whose fields have a leading
          axis of trials.
        """
        stage = WholeStage(
            task=task, episodes=task.episodes, evaluation=evaluation, keep_agents=not evaluation
        )
        results: dict[int, Any] = {}
        for items, agents, curve in self.train_stage(batch, seeds, stage):
            pairs = zip(agents, split_curve(curve, len(items)), strict=True)
            results.update(zip(items, pairs, strict=True))
        return [results[item] for item in range(len(batch))]

    @property
    def resources(self) -> Resources:
        return _resources_of(self)


class WrappedLearner(BaseLearner):
    """Gives a user's `Learner` the internal interface. It trains only whole stages."""

    def __init__(self, learner: Learner) -> None:
        self._learner = learner

    def check_plan(self, plan: Plan | WholeStage) -> None:
        if isinstance(plan, WholeStage):
            return
        if plan.reports_episodes:
            raise InputError(
                "a teacher needs a learner with train_episodes, in JaxLearner or PythonLearner; or "
                "use jaxcur.Teacher in a training loop of your own"
            )
        raise InputError(
            "steps, until, total_steps and mixtures need a learner that jaxcur can pause: a "
            "built-in one, or your own in JaxLearner or PythonLearner"
        )

    def session(self, start: SessionStart) -> Session:
        raise InputError("this learner cannot be evaluated apart from its training")

    def remembered(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return self._learner.remembered(names)

    def key_parts(self, task: Task) -> object:
        """Returns what a stored result in this task depends on."""
        return self._learner

    @property
    def resources(self) -> Resources:
        return _resources_of(self._learner)
