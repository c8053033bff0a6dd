"""A Python environment as a pure step function, through callbacks.

A state is an episode's seed and its actions so far. A live environment that has come that far is
nearly always at hand. If not, another one replays the episode.
"""

import dataclasses
import threading
from collections.abc import Callable
from typing import Any

import cachetools
import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.domains.frozen import frozen
from jaxcur.domains.gymnasium.spaces import Spaces
from jaxcur.domains.observations import flat_observation, original_action
from jaxcur.domains.protocol import Transition

_LIVE_EPISODES = 128


@frozen
class Episode:
    seed: jax.Array  # []
    actions: jax.Array  # [max_steps, ...]
    time: jax.Array  # []
    observation: jax.Array  # [variables]
    terminal: jax.Array  # []
    truncated: jax.Array  # []


class PythonCallback:
    hosted = True

    def __init__(self, make: Callable[[], Any], spaces: Spaces, max_steps: int) -> None:
        self._make, self._spaces, self._max_steps = make, spaces, max_steps
        self._live: cachetools.LRUCache[bytes, Any] = cachetools.LRUCache(_LIVE_EPISODES)
        self._spare: list[Any] = []
        self._lock = threading.Lock()
        self._seen = jax.ShapeDtypeStruct((len(spaces.variables),), np.float32)

    def reset(self, key: jax.Array) -> Episode:
        seed, no = jax.random.bits(key, (), jnp.uint32) >> 1, jnp.bool_(False)
        shape = (len(self._spaces.actions),) if self._spaces.action_bounds else ()
        return Episode(
            seed=seed,
            actions=jnp.zeros((self._max_steps, *shape), jnp.float32),
            time=jnp.int32(0),
            observation=jax.pure_callback(self._first, self._seen, seed, vmap_method="sequential"),
            terminal=no,
            truncated=no,
        )

    def step(self, key: jax.Array, state: Episode, action: jax.Array) -> Transition:
        def play() -> tuple[Episode, jax.Array]:
            actions, time = state.actions.at[state.time].set(jnp.float32(action)), state.time + 1
            shape = jax.ShapeDtypeStruct((self._seen.size + 3,), np.float32)
            outcome = jax.pure_callback(
                self._next, shape, state.seed, actions, time, vmap_method="sequential"
            )
            flags = {"terminal": outcome[1] > 0, "truncated": outcome[2] > 0}
            changes = {"actions": actions, "time": time, "observation": outcome[3:], **flags}
            return dataclasses.replace(state, **changes), outcome[0]

        over = state.terminal | state.truncated
        after, reward = jax.lax.cond(over, lambda: (state, jnp.float32(0)), play)
        return after, reward, after.terminal

    def observe(self, state: Episode) -> jax.Array:
        return state.observation

    def is_truncated(self, state: Episode) -> jax.Array:
        return state.truncated

    def _started(self, seed: int) -> tuple[Any, Any]:
        if not self._spare:
            full = len(self._live) == _LIVE_EPISODES  # Of abandoned episodes, mostly.
            self._spare.append(self._live.popitem()[1] if full else self._make())
        env = self._spare.pop()
        return env, env.reset(seed=seed)[0]

    def _first(self, seed: jax.Array) -> np.ndarray:
        with self._lock:
            env, seen = self._started(int(seed))
            self._live[np.asarray(seed).tobytes()] = env
        return flat_observation(seen, self._spaces.interface)

    def _next(self, seed: jax.Array, actions: jax.Array, time: jax.Array) -> np.ndarray:
        """Returns the reward, both flags and the observation after the last of `time` actions."""
        played, interface = np.asarray(actions)[: int(time)], self._spaces.interface
        before = np.asarray(seed).tobytes() + played[:-1].tobytes()
        with self._lock:
            at_hand = before in self._live
            env = self._live.pop(before) if at_hand else self._started(int(seed))[0]
            for action in played[-1:] if at_hand else played:
                seen, reward, terminal, truncated, _ = env.step(original_action(action, interface))
            truncated = truncated or len(played) >= self._max_steps
            if terminal or truncated:
                self._spare.append(env)
            else:
                self._live[before + played[-1:].tobytes()] = env
        outcome = np.array([float(reward), terminal, truncated], np.float32)
        return np.concatenate([outcome, flat_observation(seen, interface)])
