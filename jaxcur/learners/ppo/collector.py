"""Acts in some of a run's Python environments, for a whole rollout or evaluation at a time."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.envs.gymnasium.python_vector_env import EnvPool
from jaxcur.envs.stacking import Stack
from jaxcur.learners.ppo.algorithm import Algorithm, Weights
from jaxcur.learners.ppo.draws import key_for
from jaxcur.learners.ppo.live_envs import LiveEnvs, TrainingEnvs, task_at
from jaxcur.learners.ppo.rollout import Rollout
from jaxcur.learners.ppo.vector_env import Envs, VectorEnv, within_bounds
from jaxcur.tasks.buffer import TaskValue
from jaxcur.xla.arrays import Tree
from jaxcur.xla.device import single_thread_device

_NOISE_STEPS = 256  # An evaluation draws its noise for so many steps at once.


class Acting(NamedTuple):
    """What the compiled step needs of the tasks and of the agent."""

    features: Stack
    bounds: Stack | None  # Of the actions. Each array costs time, so only a history is given them.
    weights: Weights

    @classmethod
    def of(cls, algorithm: Algorithm, env: VectorEnv, weights: Weights) -> "Acting":
        (group,) = env.groups
        return cls(group.features, group.bounds if algorithm.history.steps else None, weights)


class Collector:
    """It takes the arrays of all `count` environments, and returns those of its `own`.

    The network always gets a row for each, since another size of batch would round differently.
    """

    def __init__(self, own: slice, count: int, algorithm: Algorithm, *pools: EnvPool) -> None:
        self._own, self._count, self._algorithm, self._pools = own, count, algorithm, pools
        self._mask_size = algorithm.masked * algorithm.actions
        self._size = pools[0].interface["size"]
        noises = algorithm.actions if algorithm.continuous else len(algorithm.choices) or 1
        self._given = np.zeros((count, self._size + 2 + self._mask_size + noises), np.float32)
        # Found once, since to hash the algorithm takes as long as to act.
        self._steps = [_acting_step(algorithm, self._size, flag) for flag in (False, True)]

    def resume(self, envs: Envs) -> bool:
        """Takes its own alone, and returns `is_exact`."""
        self._live = TrainingEnvs(self._pools, envs)
        return self._live.is_exact

    def paused(self) -> Envs:
        return self._live.paused()

    def collect(self, acting: Acting, memory: Tree, draws: Tree) -> tuple[Tree, Rollout, float]:
        """Returns the memory and the values after the rollout, it, and the seconds of its steps."""
        live, (acting, memory) = self._live, _on_one_thread((acting, memory))
        every, places = np.arange(len(live.times)), None
        if acting.weights.task_inputs and live.values.place is not None:
            places = np.zeros((self._count, live.values.place.shape[1]), np.float32)

        def choose(memory: Tree, noise: np.ndarray) -> tuple[Tree, Sequence[np.ndarray]]:
            if places is not None:
                places[self._own] = live.values.place
            return self._choose(live, acting, memory, noise, places=places)

        noises, seeds, drawn = jax.tree.map(lambda x: x[:, self._own], draws)
        steps, tasks, live.seconds = [], [], 0
        for time, noise in enumerate(noises):
            firsts = live.times == 0
            memory, (inputs, outputs, values, actions) = choose(memory, noise)
            rewards, terminal, cut = live.play(every, live.clipped(every, actions))
            cut_values = np.where(cut, choose(memory, noise)[1][2], 0) if cut.any() else cut
            ended = terminal + cut > 0
            episodes = live.totals.copy(), live.times.copy(), live.successes.copy(), terminal
            seen = inputs, firsts, actions, outputs, values, rewards, ended, cut_values
            steps.append(seen + episodes)
            tasks.append(live.values)
            for slot in ended.nonzero()[0].tolist():
                live.begin(slot, task_at(drawn, (time, slot)), seeds[time, slot])
        (*columns,) = map(np.array, zip(*steps, strict=True))
        played = jax.tree.map(lambda *fields: np.array(fields), *tasks)
        rollout = Rollout._make([*columns[:8], (played, *columns[8:])])
        last = (
            None if memory is None else np.asarray(memory)[self._own],
            choose(memory, noise)[1][2],
        )
        return last, rollout._replace(firsts=None) if memory is None else rollout, live.seconds

    def evaluate(
        self, acting: Acting, seed: np.ndarray, seeds: np.ndarray, tasks: TaskValue
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns each episode's return and its length."""
        algorithm, rows = self._algorithm, range(self._count)[self._own]
        live, going = LiveEnvs(self._pools, len(rows)), np.arange(len(rows))
        for slot, row in enumerate(rows):
            live.begin(slot, task_at(tasks, row), seeds[row])
        # As the saved policy acts.
        acting = acting._replace(weights=acting.weights._replace(task_inputs=None))
        acting, memory = _on_one_thread((acting, algorithm.no_memory(self._count)))
        key, most_likely = key_for(jnp.asarray(seed), 1), algorithm.settings.deterministic
        while going.size:
            key, noises = _evaluation_noise(algorithm, self._count, key)
            for noise in np.asarray(noises)[:, self._own]:
                memory, (*_, actions) = self._choose(live, acting, memory, noise, most_likely)
                _, terminal, cut = live.play(going, live.clipped(going, actions[going]))
                for slot in going[terminal + cut > 0]:
                    live.release(slot)
                if not (going := going[terminal + cut == 0]).size:
                    break
        return live.totals, live.times

    def _choose(
        self,
        live: LiveEnvs,
        acting: Acting,
        memory: Tree,
        noise: np.ndarray,
        most_likely: bool = False,
        places: np.ndarray | None = None,
    ) -> tuple[Tree, Sequence[np.ndarray]]:
        """Returns the next memory, and the network's inputs, outputs, values and actions."""
        algorithm, size, flags = self._algorithm, self._size, self._mask_size
        own = self._given[self._own]
        own[:, :size], own[:, size], own[:, size + 1] = live.observations, live.tasks, live.times
        own[:, size + 2 + flags :] = noise.reshape(len(own), -1)
        if flags:
            masks = live.masks(range(len(own)), live.observations, flags)
            own[:, size + 2 : size + 2 + flags] = masks
        memory, packed = self._steps[most_likely](*acting, memory, self._given, places)
        rows = np.asarray(packed)[self._own]
        first = algorithm.inputs + flags + algorithm.history.size
        choices = algorithm.choices
        shape = (len(choices), max(choices)) if choices else (algorithm.actions,)
        last = first + math.prod(shape)
        actions = rows[:, last + 1 :] if algorithm.continuous or choices else rows[:, -1]
        actions = actions if algorithm.continuous else actions.astype(np.int32)
        outputs = rows[:, first:last].reshape(-1, *shape)
        return memory, (rows[:, :first], outputs, rows[:, last], actions)


