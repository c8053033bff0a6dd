"""The two ways in which a Gymnasium environment becomes a pure step function.

A `TransitionTable` replaces an environment that publishes its transitions, as FrozenLake does.

A `PythonCallback` calls any other environment from compiled code. Its state is an episode's seed
and the actions so far. Usually a live environment is already at that point of that episode. If none
is, another environment replays the episode from its seed.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.envs.dynamics import Alignable, Dynamics
from jaxcur.envs.gymnasium.python_vector_env import EnvPool, Parameters, PythonVectorEnv
from jaxcur.envs.protocol import Transition, frozen
from jaxcur.xla.arrays import Array, Tree

_STEPS_TO_VERIFY = 300


@frozen
class TransitionTable(Dynamics):
    """S states, A actions and up to K outcomes of each."""

    starts: Array  # [S] cumulative chances
    chances: Array  # [S, A, K] cumulative
    successor: Array  # [S, A, K]
    reward: Array  # [S, A, K]
    terminal: Array  # [S, A, K]
    observations: Array  # [S, variables]
    goals: Array  # [S] the states in which an episode ends with the greatest last reward
    starts_at_random: bool

    def reset(self, key: jax.Array) -> jax.Array:
        return _drawn(self.starts, key if self.starts_at_random else None)

    def step(self, key: jax.Array, state: jax.Array, action: jax.Array) -> Transition:
        # Without a key, a task can be tabulated.
        outcome = _drawn(jnp.asarray(self.chances)[state, action], key if self._slips else None)
        fields = self.successor, self.reward, self.terminal
        successor, reward, terminal = (jnp.asarray(x)[state, action, outcome] for x in fields)
        return successor, reward, terminal

    def observe(self, state: jax.Array) -> jax.Array:
        return jnp.asarray(self.observations)[state]

    def succeeded(self, state: jax.Array, reward: Tree, terminal: Tree) -> Tree:
        return terminal & jnp.asarray(self.goals)[state]

    def fewest_steps(self) -> float:
        """Returns the fewest steps to a goal with the best luck, or 0 if there is no goal."""
        possible = np.diff(self.chances, prepend=0) > 0
        reached = np.diff(self.starts, prepend=0) > 0
        for steps in range(1, len(reached) + 1):
            moves = reached[:, None, None] & possible
            if self.goals[self.successor[moves & self.terminal]].any():
                return steps
            reached[self.successor[moves & ~self.terminal]] = True
        return np.inf if self.goals.any() else 0

    @property
    def _slips(self) -> bool:
        return self.chances.shape[-1] > 1

    @property
    def is_deterministic(self) -> bool:
        return not (self._slips or self.starts_at_random)

    def expected_return(self, steps: int, pick: Callable[..., np.ndarray]) -> float:
        """Returns the expected return of the best (`np.max`) or the worst (`np.min`) policy."""
        values = np.zeros(len(self.starts))
        weights = np.diff(self.chances, prepend=0)
        for _ in range(steps):
            outcomes = self.reward + np.where(self.terminal, 0, values[self.successor])
            values = pick((weights * outcomes).sum(axis=2), axis=1)
        return float(np.diff(self.starts, prepend=0) @ values)

    def return_bounds(self, max_steps: int) -> tuple[float, float]:
        """The least and the greatest return of one episode, with any luck."""
        return -self._luckiest(-self.reward, max_steps), self._luckiest(self.reward, max_steps)

    def _luckiest(self, reward: Array, steps: int) -> float:
        values = np.zeros(len(self.starts))
        possible = np.diff(self.chances, prepend=0) > 0
        for _ in range(steps):
            outcomes = reward + np.where(self.terminal, 0, values[self.successor])
            values = np.where(possible, outcomes, -np.inf).max(axis=(1, 2))
        return float(values[np.diff(self.starts, prepend=0) > 0].max())


def _drawn(cumulative: Tree, key: jax.Array | None) -> jax.Array:
    """Returns an index drawn by cumulative chances. Without a key, only one index is possible."""
    point = 0.5 if key is None else jax.random.uniform(key, (), jnp.float32)
    return (jnp.asarray(cumulative)[:-1] <= point).sum(dtype=jnp.int32)


def is_its_table(env: Any) -> bool:
    """Whether it has the `reset` and `step` of a class that is known to do what `P` says."""
    from gymnasium import wrappers
    from gymnasium.envs import toy_text

    from jaxcur.envs.gymnasium.wrappers import layers

    *outer, inner = layers(env)
    harmless = wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker
    known = toy_text.FrozenLakeEnv, toy_text.CliffWalkingEnv, toy_text.TaxiEnv
    methods = [getattr(getattr(inner, name), "__func__", None) for name in ("reset", "step")]
    unchanged = any(methods == [kind.reset, kind.step] for kind in known)
    return unchanged and all(type(layer) in harmless for layer in outer)


def seems_to_follow_its_table(env: Any) -> bool:
    """Returns whether random play agrees with the environment's table `P`, which is no proof."""
    inner = env.unwrapped
    rng = np.random.default_rng(0)
    lacks_rule = getattr(inner, "fickle_passenger", False)  # Too rare for random play to meet.
    if lacks_rule or not (hasattr(inner, "P") and hasattr(inner, "initial_state_distrib")):
        return False
    try:
        state = env.reset(seed=0)[0]
        for action in rng.integers(env.action_space.n, size=_STEPS_TO_VERIFY).tolist():
            *outcome, truncated, _ = env.step(action)
            if tuple(outcome) not in [tuple(row[1:]) for row in inner.P[state][action]]:
                return False
            state = env.reset()[0] if outcome[2] or truncated else outcome[0]
    except (TypeError, LookupError, AttributeError, ValueError):
        return False
    return True


