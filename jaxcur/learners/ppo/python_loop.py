"""PPO on Gymnasium environments: Python drives the steps, and calls compiled code to act and learn.

A callback from compiled code costs more than ten steps of CartPole. This takes the same steps as
`Algorithm.train` and `Algorithm.evaluate` would with callbacks, on the same random numbers.
"""

import contextlib
import functools
import itertools
import operator
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.envs.gymnasium.python_callback import episode_seed
from jaxcur.learners.ppo.algorithm import Algorithm, EpisodeLog, TrainState, Weights
from jaxcur.learners.ppo.collector import Collector
from jaxcur.learners.ppo.draws import evaluation_keys
from jaxcur.learners.ppo.vector_env import Envs, VectorEnv
from jaxcur.parallel.env_workers import EnvWorkers
from jaxcur.tasks.buffer import TaskBuffer, TaskValue
from jaxcur.xla.arrays import Tree

_NO_WORKERS = EnvWorkers(bytes, most=0)


class _Collectors:
    """One in this process and one in each worker that is ready, with equal shares of the envs."""

    def __init__(
        self, algorithm: Algorithm, env: VectorEnv, count: int, workers: EnvWorkers
    ) -> None:
        self.remote, kept = workers.ready()[: count - 1], (algorithm, *env.pools)
        edges = np.ceil(np.linspace(0, count, len(self.remote) + 2)).astype(int).tolist()
        self._parts = list(itertools.starmap(slice, itertools.pairwise(edges)))
        try:
            for worker, part in zip(self.remote, self._parts[1:], strict=True):
                worker.hold(Collector, (part, count), kept)
        except Exception:  # The user's code may not travel.
            workers.close()
            self.remote, self._parts = [], [slice(0, count)]
        self.own = Collector(self._parts[0], count, algorithm, *env.pools)

    def call(self, method: str, *arguments: object) -> list[Tree]:
        for worker in self.remote:
            worker.send(method, *arguments)
        return [getattr(self.own, method)(*arguments), *(each.receive() for each in self.remote)]

    def resume(self, envs: Envs) -> bool:
        """Returns false, with all episodes paused again, if a worker cannot replay its own."""
        own, *others = (jax.tree.map(operator.itemgetter(part), envs) for part in self._parts)
        for worker, theirs in zip(self.remote, others, strict=True):
            worker.send("resume", theirs)
        self.own.resume(own)
        with contextlib.suppress(Exception):  # This process then meets the error itself.
            if all([worker.receive() for worker in self.remote]):  # noqa: C419
                return True
        self.own.paused()
        return False


def _joined(parts: Sequence[Tree], axis: int = 0) -> Tree:
    return jax.tree.map(lambda *x: np.concatenate(x, axis), *parts) if parts[1:] else parts[0]


_update = jax.jit(Algorithm.update, static_argnums=0)


@functools.partial(jax.jit, static_argnums=0)
def _evaluation_seeds(episodes: int, seed: jax.Array) -> jax.Array:
    return jax.vmap(episode_seed)(evaluation_keys(seed, episodes))


@functools.partial(jax.jit, static_argnums=0)
def _draws(algorithm: Algorithm, seed: jax.Array, number: jax.Array, buffer: TaskBuffer) -> Tree:
    draws = algorithm.draws(seed, number, buffer)
    return draws.noise, jax.vmap(jax.vmap(episode_seed))(draws.reset_keys), draws.tasks


class PythonLoop:
    """Is `CompiledLoop` for an `env` that has `pools`. It takes one agent after another."""

    def __init__(self, algorithm: Algorithm, workers: EnvWorkers | None) -> None:
        self._algorithm, self._workers = algorithm, workers or _NO_WORKERS

    def train(self, records: bool, env: VectorEnv, rows: Sequence[Tree]) -> list[Tree]:
        return [self._train(records, env, *row) for row in rows]

    def evaluate(self, episodes: int, env: VectorEnv, rows: Sequence[Tree]) -> list[Tree]:
        return [self._evaluate(episodes, env, *row) for row in rows]

    def _train(
        self,
        records: bool,
        env: VectorEnv,
        now: TrainState,
        seed: np.ndarray,
        updates: np.ndarray,
        buffer: TaskBuffer,
    ) -> tuple[int, TrainState, list[EpisodeLog]]:
        algorithm, workers = self._algorithm, self._workers
        settings, envs = algorithm.settings, jax.device_get(now.envs)
        collectors = _Collectors(algorithm, env, settings.envs, workers)
        if not collectors.resume(envs):
            workers.close()
            collectors = _Collectors(algorithm, env, settings.envs, workers)
            collectors.resume(envs)
        workers.have_replayed = bool(collectors.remote)
        blank = EpisodeLog.empty(settings.rollout_steps, envs.task) if records else None
        now, logs = now._replace(envs=None), []  # type: ignore[arg-type]
        for number in np.arange(*updates[:2], dtype=np.int32):
            draws = _draws(algorithm, seed, number, buffer)
            given = jax.device_get(((env.groups[0].features, now.weights), now.memory, draws))
            lasts, rollouts, seconds = zip(*collectors.call("collect", *given), strict=True)
            workers.note(sum(seconds), settings.horizon, settings.envs)
            (memory, last), rollout = _joined(lasts), _joined(rollouts, axis=1)
            now, log = _update(algorithm, now, rollout, last, seed, number, updates[2], blank)
            now = now._replace(memory=memory)
            logs += [log] if log else []
        return updates[1], now._replace(envs=_joined(collectors.call("paused"))), logs

    def _evaluate(
        self,
        episodes: int,
        env: VectorEnv,
        weights: Weights,
        seed: np.ndarray,
        tasks: TaskValue | None,
    ) -> Tree:
        seeds, tasks = _evaluation_seeds(episodes, seed), tasks or TaskValue(np.zeros(episodes))
        given = jax.device_get(((env.groups[0].features, weights), seed, seeds, tasks))
        workers = self._workers if self._workers.have_replayed else _NO_WORKERS
        collectors = _Collectors(self._algorithm, env, episodes, workers)
        totals, lengths = _joined(collectors.call("evaluate", *given))
        return jnp.mean(totals), lengths.sum(), totals
