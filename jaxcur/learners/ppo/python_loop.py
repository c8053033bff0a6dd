"""PPO on Gymnasium environments: Python drives the steps, and calls compiled code to act and learn.

A callback from compiled code costs more than ten steps of CartPole. This takes the same steps as
`Algorithm.train` and `Algorithm.evaluate` would with callbacks, on the same random numbers.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.envs.gymnasium.python_callback import episode_seed
from jaxcur.envs.gymnasium.spaces import action_mask
from jaxcur.envs.gymnasium.vector_env import PythonVectorEnv
from jaxcur.errors import NotFinite
from jaxcur.learners.ppo.algorithm import Algorithm, EpisodeLog, TrainState, Weights
from jaxcur.learners.ppo.draws import key_for
from jaxcur.learners.ppo.rollout import Rollout
from jaxcur.learners.ppo.vector_env import Envs, VectorEnv
from jaxcur.tasks.buffer import TaskBuffer, TaskValue
from jaxcur.xla.arrays import Tree

_NOISE_STEPS = 256  # An evaluation draws its noise for so many steps at once.


class _LiveEnvs(PythonVectorEnv):
    """Goes on with the episodes of compiled `Envs`, and keeps what `paused` needs to make those."""

    def __init__(self, env: VectorEnv, envs: Envs) -> None:
        super().__init__(env.pools, len(envs.time))
        self._bounds = np.array([pool.bounds or () for pool in env.pools], np.float32)
        (self._state,), self._values, _, self.totals, successes = jax.tree.map(np.array, envs)
        self.observations = self._state.observation
        for slot, index in enumerate(self._values.index.tolist()):
            episode = self._episode(slot, self._state.time[slot])
            self.resume(slot, index, *episode, _row(self._values, slot).parameters)
        self.successes = successes

    def _episode(self, slot: int, time: int) -> tuple[np.ndarray, np.ndarray]:
        return self._state.seed[slot], self._state.actions[slot, :time]

    def play(self, slots: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Returns [3, slots]: the reward, terminal, and cut off and not terminal."""
        if self._bounds.size:
            actions = np.clip(actions, *self._bounds[self.tasks[slots]].swapaxes(0, 1))
        self._state.actions[slots, self.times[slots]] = actions
        outcome = self.step(slots, actions).astype(np.float32)
        self.observations[slots] = self.observe(slots.tolist())
        self.totals[slots] += outcome[0]
        # Only a domain of jaxcur's own kind marks an absent variable with NaN.
        if not np.isfinite(self.observations).all() and np.isfinite(actions).all():
            raise NotFinite("an observation is")
        return outcome[:3]

    def masks(self, size: int) -> np.ndarray:
        """Returns [slots, actions]. A slot that has been released allows all."""
        if columns := self.pools[0].interface.get("mask_columns"):
            return self.observations[:, slice(*columns)]
        return np.array([np.ones(size) if e is None else action_mask(e, None) for e in self.envs])

    def begin(self, slot: int, task: TaskValue, seed: np.ndarray) -> None:
        self._state.actions[slot, : self.times[slot]] = 0
        self.reset(slot, task.index, int(seed), task.parameters)
        for own, value in zip(*map(jax.tree.leaves, (self._values, task)), strict=True):
            own[slot] = value
        self._state.seed[slot], self.observations[slot] = seed, self.observe([slot])[0]
        self.totals[slot] = 0

    def paused(self) -> Envs:
        self._state.time[:], self._state.success[:] = self.times, self.successes
        for slot, time in enumerate(self.times):
            self.pause(slot, *self._episode(slot, time))
        fields: Any = self.times, self.totals, self.successes
        return Envs((self._state,), self._values, *fields)

    def task_values(self) -> TaskValue:
        return jax.tree.map(np.copy, self._values)


def _row(tasks: TaskValue, index: Any) -> TaskValue:
    return jax.tree.map(lambda field: field[index].copy(), tasks)