def _on_one_thread(tree: Tree) -> Tree:
    """JAX's own device hands each call to other threads, which then spin against the simulator."""
    return jax.device_put(jax.device_get(tree), single_thread_device())


@functools.partial(jax.jit, static_argnums=(0, 1))
def _evaluation_noise(algorithm: Algorithm, episodes: int, key: jax.Array) -> Tree:
    def draw(key: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        key, choosing, _ = jax.random.split(key, 3)
        return key, algorithm.noise(choosing, episodes)

    return jax.lax.scan(draw, key, length=_NOISE_STEPS)


@functools.lru_cache(maxsize=64)
def _acting_step(algorithm: Algorithm, size: int, most_likely: bool) -> Tree:
    """Each array that comes from or goes to NumPy costs time, so each way there is one."""

    history = algorithm.history

    def act(
        features: Stack,
        bounds: Stack | None,
        weights: Weights,
        memory: Tree,
        given: jax.Array,
        places: Tree,
    ) -> Tree:
        seen, tasks, times = given[:, :size], given[:, size].astype(int), given[:, size + 1]
        mask, noise = jnp.split(given[:, size + 2 :], [algorithm.masked * algorithm.actions], 1)
        inputs = jax.vmap(lambda row, own: features.at(row).dense(own, jnp))(tasks, seen)
        inputs, memory = history.recall(jnp.hstack([inputs, mask]), memory, times == 0, jnp)
        played = TaskValue(tasks, place=places)
        policy, values, memory = algorithm.forward(weights, inputs, memory, times == 0, played)
        noise = noise if algorithm.continuous or algorithm.choices else noise[:, 0]
        actions = policy.most_likely() if most_likely else policy.act(noise)
        if bounds:
            taken = jax.vmap(functools.partial(within_bounds, bounds))(tasks, actions)
            memory = history.with_actions(memory, taken, jnp)
        outputs = policy.outputs.reshape(len(seen), -1)
        return memory, jnp.column_stack([inputs, outputs, values, actions])

    return jax.jit(act)
