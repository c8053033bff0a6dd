"""What users write: methods for one agent, which the adapters lift to the `Learner` protocol."""

import abc
from collections.abc import Sequence
from typing import Any, Protocol

import jax
import numpy as np

from jaxcur.domains.task import Task
from jaxcur.errors import InputError, warn
from jaxcur.learners.custom.session import SessionInPieces
from jaxcur.learners.plan import PhasedPlan, Plan
from jaxcur.learners.protocol import Agent
from jaxcur.learners.session import Entry, PausingLearner, Session
from jaxcur.xla.arrays import Tree


class OneAgentLearner(Protocol):
    """`random` is a JAX key or a NumPy `Generator`, as the adapter says.

    For tasks in episodes it also has `train(agent, task, random, evaluation) -> (agent, Curve)`.
    For tasks in steps it has `advance(agent, task, random, steps) -> agent` and
    `evaluate(agent, task, random, episodes) -> mean return`.
    """

    def start(self, task: Task, random: Any, /) -> Agent: ...

    def carry(self, agent: Agent, task: Task, /) -> Agent: ...


class Adapter(PausingLearner):
    def __init__(self, learner: OneAgentLearner) -> None:
        self.learner: Any = learner
        self._require("start", "carry", "advance" if hasattr(learner, "advance") else "train")

    def _require(self, *methods: str, why: str = "") -> None:
        for method in methods:
            if not callable(getattr(self.learner, method, None)):
                name = type(self.learner).__name__
                raise InputError(f"the learner {name} needs a method {method!r}{why}")

    def check_plan(self, plan: Plan | PhasedPlan, task: Task) -> None:
        if isinstance(plan, Plan):
            return self._require("train", why=" for a task in episodes")
        if len(plan.tasks) > 1:
            raise InputError("a learner of your own is given one task at a time, and cannot mix")
        if self._advances and plan.in_steps:
            return self._require("evaluate", why=" beside advance")
        self._require("train", why=" for a task in episodes")
        warn(
            "without `advance` and tasks in steps, the learner's `train` is called for a few "
            "episodes at a time, so a schedule that follows task.episodes starts again in each call"
        )

    @property
    def _advances(self) -> bool:
        return hasattr(self.learner, "advance")

    def session(self, entry: Entry) -> Session:
        if self._advances and entry.plan.in_steps:
            return self.own_session(entry)
        return SessionInPieces(self, entry)

    @abc.abstractmethod
    def own_session(self, entry: Entry) -> Session:
        """Returns one that calls `advance` and `evaluate`."""


def stack(trees: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
