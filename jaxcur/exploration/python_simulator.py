"""Explores a Gymnasium environment, through snapshots or by playing it again from its seed."""

import copy
import functools
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.envs.gymnasium.python_vector_env import PythonVectorEnv
from jaxcur.envs.gymnasium.snapshots import Snapshots
from jaxcur.envs.stacking import Stack
from jaxcur.exploration.simulator import (
    Bounds,
    EpisodeProgress,
    Path,
    Replay,
    Save,
    SeededTask,
    Simulator,
    Start,
    State,
    Steps,
    choose,
)
from jaxcur.learners.inputs import Features
from jaxcur.learners.ppo.algorithm import Algorithm, Weights
from jaxcur.learners.ppo.vector_env import VectorEnv

_HORIZON_AFTER_A_REPLAY = 64


class PythonSimulator(Simulator):
    """Explores a Python environment, with snapshots if there are any and by replays if not.

    It makes its own environments, so that a snapshot can never reach an environment in training.
    """

    levels = 4
    envs = 4

    def __init__(
        self, algorithm: Algorithm, env: VectorEnv, bounds: Bounds, snapshots: Snapshots | None
    ) -> None:
        super().__init__(algorithm, bounds)
        self._features = env.groups[0].features
        self._count = self.levels * self.envs
        self._envs = PythonVectorEnv(list(map(copy.copy, env.pools)), self._count + 1)
        self._totals = np.zeros(self._count + 1)  # The last slot is for replays.
        self._use_snapshots(snapshots)

    def _use_snapshots(self, snapshots: Snapshots | None) -> None:
        self._snapshots = snapshots
        if not snapshots:
            self.horizon = _HORIZON_AFTER_A_REPLAY
        self.way_back = snapshots.description if snapshots else "replays from the seed"

    def distrust(self) -> None:
        self._envs.close()
        self._use_snapshots(None)

    def first_state(self, level: SeededTask) -> State:
        return None

    def cost(self, starts: Sequence[Start]) -> int:
        if not self._snapshots:
            starts = [start._replace(state=None) for start in starts]
        return super().cost(starts)

    def _reset(self, slot: int, level: SeededTask) -> None:
        self._envs.reset(slot, level.task.index, level.seed, level.task.parameters)
        self._totals[slot] = 0

    def _step(self, slots: np.ndarray, actions: np.ndarray) -> EpisodeProgress:
        envs = self._envs
        rewards, terminal, cut, success = envs.step(slots, envs.clipped(slots, actions))
        self._totals[slots] += rewards
        self.steps += len(slots)
        return EpisodeProgress(
            self._totals[slots], envs.times[slots], success, terminal, terminal + cut > 0
        )

    def _go_back(self, slot: int, start: Start) -> tuple[np.ndarray, Any]:
        """Brings a slot's environment to a start. Returns its variables, and the memory or 0."""
        envs = self._envs
        if self._snapshots and start.state is not None:
            # The environment has been reset in this level, since the first pick is its reset.
            seen, memory, self._totals[slot] = self._snapshots.restore(envs.envs[slot], start.state)
            envs.times[slot] = start.time
            envs.successes[slot] = np.nan
            return seen, memory
        self._reset(slot, start.level)
        slots = np.array([slot])
        history = self._algorithm.history
        actions = start.path().actions if start.time else ()
        memory = np.zeros((1, history.size), np.float32)
        for time, action in enumerate(actions):
            if time >= len(actions) - history.steps:
                seen = self._features_in(start.level).dense(envs.observe([slot])[0], np)
                memory = history.with_step(memory, seen[None], np)
                memory = history.with_actions(memory, envs.clipped(slots, action[None]), np)
            self._step(slots, action[None])
        return envs.observe([slot])[0], memory[0] if history.steps else 0

    def _features_in(self, level: SeededTask) -> Features:
        return jax.tree.map(np.asarray, self._features.at(level.task.index))

    def _masks(self, slots: Sequence[int], variables: np.ndarray) -> np.ndarray:
        """Returns [slots, actions], or no columns if the task has no masks."""
        if not self._algorithm.masked:
            return variables[:, :0]
        return self._envs.masks(slots, variables, self._algorithm.actions)

    def explore(
        self, weights: Weights, starts: Sequence[Start], rng: np.random.Generator
    ) -> Iterator[tuple[Steps, Save]]:
        envs = self._envs
        count = self._count
        firsts, memories = zip(*map(self._go_back, range(count), starts), strict=True)
        seen = np.array(firsts)
        live = np.arange(count)
        if (memory := self._algorithm.no_memory(count)) is not None:
            memory = np.array([np.broadcast_to(m, memory.shape[1:]) for m in memories], np.float32)
        keys = np.zeros((1, count, 2), np.uint32)
        for follows, noise in zip(*self._draws(rng), strict=True):
            masks = self._masks(range(count), seen)
            chosen = _choose(
                self._algorithm,
                self._features,
                weights,
                envs.tasks[:count],
                seen,
                masks,
                memory,
                follows,
                noise,
            )
            actions, memory = jax.device_get(chosen)
            taken = envs.clipped(np.arange(count), actions)
            memory = self._algorithm.history.with_actions(memory, taken, np)
            progress = EpisodeProgress._make(np.zeros((5, 1, count)))
            for field, values in zip(progress, self._step(live, actions[live]), strict=True):
                field[0, live] = values
            before = seen
            seen = seen.copy()
            seen[live] = envs.observe(live.tolist())
            kept = np.isin(np.arange(count), live)[None]
            hashes = np.array([list(map(zlib.crc32, seen))], np.uint32)
            progress = progress._replace(ended=progress.ended > 0)
            steps = Steps(np.stack([before, seen]), kept, actions[None], keys, hashes, progress)
            yield steps, functools.partial(self._saved, seen, memory)
            if not (live := live[~progress.ended[0, live]]).size:
                break

    def _saved(
        self, seen: np.ndarray, memory: np.ndarray | None, _: Any, slots: np.ndarray
    ) -> list[State]:
        """Returns a snapshot of each slot, or None for each if snapshots cannot be taken."""
        memory = np.zeros(len(seen)) if memory is None else memory
        if snapshots := self._snapshots:
            try:
                return [
                    snapshots.take(
                        self._envs.envs[slot], (seen[slot], memory[slot], self._totals[slot])
                    )
                    for slot in slots.tolist()
                ]
            except Exception:  # An attribute has come to hold something that cannot be copied.
                self._use_snapshots(None)
        return [None] * len(slots)

    def replay(self, paths: Sequence[Path], *, anew: bool = False) -> list[Replay]:
        return [self._replay(path, anew) for path in paths]

    def _replay(self, path: Path, anew: bool) -> Replay:
        slot = [self._count]
        inputs = []
        features = self._features_in(path.level)
        self._reset(slot[0], path.level)
        if anew:
            self._envs.envs[slot[0]].unwrapped.np_random = np.random.default_rng(
                [path.level.seed, 1]
            )
        for action in path.actions:
            seen = self._envs.observe(slot)
            inputs.append(np.append(features.dense(seen[0], np), self._masks(slot, seen)))
            if (progress := self._step(np.array(slot), action[None])).ended:
                break
        return Replay(np.array(inputs, np.float32), progress.at(0))


@functools.partial(jax.jit, static_argnums=0)
def _choose(
    algorithm: Algorithm,
    features: Stack,
    weights: Weights,
    tasks: jax.Array,
    variables: jax.Array,
    masks: jax.Array,
    memory: jax.Array | None,
    follows: jax.Array,
    noise: jax.Array,
) -> tuple[jax.Array, Any]:
    """Makes the network's inputs from the variables and masks, and calls `choose`."""
    inputs = jax.vmap(lambda task, state: features.at(task).dense(state, jnp))(tasks, variables)
    return choose(algorithm, weights, jnp.hstack([inputs, masks]), memory, follows, noise)
