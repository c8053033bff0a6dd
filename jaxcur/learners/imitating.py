"""What exploration needs of a learner, so that it can find solutions and teach them."""

from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np

from jaxcur.envs.task import Task

if TYPE_CHECKING:
    from jaxcur.learners.ppo.algorithm import Algorithm, Weights
    from jaxcur.learners.ppo.imitation import Examples
    from jaxcur.learners.ppo.vector_env import VectorEnv


@runtime_checkable
class ImitatingLearner(Protocol):
    """A learner whose sessions are `ImitatingSession`s."""

    def acting(self, tasks: tuple[Task, ...]) -> "tuple[Algorithm, VectorEnv]":
        """Returns its policy and the tasks' environment, for an explorer to step by itself."""

    def inputs(self, task: Task, variables: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """Returns the network's inputs for the observations and action masks of [steps, ...]."""


@runtime_checkable
class ImitatingSession(Protocol):
    """The session of one agent."""

    def current_weights(self) -> "Weights": ...

    def imitate(self, batch: "Examples", minibatches: int, *, fits_spread: bool = False) -> None:
        """Clones the behaviour in the first `minibatches` of the batch."""
