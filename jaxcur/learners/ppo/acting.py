"""Takes one step in some Python environments: keeps their episodes, and chooses their actions.

The network always gets a row for each of the run's environments, although a process steps only its
`share` of them. Another size of batch would round differently. So a seed's run is the same for any
number of workers, while another number of cores in the machine may still round differently.
"""

import functools
import itertools
import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.envs.gymnasium.python_vector_env import EnvPool, PythonVectorEnv
from jaxcur.envs.stacking import Stack
from jaxcur.errors import NotFinite
from jaxcur.learners.actors import hidden_layers
from jaxcur.learners.inputs import Scaled
from jaxcur.learners.ppo.algorithm import Algorithm, Weights
from jaxcur.learners.ppo.network import Layer, Perceptron
from jaxcur.learners.ppo.objective import CLIP
from jaxcur.learners.ppo.vector_env import Envs, VectorEnv, within_bounds
from jaxcur.tasks.buffer import TaskValue
from jaxcur.xla.arrays import Tree
from jaxcur.xla.device import single_thread_device

# The multiplications in one layer. For more, OpenBLAS starts threads, which slow the simulator.
_MOST_NUMPY_PRODUCTS = 2**18


class LiveEnvs(PythonVectorEnv):
    """Python environments in slots, with each slot's last observation and return so far."""

    def __init__(self, pools: Sequence[EnvPool], slots: int) -> None:
        super().__init__(pools, slots)
        self.observations = np.zeros((slots, pools[0].interface["size"]), np.float32)
        self.totals = np.zeros(slots, np.float32)
        self._seconds = 0.0

    def take_seconds(self) -> float:
        """Returns how long the environments' steps have taken since the last call."""
        seconds = self._seconds
        self._seconds = 0.0
        return seconds

    def begin(self, slot: int, task: TaskValue, seed: np.ndarray) -> None:
        """Starts an episode of a task in one slot."""
        self.reset(slot, int(task.index), int(seed), task.parameters)
        self.observations[slot] = self.observe([slot])[0]
        self.totals[slot] = 0

    def play(self, slots: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Takes one step in each of these slots, which are in ascending order.

        Returns:
          [3, slots] the reward, whether the state is terminal, and whether the episode was cut off
          in a state that is not terminal.

        Raises:
          NotFinite: If finite actions led to an observation that is NaN or infinite.
        """
        started = time.perf_counter()
        outcome = self.step(slots, actions).astype(np.float32)
        self._seconds += time.perf_counter() - started
        rows = slice(None) if len(slots) == len(self.envs) else slots  # A slice is faster.
        self.observations[rows] = self.observe(slots.tolist())
        self.totals[rows] += outcome[0]
        # Only a domain of jaxcur's own kind marks an absent variable with NaN.
        if not np.isfinite(self.observations).all() and np.isfinite(actions).all():
            raise NotFinite("an observation is")
        return outcome[:3]


class TrainingEnvs(LiveEnvs):
    """Live environments that go on with the episodes in an `Envs`, and can be paused into one.

    Attributes:
      values: Each slot's task. A reset replaces the arrays, so a rollout can keep the old ones.
      is_exact: Whether all episodes that had to be replayed have come to where they were, with the
        same return and success, and without ending on the way.
    """

    def __init__(self, pools: Sequence[EnvPool], envs: Envs) -> None:
        super().__init__(pools, len(envs.time))
        (self._state,), self.values, _, self.totals, successes = jax.tree.map(np.array, envs)
        self.observations[:] = self._state.observation
        self.is_exact = True
        for slot, index in enumerate(self.values.index.tolist()):
            episode = self._episode(slot, self._state.time[slot])
            replayed = self.resume(slot, index, *episode, task_at(self.values, slot).parameters)
            if replayed is not None:
                self.observations[slot] = self.observe([slot])[0]
                self.is_exact &= self._is_as_saved(slot, replayed, successes[slot])
        self.successes = successes

    def _is_as_saved(self, slot: int, replayed: np.ndarray, success: float) -> bool:
        """Whether a slot's replayed steps have given what the paused episode recorded."""
        rewards, terminal, cut, _ = replayed.astype(np.float32)
        total = sum(rewards, np.float32(0))  # In the order in which `play` adds them.
        return (
            np.array_equal(self.observations[slot], self._state.observation[slot])
            and bool(total == self.totals[slot])
            and np.array_equal(self.successes[slot], success, equal_nan=True)
            and not (terminal + cut).any()
        )

    def _episode(self, slot: int, time: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the seed and the actions by which a slot's episode can be replayed."""
        return self._state.seed[slot], self._state.actions[slot, :time]

    def begin(self, slot: int, task: TaskValue, seed: np.ndarray) -> None:
        self._state.actions[slot, : self.times[slot]] = 0
        self._state.seed[slot] = seed
        super().begin(slot, task, seed)
        self.values = jax.tree.map(np.copy, self.values)
        for field, value in zip(*map(jax.tree.leaves, (self.values, task)), strict=True):
            field[slot] = value

    def play(self, slots: np.ndarray, actions: np.ndarray) -> np.ndarray:
        self._state.actions[slots, self.times[slots]] = actions
        return super().play(slots, actions)

    def paused(self) -> Envs:
        """Gives the environments back to their pools, and returns their episodes as arrays."""
        self._state.time[:] = self.times
        self._state.success[:] = self.successes
        self._state.observation[:] = self.observations
        for slot, length in enumerate(self.times):
            self.pause(slot, *self._episode(slot, length))
        fields: Any = self.times, self.totals, self.successes
        return Envs((self._state,), self.values, *fields)


def task_at(tasks: TaskValue, index: Any) -> TaskValue:
    """Returns a copy of the task at an index of a batch of tasks."""
    return jax.tree.map(lambda field: field[index].copy(), tasks)


class Acting(NamedTuple):
    """What choosing an action needs of the tasks and of the agent."""

    features: Stack
    bounds: Stack | None  # Of the actions. Each array costs time, so only a history is given them.
    weights: Weights

    @classmethod
    def of(cls, algorithm: Algorithm, env: VectorEnv, weights: Weights) -> "Acting":
        (group,) = env.groups
        return cls(group.features, group.bounds if algorithm.history.steps else None, weights)


class Chosen(NamedTuple):
    """What went into the network and what came of it. Fields [the share's environments, ...]"""

    inputs: np.ndarray
    outputs: np.ndarray
    values: np.ndarray
    actions: np.ndarray


class Chooser(Protocol):
    """Acts with fixed weights, for one rollout or evaluation."""

    def __call__(
        self, live: LiveEnvs, memory: Tree, noise: np.ndarray, places: np.ndarray | None = None
    ) -> tuple[Tree, Chosen]:
        """Chooses an action in each of this process's environments.

        Args:
          live: This process's share of the environments.
          memory: The agent's memory in all of the run's environments, or None.
          noise: [share, ...] as from `Algorithm.noise`.
          places: [share, axes] each task's position in its family, for a network that is shown it.

        Returns:
          The next memory, and the choice.
        """


def chooser_for(
    algorithm: Algorithm, acting: Acting, share: slice, count: int, *, most_likely: bool = False
) -> Chooser:
    """Returns the faster way to act in a `share` of the run's `count` environments."""
    kind = NumpyChooser if _suits_numpy(algorithm, acting, count) else CompiledChooser
    return kind(algorithm, acting, share, count, most_likely=most_likely)


def _suits_numpy(algorithm: Algorithm, acting: Acting, count: int) -> bool:
    """Whether the network is so small and plain that its pass costs less than a call into JAX."""
    network = algorithm.network
    settings = algorithm.settings
    if not isinstance(network, Perceptron) or settings.memory or settings.history:
        return False
    if algorithm.masked or algorithm.choices or acting.weights.task_inputs:
        return False
    layers = itertools.pairwise([network.inputs, *network.hidden, network.outputs])
    is_small = count * max(map(math.prod, layers)) <= _MOST_NUMPY_PRODUCTS
    return is_small and _common_features(acting.features) is not None


def _common_features(features: Stack) -> Scaled | None:
    """Returns the features of all tasks, or None if they are not the same in each."""
    if not isinstance(features.arrays, Scaled):
        return None
    fields = [np.atleast_2d(field) for field in features.arrays]
    for field in fields:
        if not np.array_equal(field[1:], field[:-1], equal_nan=True):
            return None
    return Scaled._make(field[0] for field in fields)


class NumpyChooser:
    """A `Chooser` for a plain perceptron. The policy and the critic share each operation."""

    def __init__(
        self, algorithm: Algorithm, acting: Acting, share: slice, count: int, *, most_likely: bool
    ) -> None:
        weights = acting.weights
        features = _common_features(acting.features)
        assert features
        self._features = features
        self._share = share
        self._most_likely = most_likely
        self._activation = algorithm.settings.activation
        self._scale = weights.action_scale
        self._batch = np.zeros((count, algorithm.inputs), np.float32)
        self._moments = None
        if moments := weights.input_moments:
            self._moments = moments.centre_and_deviation(algorithm.least_deviations, np)
        self._std = None
        if algorithm.continuous:
            self._std = np.exp(weights.log_std) * (self._scale.unit if self._scale else 1)

        self._layers = list(map(_side_by_side, zip(*weights.network["bodies"], strict=True)))
        policy_head, value_head = weights.network["heads"]
        # The critic's one output is repeated, so that both heads have one shape.
        wide_head = jax.tree.map(lambda x: x.repeat(algorithm.actions, axis=-1), value_head)
        self._heads = _side_by_side((policy_head, wide_head))

    @np.errstate(all="ignore")  # Weights that have diverged are reported after the update.
    def __call__(
        self, live: LiveEnvs, memory: Tree, noise: np.ndarray, places: np.ndarray | None = None
    ) -> tuple[Tree, Chosen]:
        standardized = inputs = self._features.dense(live.observations, np)
        if self._moments:
            centre, deviation = self._moments
            standardized = np.minimum(np.maximum((inputs - centre) / deviation, -CLIP), CLIP)
        self._batch[self._share] = standardized
        tops = hidden_layers(self._layers, self._activation, self._batch)
        both = tops @ self._heads[0] + self._heads[1]
        outputs = both[0, self._share]
        values = both[1, self._share, 0]
        if self._scale:
            outputs = self._scale.centre + self._scale.unit * outputs
        return memory, Chosen(inputs, outputs, values, self._actions(outputs, noise))

    def _actions(self, outputs: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Draws actions as `Distribution` does, or takes the most likely ones."""
        if self._std is not None:
            return outputs if self._most_likely else outputs + self._std * noise
        if self._most_likely:
            return outputs.argmax(axis=1).astype(np.int32)
        totals = np.exp(outputs - outputs.max(axis=1, keepdims=True)).cumsum(axis=1)
        return (totals[:, :-1] <= noise[:, None] * totals[:, -1:]).sum(axis=1, dtype=np.int32)


def _side_by_side(layers: tuple[Layer, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Stacks layers of one shape as weights [layers, inputs, outputs] and biases to match."""
    weights, biases = zip(*layers, strict=True)
    return np.array(weights), np.array(biases)[:, None]


class CompiledChooser:
    """A `Chooser` for any network.

    Each array that passes to or from JAX costs time, so the arguments are packed into one array,
    and so are the results.
    """

    def __init__(
        self, algorithm: Algorithm, acting: Acting, share: slice, count: int, *, most_likely: bool
    ) -> None:
        self._algorithm = algorithm
        self._share = share
        self._count = count
        self._acting = _on_one_thread(acting)
        self._step = _acting_step(algorithm, most_likely)
        self._mask_size = algorithm.actions if algorithm.masked else 0

    def __call__(
        self, live: LiveEnvs, memory: Tree, noise: np.ndarray, places: np.ndarray | None = None
    ) -> tuple[Tree, Chosen]:
        algorithm = self._algorithm
        slots = range(len(noise))
        columns = [live.observations, live.tasks, live.times, noise]
        if self._mask_size:
            columns.append(live.masks(slots, live.observations, self._mask_size))
        if isinstance(memory, np.ndarray):
            memory = _on_one_thread(memory)
        if places is not None:
            places = self._in_whole_batch(places)
        packed = self._in_whole_batch(np.column_stack(columns))
        memory, packed = self._step(*self._acting, memory, packed, places)

        rows = np.asarray(packed)[self._share]
        choices = algorithm.choices
        shape = (len(choices), max(choices)) if choices else (algorithm.actions,)
        inputs_end = algorithm.inputs + self._mask_size + algorithm.history.size
        outputs_end = inputs_end + math.prod(shape)
        actions = rows[:, outputs_end + 1 :] if algorithm.continuous or choices else rows[:, -1]
        return memory, Chosen(
            inputs=rows[:, :inputs_end],
            outputs=rows[:, inputs_end:outputs_end].reshape(-1, *shape),
            values=rows[:, outputs_end],
            actions=actions if algorithm.continuous else actions.astype(np.int32),
        )

    def _in_whole_batch(self, rows: np.ndarray) -> np.ndarray:
        """Pads the share's rows with zeros for the other processes' environments."""
        batch = np.zeros((self._count, rows.shape[1]), np.float32)
        batch[self._share] = rows
        return batch


def _on_one_thread(tree: Tree) -> Tree:
    """Moves arrays to a device with one thread. Other threads would spin against the simulator."""
    return jax.device_put(tree, single_thread_device())


@functools.lru_cache(maxsize=64)
def _acting_step(algorithm: Algorithm, most_likely: bool) -> Tree:
    """Compiles one step of `CompiledChooser`.

    A row of the packed argument is the observation, the task's index, the episode's time, the noise
    and any mask. A row of the result is the inputs, the outputs, the value and the action.
    """
    history = algorithm.history
    noises = algorithm.actions if algorithm.continuous else len(algorithm.choices) or 1
    mask_size = algorithm.actions if algorithm.masked else 0

    def act(
        features: Stack,
        bounds: Stack | None,
        weights: Weights,
        memory: Tree,
        packed: jax.Array,
        places: Tree,
    ) -> Tree:
        size = packed.shape[1] - 2 - noises - mask_size
        seen = packed[:, :size]
        tasks = packed[:, size].astype(int)
        times = packed[:, size + 1]
        noise, mask = jnp.split(packed[:, size + 2 :], [noises], axis=1)
        inputs = jax.vmap(lambda row, variables: features.at(row).dense(variables, jnp))(
            tasks, seen
        )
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
