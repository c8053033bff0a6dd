"""The one interface through which the rest of jaxcur uses any learner."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any

import cloudpickle

from jaxcur.envs.task import Task
from jaxcur.errors import InputError
from jaxcur.learners.imitating import ImitatingLearner
from jaxcur.learners.plan import Plan
from jaxcur.learners.protocol import Agent, Agents, Learner
from jaxcur.learners.session import Session, SessionStart
from jaxcur.memory import Needs
from jaxcur.storage.archive import Archive


class BaseLearner(abc.ABC):
    """A learner has to give `session`. All else has a default."""

    kind = ""  # Its name in `kinds.py`, if it is built in.
    has_value_errors = False  # Whether its episodes can report them.
    is_vectorized = False  # Whether an agent plays many episodes at once.
    jobs_for_a_card = 1  # How many jobs may use one GPU at the same time.
    rollout_steps = 1  # It learns from this many steps at a time.
    bounds: Mapping[str, tuple[float, float]] | None = None  # Any that replace the tasks' own.

    @abc.abstractmethod
    def session(self, start: SessionStart) -> Session: ...

    def batches_runs(self, plan: Plan) -> bool:
        """Whether a session takes many items. Otherwise each has its own."""
        return True

    def check_plan(self, plan: Plan) -> None:  # noqa: B027
        """Raises an `InputError` with the reason if it cannot follow the plan."""

    def for_tasks(self, tasks: Sequence[Task]) -> "BaseLearner":
        """Returns the learner for an experiment of these tasks."""
        return self

    def remembered(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """As in `Learner`."""
        return names

    def evaluation_episodes(self, task: Task) -> int:
        """The default for one evaluation in a plan in phases."""
        return 10

    def resolved_settings(self) -> dict[str, Any]:
        """Returns its `[agent]` table, with each default that depends on the tasks filled in."""
        return {}

    def with_settings(self, changes: Mapping[str, Any]) -> "BaseLearner":
        """Returns a copy with other values for some of `resolved_settings`."""
        raise NotImplementedError

    def starting_from(self, policy: Archive) -> dict[str, Any]:
        """Returns the `resolved_settings` that it needs to start from this policy."""
        raise InputError('only the built-in PPO can start from a policy; set agent.kind = "ppo"')

    @property
    def has_schedule(self) -> bool:
        """Whether what it does at a step depends on how many steps are planned."""
        return True

    @property
    def own_network(self) -> object:
        """What `load_policy` needs as its `network`."""
        return None

    def shortest_matching_run(self, episodes: int) -> int | None:
        """Returns the shortest run whose first `episodes` episodes match a full run's, if known."""
        return None

    def dependencies(self, task: Task) -> object:
        """Returns the part of the learner that a run in this task depends on, for the run's key."""
        return self

    def users_code(self) -> object:
        """Returns what the user has written of it."""
        return getattr(self, "learner", None) or (type(self), self.own_network)

    def agent_layout(self, task: Task) -> object:
        """Returns what else must be equal for a stored agent from this task to be read."""
        return None

    @property
    def job_size(self) -> int:
        """As in `Learner`."""
        return 1

    @property
    def holds_gil(self) -> bool:
        """As in `Learner`."""
        return False

    @property
    def runs_side_by_side(self) -> int:
        """How many runs, in any tasks, can share a call through `dynamic_batching`."""
        return 1

    def most_agents(self, plan: Plan) -> int:
        """Returns `job_size`, or fewer where the plan makes a job slow."""
        return self.job_size

    def memory_needs(self, stages: Sequence[Task], length: int) -> Needs:
        """Estimates what it takes to train one agent for so long, in the last of these tasks."""
        return {}

    def uses_accelerator(self, plan: Plan) -> bool:
        """Whether it can train on JAX's accelerator."""
        return True

    def agents_worth_a_card(self, plan: Plan) -> int:
        """Returns how many agents must train at once for a GPU to beat a many-core CPU."""
        return 1

    @property
    def saves_policies(self) -> bool:
        return type(self).policy is not BaseLearner.policy

    def pickled(self, agent: Agent) -> bytes:
        """Returns an agent that has no `policy`, as its own learner knows it."""
        return cloudpickle.dumps(agent)

    @property
    def can_imitate(self) -> bool:
        """Whether it is an `ImitatingLearner`, as exploring and demonstrations need."""
        return isinstance(self, ImitatingLearner)

    def check_saving(self) -> None:
        if not self.saves_policies:
            raise InputError("save: jaxcur does not know what is inside this learner's agents")

    def policy(self, agents: Agents, task: Task) -> Archive:
        """Returns the first trial's agent as it acts in `task`."""
        raise NotImplementedError


@Learner.register  # So that it can be an experiment's `learner`. Only a session can train it.
class StepsOnlyLearner(BaseLearner):
    """A learner for which episodes are no measure of training."""

    name: str

    def check_plan(self, plan: Plan) -> None:
        if not plan.in_steps:
            raise InputError(f"{self.name} trains for a number of steps: give steps, not episodes")
        if plan.length < self.rollout_steps:
            raise InputError(
                f"{plan.length:,} steps are fewer than one rollout of {self.rollout_steps:,}, so "
                f"{self.name} would learn nothing; add steps, or shorten the rollout under [agent]"
            )
