"""Lifts pure JAX code for one agent to the `Learner` protocol."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

import jax
import jaxlib
import numpy as np

from jaxcur.domains.task import Task
from jaxcur.domains.tracing import DomainArgument, random_key
from jaxcur.learners.custom.curve_checks import one_number
from jaxcur.learners.custom.one_agent import Adapter, OneAgentLearner, stack
from jaxcur.learners.plan import Evaluation, Plan
from jaxcur.learners.protocol import Agent, Agents, Trained
from jaxcur.learners.seeds import derived_seeds
from jaxcur.learners.session import Entry, Session
from jaxcur.results.curves import Curve
from jaxcur.validation import Count, checked
from jaxcur.xla.arrays import Tree
from jaxcur.xla.batched import Batched

_Method = Callable[..., Tree]  # Of the user's learner, a task, its constants and one agent's row.
_SHARED = ("episodes", "steps", "max_steps")


class JaxLearner(Adapter):
    """Batches a pure JAX learner over curricula and trials with `jit` and `vmap`.

    `learner` has the methods of a `OneAgentLearner`, and an agent is a pytree of arrays. Every call
    is padded to `batch_size` agents, because XLA may round differently at other sizes.
    """

    spans_runs = True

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

    def dependencies(self, task: Task) -> object:
        return self, jax, jaxlib

    def start(self, task: Task, seeds: np.ndarray) -> list[Agent]:
        return self.map(_start, task, (), [(seed,) for seed in seeds])

    def carry(self, agents: list[Agent], task: Task) -> list[Agent]:
        return self.map(_carry, task, (), [(agent,) for agent in agents])

    def follow(
        self, batch: Sequence[list[Agent]], task: Task, seeds: np.ndarray, plan: Plan
    ) -> Trained:
        pairs = [pair for agents in batch for pair in zip(agents, seeds, strict=True)]
        trained = self.map(_train, _lasting(task, plan.episodes), (plan.evaluation,), pairs)
        groups = [trained[i : i + len(seeds)] for i in range(0, len(trained), len(seeds))]
        return [([a for a, _ in group], stack([curve for _, curve in group])) for group in groups]

    def own_session(self, entry: Entry) -> Session:
        return _JaxSession(self, entry)

    def map(
        self, method: _Method, task: Task, constants: tuple[Hashable, ...], rows: Sequence[Tree]
    ) -> list[Tree]:
        """Tasks share a compilation if the learner reads only their lengths and domains' arrays."""
        lengths, argument = (
            tuple(getattr(task, name) for name in _SHARED),
            DomainArgument.of(task.domain),
        )

        def on_any_task(argument: DomainArgument, *row: Tree) -> Tree:
            return method(self.learner, _AnyTask(argument.domain, lengths), *constants, *row)

        def on_this_task(_: None, *row: Tree) -> Tree:
            return method(self.learner, task, *constants, *row)

        arrays, structure = jax.tree.flatten(argument)
        key = method, constants, lengths, structure
        if arrays and (shared := self._compiled.setdefault(key, self._batched(on_any_task))):
            with contextlib.suppress(Exception, _Particular):  # A real fault shows again below.
                return shared(argument, rows)
            self._compiled[key] = None
        own = self._compiled.setdefault((method, constants, task), self._batched(on_this_task))
        assert own
        return own(None, rows)

    def _batched(self, function: _Method) -> Batched:
        return Batched(function, self._batch_size)


class _Particular(BaseException):
    """The learner has asked for something that differs between tasks. It must not catch this."""


class _AnyTask(Task):
    def __init__(self, domain: Any, lengths: tuple[int, ...]) -> None:
        vars(self).update(zip(_SHARED, lengths, strict=True), domain=domain)

    def __getattribute__(self, name: str) -> Any:
        if name not in (*_SHARED, "domain", "__dict__", "__class__"):
            raise _Particular
        return object.__getattribute__(self, name)

    def __eq__(self, other: object) -> NoReturn:
        raise _Particular

    def __hash__(self) -> NoReturn:
        raise _Particular


@functools.lru_cache(maxsize=256)
def _lasting(task: Task, length: int, in_steps: bool = False) -> Task:
    """The same object each time, since it is a key of the compiled code."""
    return task.in_steps(length) if in_steps else task.in_episodes(length)


class _JaxSession(Session):
    def __init__(self, adapter: JaxLearner, entry: Entry) -> None:
        self._adapter, self._trials, (self._own,) = adapter, len(entry.seeds), entry.plan.tasks
        self._task = task = _lasting(self._own, entry.plan.length, True)
        items = [
            adapter.carry(a, task) if a else adapter.start(task, entry.seeds) for a in entry.batch
        ]
        self._agents = [agent for agents in items for agent in agents]
        self._seeds = np.tile(entry.seeds, (len(items), 1))
        self._steps = np.zeros(len(self._agents), np.int64)

    def advance(self, steps: np.ndarray, episodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        seeds, more = (
            derived_seeds(self._seeds, self._steps),
            (steps - self._steps).astype(np.int32),
        )
        rows = {
            lane: (self._agents[lane], seeds[lane], more[lane]) for lane in np.flatnonzero(more)
        }
        trained = self._adapter.map(_advance, self._task, (), list(rows.values()))
        for lane, agent in zip(rows, trained, strict=True):
            self._agents[lane] = agent
        self._steps = steps.copy()
        return steps, np.zeros_like(steps)

    def evaluate(
        self, task: Task, lanes: np.ndarray, seeds: np.ndarray, episodes: int
    ) -> np.ndarray:
        agents = [self._agents[lane] for lane in lanes]
        agents = agents if task is self._own else self._adapter.carry(agents, task)
        returns = self._adapter.map(
            _evaluate, task, (episodes,), list(zip(agents, seeds, strict=True))
        )
        return np.array(list(map(one_number, returns)))

    def finish(self) -> tuple[list[Agents], np.ndarray]:
        agents, trials = self._agents, self._trials
        return [agents[i : i + trials] for i in range(0, len(agents), trials)], np.zeros(
            len(agents), bool
        )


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


def _evaluate(learner: Any, task: Task, episodes: int, agent: Agent, seed: jax.Array) -> jax.Array:
    return learner.evaluate(agent, task, random_key(seed), episodes)