def read_table(inner: Any, observe: Callable[[int], np.ndarray]) -> TransitionTable:
    """Reads an unwrapped environment's `P`. `observe` gives the variables of a state's number."""
    states = len(inner.P)
    actions = len(inner.P[0])
    pairs = list(np.ndindex(states, actions))
    outcomes = [[row for row in inner.P[s][a] if row[0] > 0] for s, a in pairs]
    rows = -(-states // 64) * 64  # Maps of similar sizes share a compilation.
    table = np.zeros((rows, actions, max(map(len, outcomes)), 4))
    for pair, listed in zip(pairs, outcomes, strict=True):
        table[pair][: len(listed)] = listed
    chances, successor, reward, terminal = np.moveaxis(table, -1, 0)
    goals = np.zeros(rows, bool)
    ends = terminal > 0
    goals[successor[ends & (reward == reward[ends].max(initial=-np.inf))].astype(int)] = True
    starts = np.pad(inner.initial_state_distrib, (0, rows - states))
    return TransitionTable(
        starts=starts.cumsum().astype(np.float32),
        chances=chances.cumsum(axis=-1).astype(np.float32),
        successor=successor.astype(np.int32),
        reward=reward.astype(np.float32),
        terminal=terminal.astype(bool),
        observations=np.array([observe(min(state, states - 1)) for state in range(rows)]),
        goals=goals,
        starts_at_random=bool(np.count_nonzero(starts) > 1),
    )


@frozen
class EpisodeState:
    """A point in an episode, from which any environment of the task can replay the episode."""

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
    envs = PythonVectorEnv([pool], 1)
    outcome = np.empty(0)
    if len(played):
        envs.resume(0, 0, seed, played[:-1], parameters)
        outcome = envs.step(np.array([0]), played[-1:])[:, 0]
    else:
        envs.reset(0, 0, int(seed), parameters)
    seen = envs.observe([0])[0]
    if outcome[1:3].any():  # The episode is terminal or cut off.
        envs.release(0)
    else:
        envs.pause(0, seed, played)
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
        seed = episode_seed(key)
        no = jnp.bool_(False)
        interface = self.pools[0].interface
        longest = max(pool.max_steps for pool in self.pools)
        shape = (math.prod(interface["action_shape"]),) if "action_shape" in interface else ()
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
            actions = state.actions.at[state.time].set(jnp.float32(action))
            time = state.time + 1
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
