"""Lifts pure JAX code for one agent to the `Learner` protocol."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

import jax
import jaxlib
import numpy as np

from jaxcur.envs.dynamics import DomainArgument, random_key
from jaxcur.envs.task import Task
from jaxcur.learners.curves import Curve, Evaluation, agent_and_episodes, one_number
from jaxcur.learners.custom.adapter import Adapter, OneAgentLearner
from jaxcur.learners.plan import Plan, WholeStage
from jaxcur.learners.protocol import Agent
from jaxcur.learners.session import derived_seeds
from jaxcur.validation import Count, checked
from jaxcur.xla.arrays import Tree
from jaxcur.xla.dynamic_batching import Batched

# Calls one of the user's methods. It takes the learner, a task, constants, and one agent's row.
_Method = Callable[..., Tree]
# What a learner may read of a task, besides its domain, and still share a compilation.
_SHARED = ("episodes", "steps", "max_steps")


class JaxLearner(Adapter):
    """Makes an experiment's `learner` of pure JAX code for one agent.

    The code is batched over curricula and trials with `jit` and `vmap`. An agent is a pytree of
    arrays, and `key` below is a JAX random key.

    The wrapped object has `start(task, key) -> agent`, `carry(agent, task) -> agent`, and the
    methods for the way in which it is trained:

    - For tasks in episodes, `train(agent, task, key, evaluation) -> (agent, Curve)`.
    - For tasks in steps, `advance(agent, task, key, steps) -> agent` and
      `evaluate(agent, task, key, episodes) -> mean return`.
    - Under a teacher, `evaluate` and
      `train_episodes(agent, tasks, key) -> (agent, an Episode for each task)`.

    Args:
      learner: The object with those methods. docs/reference/own-agent.md describes them.
      batch_size: How many agents share one compiled call. Every call is padded to this size,
        because XLA may round differently at other sizes. Raise it on a GPU.

    Raises:
      InputError: If `learner` lacks `start` or `carry`, or has no method that trains.
    """

    _names_for_users = ("start", "carry", "train")

    @checked
    def __init__(self, learner: OneAgentLearner, *, batch_size: Count = 32) -> None:
        super().__init__(learner)
        self._batch_size = batch_size
        self._compiled: dict[Hashable, Batched | None] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_compiled": {}}

    @property
    def job_size(self) -> int:
        return 8 * self._batch_size  # A job spans several tasks.

    def key_parts(self, task: Task) -> object:
        """Returns what a stored result in this task depends on."""
        return self, jax, jaxlib

    def start(self, task: Task, seeds: np.ndarray) -> list[Agent]:
        """Calls the wrapped `start` for each trial.

        Args:
          task: The first task of a curriculum.
          seeds: uint32 [trials, 2].

        Returns:
          A list with one untrained agent for each trial.
        """
        return self._map(_start, task, (), [(seed,) for seed in seeds])

    def carry(self, agents: list[Agent], task: Task) -> list[Agent]:
        """Calls the wrapped `carry` for each trial.

        Args:
          agents: One agent for each trial.
          task: The task that the agents are about to enter.

        Returns:
          A list of the agents as they enter `task`.
        """
        return self._map(_carry, task, (), [(agent,) for agent in agents])

    def train_each(
        self, agents: list[Agent], seeds: np.ndarray, stage: WholeStage
    ) -> list[tuple[Agent, Curve]]:
        task = _lasting(stage.task, stage.episodes)
        rows = list(zip(agents, seeds, strict=True))
        return self._map(_train, task, (stage.evaluation,), rows)

    def task_for_advance(self, plan: Plan) -> Task:
        return _lasting(plan.tasks[-1], plan.length, in_steps=True)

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
        rows = zip(agents, derived_seeds(seeds, done), more.astype(np.int32), strict=True)
        return self._map(_advance, self.task_for_advance(plan), (), list(rows))

    def train_episodes(
        self, agent: Agent, tasks: Sequence[Task], seed: np.ndarray
    ) -> tuple[Agent, Sequence[Any]]:
        """Trains one agent with a call for each episode, since compiled code takes one task."""
        episodes = []
        seeds = derived_seeds(np.tile(seed, (len(tasks), 1)), np.arange(len(tasks)))
        for task, episode_seed in zip(tasks, seeds, strict=True):
            ((agent, ended),) = self._map(_train_episodes, task, (), [(agent, episode_seed)])
            episodes += ended
        return agent, jax.device_get(episodes)

    def evaluate_each(
        self, agents: list[Agent], task: Task, seeds: np.ndarray, episodes: int
    ) -> list[float]:
        rows = list(zip(agents, seeds, strict=True))
        return list(map(one_number, self._map(_evaluate, task, (episodes,), rows)))

    def _map(
        self, method: _Method, task: Task, constants: tuple[Hashable, ...], rows: Sequence[Tree]
    ) -> list[Tree]:
        """Calls a method, compiled and batched, on each agent's row of arguments.

        Tasks share a compilation if the learner reads only their lengths and their domains' arrays.
        """
        lengths = tuple(getattr(task, name) for name in _SHARED)
        argument = DomainArgument.of(task.domain)

        def on_any_task(argument: DomainArgument, *row: Tree) -> Tree:
            return method(self.learner, _AnyTask(argument.domain, lengths), *constants, *row)

        def on_this_task(_: None, *row: Tree) -> Tree:
            return method(self.learner, task, *constants, *row)

        arrays, structure = jax.tree.flatten(argument)
        key = method, constants, lengths, structure
        if arrays and (
            shared := self._compiled.setdefault(key, self._batched(method, on_any_task))
        ):
            with contextlib.suppress(Exception, _TaskSpecific):  # A real fault shows again below.
                return shared(argument, rows)
            self._compiled[key] = None
        specific = self._compiled.setdefault(
            (method, constants, task), self._batched(method, on_this_task)
        )
        assert specific
        return specific(None, rows)

    def _batched(self, method: _Method, function: _Method) -> Batched:
        """Batches a function, except under a teacher, where each agent has other tasks."""
        return Batched(function, None if method is _train_episodes else self._batch_size)


class _TaskSpecific(BaseException):
    """Raised when a learner reads something that differs between tasks.

    It is no `Exception`, so that the learner's own code does not catch it.
    """


class _AnyTask(Task):
    """Stands for all tasks of one shape while the learner is traced."""

    def __init__(self, domain: Any, lengths: tuple[int, ...]) -> None:
        self._shared = dict(zip(_SHARED, lengths, strict=True), domain=domain)

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__":
            return type(self)
        shared = super().__getattribute__("_shared")
        if name not in shared:
            raise _TaskSpecific
        return shared[name]

    def __eq__(self, other: object) -> NoReturn:
        raise _TaskSpecific

    def __hash__(self) -> NoReturn:
        raise _TaskSpecific


@functools.lru_cache(maxsize=256)
def _lasting(task: Task, length: int, in_steps: bool = False) -> Task:
    """Returns a task with another length. It is cached, since it is a key of the compiled code."""
    return task.in_steps(length) if in_steps else task.in_episodes(length)


def _start(learner: Any, task: Task, seed: jax.Array) -> Agent:
    return learner.start(task, jax.random.fold_in(random_key(seed), 0))


def _carry(learner: Any, task: Task, agent: Agent) -> Agent:
    return learner.carry(agent, task)


def _train(
    learner: Any, task: Task, evaluation: Evaluation | None, agent: Agent, seed: jax.Array
) -> tuple[Agent, Curve]:
    return learner.train(agent, task, jax.random.fold_in(random_key(seed), 1), evaluation)


def _advance(learner: Any, task: Task, agent: Agent, seed: jax.Array, steps: jax.Array) -> Agent:
    return learner.advance(agent, task, random_key(seed), steps)


def _train_episodes(learner: Any, task: Task, agent: Agent, seed: jax.Array) -> Tree:
    return agent_and_episodes(learner.train_episodes(agent, [task], random_key(seed)))


def _evaluate(learner: Any, task: Task, episodes: int, agent: Agent, seed: jax.Array) -> jax.Array:
    return learner.evaluate(agent, task, random_key(seed), episodes)
