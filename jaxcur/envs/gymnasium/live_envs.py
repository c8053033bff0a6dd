"""A plain vector of Python environments, which a Python loop steps.

It borrows them from the pools at the episodes of an `EpisodeState`, and hands them back with
another. So an agent between two calls is still data, which can be stored or sent.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from jaxcur.envs.gymnasium.python_callback import EnvPool, EpisodeState
from jaxcur.envs.observations import flat_observations, original_action
from jaxcur.teachers.scores import success_in


class LiveEnvs:
    """Its attributes are arrays over the environments, which its methods change in place."""

    def __init__(self, pools: Sequence[EnvPool], tasks: Any, state: EpisodeState) -> None:
        self._pools, self._limits = pools, np.array([pool.max_steps for pool in pools])
        self._bounds = np.array([pool.spaces.action_bounds or () for pool in pools], np.float32)
        self.tasks, self._state = jax.tree.map(np.array, (tasks, state))
        self.observations, self.times = self._state.observation, self._state.time
        self._own = [pools[task] for task in self.tasks]
        self._envs = [pool.take(*self._episode(i)) for i, pool in enumerate(self._own)]

    def _episode(self, index: int) -> tuple[Any, Any]:
        return self._state.seed[index], self._state.actions[index, : self.times[index]]

    def step(self, indices: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Returns [4, indices]: the reward, terminal, cut off and not terminal, and success."""
        tasks, state, outcomes, seen = self.tasks[indices], self._state, [], []
        if self._bounds.size:
            actions = np.clip(actions, *self._bounds[tasks].swapaxes(0, 1))
        state.actions[indices, self.times[indices]] = actions
        self.times[indices] += 1
        interfaces = [self._own[index].spaces.interface for index in indices.tolist()]
        given = actions if actions.ndim > 1 else actions.tolist()
        for index, action, interface in zip(indices.tolist(), given, interfaces, strict=True):
            observation, reward, terminal, cut, info = self._envs[index].step(
                original_action(action, interface)
            )
            seen.append(observation)
            outcomes.append((float(reward), bool(terminal), bool(cut), success_in(info)))
        self.observations[indices] = flat_observations(seen, interfaces)
        _, terminal, cut, _ = result = np.array(outcomes, np.float32).T
        cut[:] = np.maximum(cut, self.times[indices] >= self._limits[tasks]) > terminal
        state.success[indices] = result[3]
        return result

    def reset(self, index: int, task: int, seed: np.ndarray) -> None:
        state: Any = self._state
        self.release([index])
        self._own[index], self.tasks[index] = self._pools[task], task
        self._envs[index], state.observation[index] = self._pools[task].start(seed)
        state.actions[index, : state.time[index]] = 0
        state.seed[index], state.time[index], state.success[index] = seed, 0, np.nan

    def release(self, indices: Iterable[int]) -> None:
        """Hands back those whose episodes are over."""
        for index in indices:
            self._own[index].release(self._envs[index])

    def pause(self) -> EpisodeState:
        """Hands all back in the middle of their episodes."""
        for index, (pool, env) in enumerate(zip(self._own, self._envs, strict=True)):
            pool.put(env, *self._episode(index))
        return self._state
