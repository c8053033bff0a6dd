"""Lifts code written for one agent to the `Learner` protocol."""

import functools
import pickle
from collections.abc import Sequence
from typing import Any

import cloudpickle
import jax
import numpy as np

from jaxcur.agents.learner import Curve, Evaluation, Learner, TrialError
from jaxcur.domains.task import Task
from jaxcur.domains.tracing import random_key
from jaxcur.errors import InputError
from jaxcur.validation import require_count


def _checked(learner: Any) -> Any:
    for method in ("start", "carry", "train"):
        if not callable(getattr(learner, method, None)):
            raise InputError(f"the learner {type(learner).__name__} needs a method {method!r}")
    return learner


def _stack(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


class JaxLearner(Learner):
    """Batches a pure JAX learner over curricula and trials with `jit` and `vmap`.

    `learner` has `start(task, key) -> agent`, `carry(agent, task) -> agent` and
    `train(agent, task, key, evaluation) -> (agent, Curve)`. An agent is a pytree of arrays.
    Every call is padded to `batch_size` agents, because XLA may round differently at other sizes.
    """

    def __init__(self, learner: Any, *, batch_size: int = 32) -> None:
        require_count("batch_size", batch_size)
        self.learner = _checked(learner)
        self._batch_size = batch_size
        self._compiled: dict[Any, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_compiled": {}}

    @property
    def job_size(self) -> int:
        return 8 * self._batch_size  # A job spans several tasks.

    def start(self, task: Task, seeds: np.ndarray) -> list[Any]:
        return self._map(_start, (task,), [(seed,) for seed in seeds])

    def carry(self, agents: list[Any], task: Task) -> list[Any]:
        return self._map(_carry, (task,), [(agent,) for agent in agents])

    def train(
        self,
        batch: Sequence[list[Any]],
        task: Task,
        seeds: np.ndarray,
        evaluation: Evaluation | None,
    ) -> list[tuple[list[Any], Curve]]:
        pairs = [pair for agents in batch for pair in zip(agents, seeds, strict=True)]
        trained = self._map(_train, (task, evaluation), pairs)
        groups = [trained[i : i + len(seeds)] for i in range(0, len(trained), len(seeds))]
        return [([a for a, _ in group], _stack([curve for _, curve in group])) for group in groups]

    def _map(self, method: Any, static: tuple[Any, ...], rows: Sequence[Any]) -> list[Any]:
        """Applies a method to each row of arguments, batching the rows that have one shape."""
        batched = jax.jit(jax.vmap(functools.partial(method, self.learner, *static)))
        batched = self._compiled.setdefault((method, static), batched)
        by_shape: dict[Any, list[int]] = {}
        for index, row in enumerate(rows):
            leaves, structure = jax.tree.flatten(row)
            by_shape.setdefault((structure, *map(np.shape, leaves)), []).append(index)
        results = {}
        for indices in by_shape.values():
            for first in range(0, len(indices), self._batch_size):
                chunk = indices[first : first + self._batch_size]
                outputs = batched(*_stack([rows[i] for i in np.resize(chunk, self._batch_size)]))
                outputs = jax.device_get(outputs)
                for lane, index in enumerate(chunk):
                    results[index] = jax.tree.map(
                        functools.partial(np.take, indices=lane, axis=0), outputs
                    )
        return [results[index] for index in range(len(rows))]


def _start(learner: Any, task: Task, seed: jax.Array) -> Any:
    return learner.start(task, jax.random.fold_in(random_key(seed), 0))


def _carry(learner: Any, task: Task, agent: Any) -> Any:
    return learner.carry(agent, task)


def _train(
    learner: Any, task: Task, evaluation: Evaluation | None, agent: Any, seed: jax.Array
) -> tuple[Any, Curve]:
    return learner.train(agent, task, jax.random.fold_in(random_key(seed), 1), evaluation)


class PythonLearner(Learner):
    """Runs any Python learner one agent at a time, in worker processes.

    `learner` has `start(task, rng) -> agent`, `carry(agent, task) -> agent` and
    `train(agent, task, rng, evaluation) -> (agent, Curve)`, where `rng` is a NumPy `Generator`.
    Agents are kept pickled between calls, so these methods may change them in place.
    """

    def __init__(self, learner: Any) -> None:
        self.learner = _checked(learner)

    @property
    def holds_gil(self) -> bool:
        return True

    def start(self, task: Task, seeds: np.ndarray) -> list[bytes]:
        rngs = [np.random.default_rng([*seed, 0]) for seed in seeds]
        return [cloudpickle.dumps(self.learner.start(task, rng)) for rng in rngs]

    def carry(self, agents: list[bytes], task: Task) -> list[bytes]:
        return [cloudpickle.dumps(self.learner.carry(pickle.loads(a), task)) for a in agents]

    def train(
        self,
        batch: Sequence[list[bytes]],
        task: Task,
        seeds: np.ndarray,
        evaluation: Evaluation | None,
    ) -> list[tuple[list[bytes], Curve]]:
        results = []
        for item, agents in enumerate(batch):
            trained, curves = [], []
            for trial, (frozen, seed) in enumerate(zip(agents, seeds, strict=True)):
                rng = np.random.default_rng([*seed, 1])
                try:
                    agent, curve = self.learner.train(pickle.loads(frozen), task, rng, evaluation)
                except Exception as error:
                    raise TrialError(item, trial) from error
                trained.append(b"" if evaluation else cloudpickle.dumps(agent))
                curves.append(Curve(*(None if x is None else np.asarray(x) for x in curve)))
            results.append((trained, _stack(curves)))
        return results
