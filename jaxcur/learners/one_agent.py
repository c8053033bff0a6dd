"""What users write: methods for one agent, which the adapters lift to the `Learner` protocol."""

from collections.abc import Sequence
from typing import Any, Protocol

import jax
import numpy as np

from jaxcur.domains.arrays import Tree
from jaxcur.domains.task import Task
from jaxcur.errors import InputError
from jaxcur.learners.plan import Evaluation
from jaxcur.learners.protocol import Agent
from jaxcur.results.curves import Curve


class OneAgentLearner(Protocol):
    """`random` is a JAX key or a NumPy `Generator`, as the adapter says."""

    def start(self, task: Task, random: Any, /) -> Agent: ...

    def carry(self, agent: Agent, task: Task, /) -> Agent: ...

    def train(
        self, agent: Agent, task: Task, random: Any, evaluation: Evaluation | None, /
    ) -> tuple[Agent, Curve]: ...


def complete(learner: OneAgentLearner) -> OneAgentLearner:
    for method in ("start", "carry", "train"):
        if not callable(getattr(learner, method, None)):
            raise InputError(f"the learner {type(learner).__name__} needs a method {method!r}")
    return learner


def stack(trees: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
