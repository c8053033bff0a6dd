"""Lifts pure JAX code for one agent to the `Learner` protocol."""

import functools
from collections.abc import Callable, Hashable, Sequence

import jax
import jaxlib
import numpy as np

from jaxcur.domains.arrays import Tree
from jaxcur.domains.task import Task
from jaxcur.domains.tracing import random_key
from jaxcur.learners.one_agent import OneAgentLearner, complete, stack
from jaxcur.learners.plan import Plan
from jaxcur.learners.protocol import Agent, PlannedLearner, Trained
from jaxcur.results.curves import Curve
from jaxcur.validation import Count, checked


class JaxLearner(PlannedLearner):
    """Batches a pure JAX learner over curricula and trials with `jit` and `vmap`.

    `learner` has `start(task, key) -> agent`, `carry(agent, task) -> agent` and
    `train(agent, task, key, evaluation) -> (agent, Curve)`. An agent is a pytree of arrays.
    Every call is padded to `batch_size` agents, because XLA may round differently at other sizes.
    """

    @checked
    def __init__(self, learner: OneAgentLearner, *, batch_size: Count = 32) -> None:
        self.learner = complete(learner)
        self._batch_size = batch_size
        self._compiled: dict[Hashable, Callable[..., Tree]] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_compiled": {}}

    @property
    def job_size(self) -> int:
        return 8 * self._batch_size  # A job spans several tasks.

    def dependencies(self, task: Task) -> object:
        return self, jax, jaxlib

    def start(self, task: Task, seeds: np.ndarray) -> list[Agent]:
        return self._map(_start, (task,), [(seed,) for seed in seeds])

    def carry(self, agents: list[Agent], task: Task) -> list[Agent]:
        return self._map(_carry, (task,), [(agent,) for agent in agents])

    def follow(
        self,
        batch: Sequence[list[Agent]],
        task: Task,
        seeds: np.ndarray,
        plan: Plan,
    ) -> Trained:
        pairs = [pair for agents in batch for pair in zip(agents, seeds, strict=True)]
        trained = self._map(_train, (task, plan), pairs)
        groups = [trained[i : i + len(seeds)] for i in range(0, len(trained), len(seeds))]
        return [([a for a, _ in group], stack([curve for _, curve in group])) for group in groups]

    def _map(
        self, method: Callable[..., Tree], static: tuple[Hashable, ...], rows: Sequence[Tree]
    ) -> list[Tree]:
        """Applies a method to each row of arguments, batching the rows that have one shape."""
        jitted = jax.jit(jax.vmap(functools.partial(method, self.learner, *static)))
        batched = self._compiled.setdefault((method, static), jitted)
        by_shape: dict[Hashable, list[int]] = {}
        for index, row in enumerate(rows):
            leaves, structure = jax.tree.flatten(row)
            by_shape.setdefault((structure, *map(np.shape, leaves)), []).append(index)
        results = {}
        for indices in by_shape.values():
            for first in range(0, len(indices), self._batch_size):
                chunk = indices[first : first + self._batch_size]
                outputs = batched(*stack([rows[i] for i in np.resize(chunk, self._batch_size)]))
                outputs = jax.device_get(outputs)
                for lane, index in enumerate(chunk):
                    results[index] = jax.tree.map(
                        functools.partial(np.take, indices=lane, axis=0), outputs
                    )
        return [results[index] for index in range(len(rows))]


def _start(learner: OneAgentLearner, task: Task, seed: jax.Array) -> Agent:
    return learner.start(task, jax.random.fold_in(random_key(seed), 0))


def _carry(learner: OneAgentLearner, task: Task, agent: Agent) -> Agent:
    return learner.carry(agent, task)


def _train(
    learner: OneAgentLearner, task: Task, plan: Plan, agent: Agent, seed: jax.Array
) -> tuple[Agent, Curve]:
    key = jax.random.fold_in(random_key(seed), 1)
    return learner.train(agent, task.lasting(plan.episodes), key, plan.evaluation)
