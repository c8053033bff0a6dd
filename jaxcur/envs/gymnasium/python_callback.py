"""A Python environment as a pure step function, through callbacks.

A state is an episode's seed and its actions so far. Usually a live environment is already at that
point of that episode. If none is, another one replays the episode from its seed.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.envs.dynamics import Dynamics
from jaxcur.envs.gymnasium.python_vector_env import EnvPool, Parameters, PythonVectorEnv
from jaxcur.envs.protocol import Transition, frozen
from jaxcur.envs.tracing import Alignable
from jaxcur.xla.arrays import Array, Tree


@frozen
class EpisodeState:
    seed: jax.Array  # []
    actions: jax.Array  # [max_steps, ...]
    time: jax.Array  # []
    observation: jax.Array  # [variables]
    terminal: jax.Array  # []
    truncated: jax.Array  # []
    success: jax.Array  # [] the last step's `is_success`, or NaN


def _played(
    pool: EnvPool, seed: np.ndarray, played: np.ndarray, parameters: Parameters
) -> np.ndarray:
    """Returns the outcome of the last of these actions, if there are any, and the observation."""
    envs, outcome = PythonVectorEnv([pool], 1), np.empty(0)
    if len(played):
        envs.resume(0, 0, seed, played[:-1], parameters)
        outcome = envs.step(np.array([0]), played[-1:])[:, 0]
    else:
        envs.reset(0, 0, int(seed), parameters)
    seen = envs.observe([0])[0]
    envs.release(0) if outcome[1:3].any() else envs.pause(0, seed, played)
    return np.concatenate([outcome, seen], dtype=np.float32)


def episode_seed(key: jax.Array) -> jax.Array:
    return jax.random.bits(key, (), jnp.uint32) >> 1


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PythonCallback(Dynamics, Alignable):
    """One of the tasks in `pools`, all of which share one callback."""

    pools: tuple[EnvPool, ...] = dataclasses.field(metadata={"static": True})
    task: Array = dataclasses.field(default_factory=lambda: np.zeros((), np.int32))
    parameters: Tree = None

    def with_parameters(self, values: Mapping[str, Any]) -> "PythonCallback":
        return dataclasses.replace(self, parameters=values)

    @classmethod
    def aligned(cls, domains: Sequence["PythonCallback"]) -> list["PythonCallback"]:
        pools = tuple(domain.pools[0] for domain in domains)
        if len({pool.interface["size"] for pool in pools}) > 1:
            return list(domains)
        return [cls(pools, np.array(task, np.int32)) for task in range(len(pools))]

    def _call(self, extra: int, seed: jax.Array, time: Tree, *actions: jax.Array) -> jax.Array:
        """Resets, or takes the last of `time` actions. Gives `extra` numbers and an observation."""
        pools = self.pools
        shape = jax.ShapeDtypeStruct((extra + pools[0].interface["size"],), np.float32)

        def in_python(numbers: Array, parameters: Tree, *played: Array) -> np.ndarray:
            task, seed, time = np.asarray(numbers)
            actions = np.asarray(played[0])[:time] if played else np.empty(0)
            return _played(pools[task], seed, actions, jax.tree.map(np.array, parameters))

        # Each argument of a callback costs as much as a step, so these travel together.
        numbers = jnp.stack([jnp.uint32(number) for number in (self.task, seed, time)])
        return jax.pure_callback(
            in_python, shape, numbers, self.parameters, *actions, vmap_method="sequential"
        )

    def reset(self, key: jax.Array) -> EpisodeState:
        seed, no = episode_seed(key), jnp.bool_(False)
        own, longest = self.pools[0].interface, max(pool.max_steps for pool in self.pools)
        shape = (math.prod(own["action_shape"]),) if "action_shape" in own else ()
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
