"""A Python environment as a pure step function, through callbacks.

A state is an episode's seed and its actions so far. Usually a live environment is already at that
point of that episode. If none is, another one replays the episode from its seed.
"""

import dataclasses
import threading
from collections.abc import Callable, Sequence
from typing import Any

import cachetools
import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.envs.gymnasium.spaces import Spaces
from jaxcur.envs.observations import flat_observation, original_action
from jaxcur.envs.protocol import Transition, frozen
from jaxcur.envs.tracing import Alignable
from jaxcur.envs.traits import BuiltInDomain
from jaxcur.teachers.scores import success_in
from jaxcur.xla.arrays import Array, Tree

_LIVE_EPISODES = 128


@frozen
class EpisodeState:
    seed: jax.Array  # []
    actions: jax.Array  # [max_steps, ...]
    time: jax.Array  # []
    observation: jax.Array  # [variables]
    terminal: jax.Array  # []
    truncated: jax.Array  # []
    success: jax.Array  # [] the last step's `is_success`, or NaN


class EnvPool:
    """The live copies of one task's environment, by the episode that each is in."""

    def __init__(
        self, make: Callable[[], Any], spaces: Spaces, max_steps: int, *, reuses: bool
    ) -> None:
        """Unless it `reuses` them, each episode has a new environment."""
        self._make, self.spaces, self.max_steps, self._reuses = make, spaces, max_steps, reuses
        self._live: cachetools.LRUCache[bytes, Any] = cachetools.LRUCache(_LIVE_EPISODES)
        self._spare: list[Any] = []
        self._lock = threading.Lock()

    def _started(self, seed: int) -> tuple[Any, Any]:
        while self._spare and not self._reuses:
            self._spare.pop().close()
        if not self._spare:
            # Most of those episodes have been abandoned.
            full = self._reuses and len(self._live) == _LIVE_EPISODES
            self._spare.append(self._live.popitem()[1] if full else self._make())
        env = self._spare.pop()
        return env, env.reset(seed=seed)[0]

    def start(self, seed: np.ndarray) -> tuple[Any, np.ndarray]:
        """Lends an environment at the start of an episode, with its observation."""
        with self._lock:
            env, seen = self._started(int(seed))
        return env, flat_observation(seen, self.spaces.interface)

    def take(self, seed: np.ndarray, played: np.ndarray) -> Any:
        """Lends an environment that has taken these float32 actions."""
        with self._lock:
            if (env := self._live.pop(seed.tobytes() + played.tobytes(), None)) is not None:
                return env
            env = self._started(int(seed))[0]
        for action in played:
            env.step(original_action(action, self.spaces.interface))
        return env

    def put(self, env: Any, seed: np.ndarray, played: np.ndarray) -> None:
        """Takes one back in the middle of its episode."""
        with self._lock:
            self._live[seed.tobytes() + played.tobytes()] = env

    def release(self, env: Any) -> None:
        """Takes one back whose episode is over."""
        with self._lock:
            self._spare.append(env)

    def reset(self, seed: np.ndarray) -> np.ndarray:
        env, seen = self.start(seed)
        self.put(env, seed, np.empty(0))
        return seen

    def step(self, seed: np.ndarray, played: np.ndarray) -> np.ndarray:
        """Returns the reward, both flags, success and the observation after the last action."""
        env, interface = self.take(seed, played[:-1]), self.spaces.interface
        seen, reward, terminal, cut, info = env.step(original_action(played[-1], interface))
        cut = cut or len(played) >= self.max_steps
        outcome = np.array([float(reward), terminal, cut, success_in(info)], np.float32)
        outcome = np.concatenate([outcome, flat_observation(seen, interface)])
        if terminal or cut:
            self.release(env)
        else:
            self.put(env, seed, played)
        return outcome


def episode_seed(key: jax.Array) -> jax.Array:
    return jax.random.bits(key, (), jnp.uint32) >> 1


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PythonCallback(BuiltInDomain, Alignable):
    """One of the tasks in `pools`, all of which share one callback."""

    pools: tuple[EnvPool, ...] = dataclasses.field(metadata={"static": True})
    task: Array = dataclasses.field(default_factory=lambda: np.zeros((), np.int32))

    @classmethod
    def aligned(cls, domains: Sequence["PythonCallback"]) -> list["PythonCallback"]:
        pools = tuple(domain.pools[0] for domain in domains)
        if len({len(pool.spaces.variables) for pool in pools}) > 1:
            return list(domains)
        return [cls(pools, np.array(task, np.int32)) for task in range(len(pools))]

    def _call(self, extra: int, seed: jax.Array, time: Tree, *actions: jax.Array) -> jax.Array:
        """Resets, or takes the last of `time` actions. Gives `extra` numbers and an observation."""
        pools = self.pools
        shape = jax.ShapeDtypeStruct((extra + len(pools[0].spaces.variables),), np.float32)

        def in_python(numbers: Array, *played: Array) -> np.ndarray:
            task, seed, time = np.asarray(numbers)
            pool = pools[task]
            return pool.step(seed, np.asarray(played[0])[:time]) if played else pool.reset(seed)

        # Each argument of a callback costs as much as a step, so these travel together.
        numbers = jnp.stack([jnp.uint32(number) for number in (self.task, seed, time)])
        return jax.pure_callback(in_python, shape, numbers, *actions, vmap_method="sequential")

    def reset(self, key: jax.Array) -> EpisodeState:
        seed, no = episode_seed(key), jnp.bool_(False)
        spaces, longest = self.pools[0].spaces, max(pool.max_steps for pool in self.pools)
        shape = (len(spaces.actions),) if spaces.action_bounds else ()
        return EpisodeState(
            seed=seed,
            actions=jnp.zeros((longest, *shape), jnp.float32),
            time=jnp.int32(0),
            observation=self._call(0, seed, 0),
            terminal=no,
            truncated=no,
            success=jnp.float32(np.nan),
        )

    def step(self, key: jax.Array, state: EpisodeState, action: jax.Array) -> Transition:
        def play() -> tuple[EpisodeState, jax.Array]:
            actions, time = state.actions.at[state.time].set(jnp.float32(action)), state.time + 1
            outcome = self._call(4, state.seed, time, actions)
            after = EpisodeState(
                seed=state.seed,
                actions=actions,
                time=time,
                observation=outcome[4:],
                terminal=outcome[1] > 0,
                truncated=outcome[2] > 0,
                success=outcome[3],
            )
            return after, outcome[0]

        over = state.terminal | state.truncated
        after, reward = jax.lax.cond(over, lambda: (state, jnp.float32(0)), play)
        return after, reward, after.terminal

    def observe(self, state: EpisodeState) -> jax.Array:
        return state.observation

    def is_truncated(self, state: EpisodeState) -> jax.Array:
        return state.truncated

    def succeeded(self, state: EpisodeState, reward: Tree, terminal: Tree) -> Tree:
        return state.success