class PythonLoop:
    """Is `CompiledLoop` for an `env` that has `pools`. It takes one agent after another."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm, self._update = algorithm, jax.jit(algorithm.update)
        self._first_evaluated = jax.jit(algorithm.first_evaluated, static_argnums=0)

    @functools.partial(jax.jit, static_argnums=0)
    def _draws(self, seed: jax.Array, number: jax.Array, buffer: TaskBuffer) -> Tree:
        draws = self._algorithm.draws(seed, number, buffer)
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
        algorithm, seen, tasks, times = (
            self._algorithm,
            given[:, :size],
            given[:, size],
            given[:, size + 1],
        )
        mask, noise = jnp.split(
            given[:, size + 2 :], [algorithm.masked * algorithm.actions], axis=1
        )
        inputs = jax.vmap(lambda row, own: features.at(row).dense(own, jnp))(
            tasks.astype(int), seen
        )
        inputs = jnp.hstack([inputs, mask])
        policy, values, memory = algorithm.forward(weights, inputs, memory, times == 0)
        noise = noise if algorithm.continuous or algorithm.choices else noise[:, 0]
        actions = policy.most_likely() if most_likely else policy.act(noise)
        return memory, jnp.column_stack(
            [inputs, policy.outputs.reshape(len(seen), -1), values, actions]
        )

    def _choose(
        self,
        env: VectorEnv,
        live: _LiveEnvs,
        weights: Weights,
        memory: Tree,
        noise: np.ndarray,
        most_likely: bool = False,
    ) -> tuple[Tree, Sequence[np.ndarray]]:
        """Returns the next memory, and the network's inputs, outputs, values and actions."""
        algorithm, size = self._algorithm, live.observations.shape[1]
        masks = [live.masks(algorithm.actions)] if algorithm.masked else []
        given = np.column_stack([live.observations, live.tasks, live.times, *masks, noise])
        features = env.groups[0].features
        memory, packed = self._act(size, most_likely, features, weights, memory, np.float32(given))
        rows = np.asarray(packed)
        first, choices = algorithm.inputs + algorithm.masked * algorithm.actions, algorithm.choices
        shape = (len(choices), max(choices)) if choices else (algorithm.actions,)
        last = first + math.prod(shape)
        actions = rows[:, last + 1 :] if algorithm.continuous or choices else rows[:, -1]
        actions = actions if algorithm.continuous else actions.astype(np.int32)
        return memory, (
            rows[:, :first],
            rows[:, first:last].reshape(-1, *shape),
            rows[:, last],
            actions,
        )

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
        live, size = _LiveEnvs(env, now.envs), self._algorithm.settings.rollout_steps
        blank = EpisodeLog.empty(size, now.envs.task) if records else None
        now, logs = now._replace(envs=None), []  # type: ignore[arg-type]
        for number in np.arange(*updates[:2], dtype=np.int32):
            draws = jax.device_get(self._draws(seed, number, buffer))
            memory, rollout, last = self._collect(env, live, now, draws)
            now, log = self._update(now, rollout, last, seed, number, updates[2], blank)
            now = now._replace(memory=memory)
            logs += [log] if log else []
        return updates[1], now._replace(envs=live.paused()), logs

    def _collect(
        self, env: VectorEnv, live: _LiveEnvs, now: TrainState, draws: Tree
    ) -> tuple[Tree, Rollout, np.ndarray]:
        choose, memory = functools.partial(self._choose, env, live, now.weights), now.memory
        steps, every = [], np.arange(len(live.times))
        (noises, every_seed, drawn), tasks = draws, [live.task_values()]
        for time, (noise, seeds) in enumerate(zip(noises, every_seed, strict=True)):
            firsts = live.times == 0
            memory, (inputs, outputs, values, actions) = choose(memory, noise)
            rewards, terminal, cut = live.play(every, actions)
            cut_values = np.where(cut, choose(memory, noise)[1][2], 0) if cut.any() else cut
            ended = terminal + cut > 0
            episodes = *map(np.copy, (live.totals, live.times, live.successes)), terminal
            seen = inputs, firsts, actions, outputs, values, rewards, ended, cut_values
            steps.append(seen + episodes)
            for index in np.flatnonzero(ended).tolist():
                live.begin(index, _row(drawn, (time, index)), seeds[index])
            tasks.append(live.task_values() if ended.any() else tasks[-1])
        (*columns,) = map(np.array, zip(*steps, strict=True))
        played = jax.tree.map(lambda *fields: np.array(fields), *tasks[:-1])
        rollout = Rollout._make([*columns[:8], (played, *columns[8:])])
        if memory is None:
            rollout = rollout._replace(firsts=None)
        return memory, rollout, choose(memory, noise)[1][2]

    def _evaluate(
        self,
        episodes: int,
        env: VectorEnv,
        weights: Weights,
        seed: np.ndarray,
        tasks: TaskValue | None,
    ) -> Tree:
        live = _LiveEnvs(env, self._first_evaluated(episodes, env, seed, tasks))
        key = key_for(jnp.asarray(seed), 1)
        memory = self._algorithm.no_memory(episodes)
        going = np.arange(episodes)
        while going.size:
            key, noises = self._evaluation_noise(episodes, key)
            for noise in np.asarray(noises):
                memory, (*_, actions) = self._choose(
                    env, live, weights, memory, noise, self._algorithm.settings.deterministic
                )
                _, terminal, cut = live.play(going, actions[going])
                for slot in going[terminal + cut > 0]:
                    live.release(slot)
                if not (going := going[terminal + cut == 0]).size:
                    break
        return jnp.mean(live.totals), live.times.sum(), live.totals
