"""Python environments in the middle of the episodes that compiled `Envs` describe."""

import time
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxcur.envs.gymnasium.python_vector_env import EnvPool, PythonVectorEnv
from jaxcur.errors import NotFinite
from jaxcur.learners.ppo.vector_env import Envs
from jaxcur.tasks.buffer import TaskValue


class LiveEnvs(PythonVectorEnv):
    """Keeps each slot's last observation and its return so far, and times the steps."""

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
        self.reset(slot, int(task.index), int(seed), task.parameters)
        self.observations[slot], self.totals[slot] = self.observe([slot])[0], 0

    def play(self, slots: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Steps these slots, which are in order.

        Returns:
          [3, slots] the reward, terminal, and cut off and not terminal.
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
    """It also keeps what `paused` needs to make `Envs` again.

    Attributes:
      values: Each slot's task. A reset replaces the arrays, so a rollout can keep the old ones.
      is_exact: Whether all episodes that had to be replayed have come to where they were,
        with the same return and success, and without ending on the way.
    """

    def __init__(self, pools: Sequence[EnvPool], envs: Envs) -> None:
        super().__init__(pools, len(envs.time))
        (self._state,), self.values, _, self.totals, successes = jax.tree.map(np.array, envs)
        self.observations[:], self.is_exact = self._state.observation, True
        for slot, index in enumerate(self.values.index.tolist()):
            episode = self._episode(slot, self._state.time[slot])
            replayed = self.resume(slot, index, *episode, task_at(self.values, slot).parameters)
            if replayed is not None:
                self.observations[slot] = self.observe([slot])[0]
                self.is_exact &= self._is_as_saved(slot, replayed, successes[slot])
        self.successes = successes

    def _is_as_saved(self, slot: int, replayed: np.ndarray, success: float) -> bool:
        rewards, terminal, cut, _ = replayed.astype(np.float32)
        total = sum(rewards, np.float32(0))  # In the order in which `play` adds them.
        return (
            np.array_equal(self.observations[slot], self._state.observation[slot])
            and bool(total == self.totals[slot])
            and np.array_equal(self.successes[slot], success, equal_nan=True)
            and not (terminal + cut).any()
        )

    def _episode(self, slot: int, time: int) -> tuple[np.ndarray, np.ndarray]:
        return self._state.seed[slot], self._state.actions[slot, :time]

    def begin(self, slot: int, task: TaskValue, seed: np.ndarray) -> None:
        self._state.actions[slot, : self.times[slot]], self._state.seed[slot] = 0, seed
        super().begin(slot, task, seed)
        self.values = jax.tree.map(np.copy, self.values)
        for own, value in zip(*map(jax.tree.leaves, (self.values, task)), strict=True):
            own[slot] = value

    def play(self, slots: np.ndarray, actions: np.ndarray) -> np.ndarray:
        self._state.actions[slots, self.times[slots]] = actions
        return super().play(slots, actions)

    def paused(self) -> Envs:
        self._state.time[:], self._state.success[:] = self.times, self.successes
        self._state.observation[:] = self.observations
        for slot, length in enumerate(self.times):
            self.pause(slot, *self._episode(slot, length))
        fields: Any = self.times, self.totals, self.successes
        return Envs((self._state,), self.values, *fields)


def task_at(tasks: TaskValue, index: Any) -> TaskValue:
    return jax.tree.map(lambda field: field[index].copy(), tasks)
