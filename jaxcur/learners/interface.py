"""The interface through which the rest of jaxcur uses any learner.

Every learner is a `BaseLearner`. The protocols after it are for what only some learners do. A
learner that can train a `WholeStage` is also a public `Learner`.
"""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np

from jaxcur.envs.task import Task
from jaxcur.errors import InputError
from jaxcur.learners.plan import Plan, WholeStage
from jaxcur.learners.protocol import Agents
from jaxcur.learners.session import Session, SessionStart
from jaxcur.limits import Needs
from jaxcur.storage.archive import Archive
from jaxcur.validation import Schema

if TYPE_CHECKING:
    from jaxcur.learners.ppo.algorithm import Algorithm, Weights
    from jaxcur.learners.ppo.session import Examples
    from jaxcur.learners.ppo.vector_env import VectorEnv


AgentCount = Callable[[Plan | WholeStage], int]
MemoryEstimate = Callable[[Sequence[Task], int], Needs]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Resources:
    """Tells the scheduler which workers to use, and how to cut the work into jobs.

    The record is read before a device is chosen. So whatever depends on the thread's device, or is
    slow to work out, is a function.

    Attributes:
      holds_gil: Whether training needs processes rather than threads to use several cores.
      uses_accelerator: Whether the learner can train on JAX's accelerator.
      jobs_for_a_card: How many jobs may use one GPU at the same time.
      batches_runs: Whether several runs of one stage should always share a session. If not, they
        share one only where they train side by side.
      runs_side_by_side: Returns how many runs, in any tasks, can share one call to the device
        through `xla/dynamic_batching.py`.
      job_size: Returns how many agents with this plan a worker should take at once.
      agents_worth_a_card: Returns how many agents with this plan must train at once for a GPU to
        beat a CPU with many cores.
      memory_needs: `memory_needs(stages, length)` estimates the bytes that one agent takes to
        train for `length` in the last of the tasks `stages`, after the others.
    """

    holds_gil: bool = False
    uses_accelerator: bool = True
    jobs_for_a_card: int = 1
    batches_runs: bool = True
    runs_side_by_side: Callable[[], int] = lambda: 1
    job_size: AgentCount = lambda plan: 1
    agents_worth_a_card: AgentCount = lambda plan: 1
    memory_needs: MemoryEstimate = lambda stages, length: {}


class _ListsNamesForUsers(abc.ABCMeta):
    """Keeps jaxcur's own calls to a learner out of `help` for a class with `_names_for_users`."""

    def __dir__(cls) -> list[str]:
        names = super().__dir__()
        shown = cls.__dict__.get("_names_for_users")
        return [name for name in names if shown is None or name in shown or name.startswith("_")]


class BaseLearner(metaclass=_ListsNamesForUsers):
    """A learning algorithm. A new learner has to write `session` and `check_plan`."""

    kind = ""  # A built-in learner's name in `kinds.py`.
    rollout_steps = 1  # The number of steps that an agent learns from at a time.
    is_vectorized = False  # Whether an agent plays many episodes at once.
    has_value_errors = False  # Whether episodes can report their value errors.

    @abc.abstractmethod
    def session(self, start: SessionStart) -> Session:
        """Returns a batch of agents at the start of a stage, which the caller then advances."""

    @abc.abstractmethod
    def check_plan(self, plan: Plan | WholeStage) -> None:
        """Raises an `InputError` with the reason if the learner cannot follow the plan."""

    @property
    def resources(self) -> Resources:
        """What the learner needs of the machine."""
        return Resources()

    @property
    def has_schedule(self) -> bool:
        """Whether what an agent does at a step depends on how many steps are planned."""
        return True

    def for_tasks(self, tasks: Sequence[Task]) -> "BaseLearner":
        """Returns the same learner for an experiment of these tasks."""
        return self

    def remembered(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Drops the first tasks of a curriculum, as far as they leave no trace in an agent."""
        return names

    def evaluation_episodes(self, task: Task) -> int:
        """Returns how many episodes one evaluation of a session has by default."""
        return 10


@runtime_checkable
class SavesPolicies(Protocol):
    """A learner whose agents can be written as policy files. Any other's agents are pickled."""

    def policy(self, agents: Agents, task: Task) -> Archive:
        """Returns the first trial's agent as it acts in `task`."""


@runtime_checkable
class HasSettings(Protocol):
    """A learner that an `[agent]` table describes."""

    @property
    def settings(self) -> Schema:
        """The table as it was given."""

    def resolved_settings(self) -> dict[str, Any]:
        """Returns the table, with each default that depends on the tasks filled in."""

    def with_settings(self, changes: Mapping[str, Any]) -> BaseLearner:
        """Returns the same learner with other values for some keys of the table."""


@runtime_checkable
class HasNetwork(Protocol):
    """A learner whose network jaxcur builds and feeds, and so can start from a saved policy."""

    @property
    def own_network(self) -> object:
        """The user's network in place of the built-in one, or None."""

    @property
    def bounds(self) -> Mapping[str, tuple[float, float]] | None:
        """The bounds by which observations are scaled, if they replace the tasks' own."""

    def starting_from(self, policy: Archive) -> dict[str, Any]:
        """Returns the `[agent]` settings that the learner needs to start from this policy."""


@runtime_checkable
class HasShorterRuns(Protocol):
    """A learner for which a short `WholeStage` can begin exactly as a long one does."""

    def shortest_matching_run(self, episodes: int) -> int | None:
        """Returns the shortest run whose first `episodes` episodes match a full run's, if known."""


def policy_saver(learner: BaseLearner) -> SavesPolicies:
    """Returns the learner itself, or raises an `InputError` if it cannot save a policy."""
    if not isinstance(learner, SavesPolicies):
        raise InputError(
            "save: jaxcur does not know what is inside this learner's agents, so it cannot save "
            "one as a policy; only the built-in learners can"
        )
    return learner


def own_network_of(learner: BaseLearner) -> object:
    """Returns what `load_policy` needs as its `network` for this learner's policies."""
    return learner.own_network if isinstance(learner, HasNetwork) else None


def check_in_rollouts(plan: Plan | WholeStage, name: str, rollout_steps: int) -> Plan:
    """Returns the plan if it lasts for one rollout or more, and else raises an `InputError`."""
    if isinstance(plan, WholeStage) or not plan.in_steps:
        raise InputError(f"{name} trains for a number of steps: give steps, not episodes")
    if plan.length < rollout_steps:
        raise InputError(
            f"{plan.length:,} steps are fewer than one rollout of {rollout_steps:,}, so "
            f"{name} would learn nothing; add steps, or shorten the rollout under [agent]"
        )
    return plan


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
