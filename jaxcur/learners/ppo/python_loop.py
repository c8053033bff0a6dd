"""PPO on Gymnasium environments: Python drives the steps, and calls compiled code to act and learn.

A callback from compiled code costs more than ten steps of CartPole. This takes the same steps as
`Algorithm.train` and `Algorithm.evaluate` would with callbacks, on the same random numbers.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.envs.gymnasium.live_envs import LiveEnvs
from jaxcur.envs.gymnasium.python_callback import episode_seed
from jaxcur.learners.ppo.algorithm import Algorithm, EpisodeLog, TrainState, Weights
from jaxcur.learners.ppo.draws import key_for
from jaxcur.learners.ppo.rollout import Rollout
from jaxcur.learners.ppo.vector_env import Envs, VectorEnv
from jaxcur.xla.arrays import Tree

_NOISE_STEPS = 256  # An evaluation draws its noise for so many steps at once.


class PythonLoop:
    """Its `train` and `evaluate` are those of `Algorithm`, for an `env` that has `pools`."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm, self._update = algorithm, jax.jit(algorithm.update)
        self._first_evaluated = jax.jit(algorithm.first_evaluated, static_argnums=0)

    @functools.partial(jax.jit, static_argnums=0)
    def _draws(self, seed: jax.Array, number: jax.Array, task_probs: jax.Array) -> Tree:
        draws = self._algorithm.draws(seed, number, task_probs)
        return draws.noise, jax.vmap(jax.vmap(episode_seed))(draws.reset_keys), draws.tasks

    @functools.partial(jax.jit, static_argnums=(0, 1))
    def _evaluation_noise(self, episodes: int, key: jax.Array) -> Tree:
        def draw(key: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
            key, choosing, _ = jax.random.split(key, 3)
            return key, self._algorithm.noise(choosing, episodes)

        return jax.lax.scan(draw, key, length=_NOISE_STEPS)

    @functools.partial(jax.jit, static_argnums=(0, 1, 2))
    def _act(
        self,
        size: int,
        most_likely: bool,
        features: Tree,
        weights: Weights,
        memory: Tree,
        given: Tree,
    ) -> Tree:
        """Each array that comes from or goes to NumPy costs time, so each way there is one."""
        seen, noise = given[:, :size], given[:, size + 2 :]
        tasks, times = given[:, size], given[:, size + 1]
        inputs = jax.vmap(lambda row, own: features.at(row).dense(own, jnp))(
            tasks.astype(int), seen
        )
        policy, values, memory = self._algorithm.forward(weights, inputs, memory, times == 0)
        noise = noise if self._algorithm.continuous else noise[:, 0]
        actions = policy.most_likely() if most_likely else policy.act(noise)
        return memory, jnp.column_stack([inputs, policy.outputs, values, actions])

    def _choose(
        self,
        env: VectorEnv,
        live: LiveEnvs,
        weights: Weights,
        memory: Tree,
        noise: np.ndarray,
        most_likely: bool = False,
    ) -> tuple[Tree, Sequence[np.ndarray]]:
        """Returns the next memory, and the network's inputs, outputs, values and actions."""
        algorithm, size = self._algorithm, live.observations.shape[1]
        given = np.column_stack([live.observations, live.tasks, live.times, noise])
        features = env.groups[0].features
        memory, packed = self._act(size, most_likely, features, weights, memory, np.float32(given))
        rows = np.asarray(packed)
        first, last = algorithm.inputs, algorithm.inputs + algorithm.actions
        actions = rows[:, last + 1 :] if algorithm.continuous else rows[:, -1].astype(np.int32)
        return memory, (rows[:, :first], rows[:, first:last], rows[:, last], actions)

    def train(
        self,
        records: bool,
        env: VectorEnv,
        now: TrainState,
        seed: np.ndarray,
        updates: np.ndarray,
        task_probs: np.ndarray,
    ) -> tuple[int, TrainState, EpisodeLog | None]:
        live = LiveEnvs(env.pools, now.envs.task, *now.envs.states)
        totals = np.array(now.envs.total)
        blank = EpisodeLog.empty(self._algorithm.settings.rollout_steps) if records else None
        now, log, rows = now._replace(envs=None), None, []  # type: ignore[arg-type]
        for number in np.arange(*updates[:2], dtype=np.int32):
            draws = jax.device_get(self._draws(seed, number, task_probs))
            memory, rollout, last = self._collect(env, live, totals, now, draws)
            now, log = self._update(now, rollout, last, seed, number, updates[2], blank)
            now = now._replace(memory=memory)
            rows += [np.asarray(log.rows)[: int(log.size)].copy()] if log else []
        now = now._replace(envs=Envs((live.pause(),), live.tasks, live.times, totals))
        joined: Any = np.concatenate(rows) if log else None
        return updates[1], now, log and log._replace(rows=joined, size=np.int32(len(joined)))

    def _collect(
        self, env: VectorEnv, live: LiveEnvs, totals: np.ndarray, now: TrainState, draws: Tree
    ) -> tuple[Tree, Rollout, np.ndarray]:
        choose, memory = functools.partial(self._choose, env, live, now.weights), now.memory
        steps, every = [], np.arange(len(totals))
        for noise, seeds, tasks in zip(*draws, strict=True):
            firsts = live.times == 0
            memory, (inputs, outputs, values, actions) = choose(memory, noise)
            rewards, terminal, cut, success = live.step(every, actions)
            totals += rewards
            cut_values = np.where(cut, choose(memory, noise)[1][2], 0) if cut.any() else cut
            ended = terminal + cut > 0
            episodes = live.tasks.copy(), totals.copy(), live.times.copy(), success, terminal
            seen = inputs, firsts, actions, outputs, values, rewards, ended, cut_values
            steps.append(seen + episodes)
            for index in np.flatnonzero(ended).tolist():
                live.reset(index, tasks[index], seeds[index])
                totals[index] = 0
        (*columns,) = map(np.array, zip(*steps, strict=True))
        rollout = Rollout._make([*columns[:8], tuple(columns[8:])])
        if memory is None:
            rollout = rollout._replace(firsts=None)
        return memory, rollout, choose(memory, noise)[1][2]

    def evaluate(
        self, episodes: int, env: VectorEnv, weights: Weights, seed: np.ndarray
    ) -> tuple[Any, Any]:
        first, key = self._first_evaluated(episodes, env, seed), key_for(jnp.asarray(seed), 1)
        live = LiveEnvs(env.pools, first.task, *first.states)
        memory = self._algorithm.no_memory(episodes)
        going, totals = np.arange(episodes), np.zeros(episodes, np.float32)
        while going.size:
            key, noises = self._evaluation_noise(episodes, key)
            for noise in np.asarray(noises):
                memory, (*_, actions) = self._choose(
                    env, live, weights, memory, noise, self._algorithm.settings.deterministic
                )
                rewards, terminal, cut, _ = live.step(going, actions[going])
                totals[going] += rewards
                live.release(going[terminal + cut > 0])
                if not (going := going[terminal + cut == 0]).size:
                    break
        return jnp.mean(totals), live.times.sum()
