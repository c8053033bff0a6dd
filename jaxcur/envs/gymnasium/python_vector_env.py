"""The one vector of Python environments. PPO, Stable-Baselines3 and callbacks all step it."""

import functools
import math
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import cachetools
import numpy as np

from jaxcur.envs.gymnasium import probe
from jaxcur.envs.gymnasium.spaces import action_mask
from jaxcur.envs.observations import Interface, flat_observations, original_actions
from jaxcur.errors import NotFinite
from jaxcur.parallel import open_envs
from jaxcur.teachers.scores import success_in

_PAUSED_EPISODES = 128
_GIVEN_UP_EPISODES = 2**14
Parameters = Mapping[str, np.ndarray] | None
Bounds = tuple[np.ndarray, np.ndarray] | None


class EnvPool:
    """The live copies of one task's environment: spare ones, and those in a paused episode."""

    def __init__(
        self,
        make: Callable[..., Any],
        interface: Interface,
        bounds: Bounds,
        max_steps: int,
        *,
        reuses: bool = True,
        recipe: Any = None,
    ) -> None:
        """Makes an empty pool.

        Args:
          make: Returns a new environment. For an episode with parameters, it takes a `recipe`.
          interface: How the environment's observations and actions become the domain's.
          bounds: The least and the greatest action, if actions are continuous.
          max_steps: The task's time limit.
          reuses: Whether an environment may play several episodes.
          recipe: The task's `Recipe`, without which an episode cannot have parameters.
        """
        self.recipe = recipe
        self._varying = dict[tuple[str, ...], EnvPool]()
        self.interface = interface
        self.bounds = bounds
        self.max_steps = max_steps
        self._make = make
        self._reuses = reuses
        self._spare = list[Any]()
        # Paused environments by episode, oldest first. Episodes without a step are kept apart, so
        # that they push out no others.
        self._paused = dict[bytes, Any]()
        self._just_reset = dict[bytes, Any]()
        self._most_paused = _PAUSED_EPISODES
        self._given_up: cachetools.LRUCache[int, None] = cachetools.LRUCache(_GIVEN_UP_EPISODES)
        self._lock = threading.Lock()

    def varying(self, keys: tuple[str, ...]) -> "EnvPool":
        """Returns the pool for episodes with these parameters, which must not reach any others."""
        if keys and keys not in self._varying:
            reuses = self._reuses and self.recipe.can_retune(keys)
            pool = EnvPool(
                self._make,
                self.interface,
                self.bounds,
                self.max_steps,
                reuses=reuses,
                recipe=self.recipe,
            )
            self._varying.setdefault(keys, pool)
        return self._varying[keys] if keys else self

    def __reduce__(self) -> tuple[Any, ...]:
        """Makes a copy a new pool of the same task, which shares no environment with this pool."""
        make = functools.partial(EnvPool, reuses=self._reuses, recipe=self.recipe)
        return make, (self._make, self.interface, self.bounds, self.max_steps)

    def make(self) -> Any:
        """Returns a new environment, which is for the caller to close."""
        return self._make()

    def trace(self) -> bytes:
        """Returns a digest of seeded play, which is equal wherever the task behaves alike."""
        return probe.trace(self.make, self.interface, self.max_steps)

    def lend(self, parameters: Parameters = None) -> Any:
        """Returns an environment that has to be reset. It is closed when the job ends."""
        changes = {key: _as_typed(value) for key, value in (parameters or {}).items()}
        recipe = self.recipe.changed(changes) if changes else None
        if (env := self._spare_env()) is None:
            open_envs.add(env := self._make(recipe=recipe) if recipe else self._make())
        elif recipe:
            recipe.retune(env)
        return env

    def _spare_env(self) -> Any:
        with self._lock:
            while self._spare:
                env = self._spare.pop()
                if self._reuses and open_envs.is_open(env):
                    return env
                open_envs.close(env)
        return None

    def lend_paused(self, episode: bytes) -> Any:
        """Returns the environment that is in the middle of this episode, or None."""
        with self._lock:
            env = self._paused.pop(episode, self._just_reset.pop(episode, None))
            # An episode that the pool gave up on is still in use, so keep more paused environments.
            if hash(episode) in self._given_up:
                del self._given_up[hash(episode)]
                self._most_paused += 1
        return env if open_envs.is_open(env) else None

    def make_room(self, episodes: int) -> None:
        """Keeps so many paused episodes, beside those that may have been abandoned."""
        self._most_paused = max(self._most_paused, _PAUSED_EPISODES + episodes)

    def take_back(self, env: Any, episode: bytes | None = None, *, steps: int = 0) -> None:
        """Keeps an environment as a spare, or as paused after `steps` steps of an `episode`."""
        waiting = self._paused if steps else self._just_reset
        with self._lock:
            if episode is None or open_envs.is_open(waiting.get(episode)):
                self._spare.append(env)
                return
            waiting[episode] = env
            if len(waiting) > self._most_paused:  # Most old episodes have been abandoned.
                oldest = next(iter(waiting))
                self._spare.append(waiting.pop(oldest))
                self._given_up[hash(oldest)] = None

    def close(self) -> None:
        while self._spare:
            open_envs.close(self._spare.pop())


def _as_typed(value: np.ndarray) -> Any:
    """Returns a parameter as the Python value that the user wrote: float32's 0.1 is 0.1 again."""
    return float(str(value)) if value.dtype.kind == "f" and not value.ndim else value.tolist()


class PythonVectorEnv:
    """Each slot plays an episode of any task, in an environment from that task's pool.

    Attributes:
      tasks, times: [slots] each episode's index into the pools, and its steps so far.
      successes: [slots] whether any of those steps was a success, or NaN if none has said.
      envs, seen, infos: For each slot, the environment and what it last gave.
    """

    def __init__(self, pools: Sequence[EnvPool], slots: int) -> None:
        self.pools = pools
        self._limits = [0] * slots
        self.tasks, self.times = np.zeros((2, slots), np.int32)
        self.successes = np.full(slots, np.nan, np.float32)
        self._interfaces = [pools[0].interface] * slots
        self.envs: list[Any] = [None] * slots
        self.seen, self.infos = list(self.envs), list(self.envs)
        self._parameters: list[Parameters] = [None] * slots

    def _pool(self, task: int, parameters: Parameters) -> EnvPool:
        return self.pools[task].varying(tuple(parameters or ()))

    def reset(
        self, slot: int, task: int, seed: int | None, parameters: Parameters = None, **options: Any
    ) -> None:
        """Starts an episode of a task in a slot. The `options` go to the environment's reset."""
        self.release(slot)
        self._enter(slot, task, parameters, self._pool(task, parameters).lend(parameters), 0)
        self.successes[slot] = np.nan
        self.seen[slot], self.infos[slot] = self.envs[slot].reset(seed=seed, **options)

    def _enter(self, slot: int, task: int, parameters: Parameters, env: Any, time: int) -> None:
        self.tasks[slot], self.times[slot], self._parameters[slot] = task, time, parameters
        self.envs[slot], self._interfaces[slot] = env, self.pools[task].interface
        self._limits[slot] = self.pools[task].max_steps

    @functools.cached_property
    def _bounds(self) -> np.ndarray:
        """The actions' bounds: [2, tasks, actions], or [2, actions] if all tasks have the same.

        The bounds are found on first use, since a callback makes a vector for each step and never
        clips.
        """
        bounds = np.array([pool.bounds or () for pool in self.pools], np.float32)
        return bounds[0] if (bounds == bounds[0]).all() else bounds.swapaxes(0, 1)

    def clipped(self, slots: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Returns the actions within the bounds of each slot's task, if they are continuous."""
        if not self._bounds.size:
            return actions
        low, high = self._bounds if self._bounds.ndim == 2 else self._bounds[:, self.tasks[slots]]
        return np.minimum(np.maximum(actions, low), high)

    def step(self, slots: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Returns [4, slots]: the reward, terminal, cut off and not terminal, and success.

        It counts in plain Python. For a dozen slots, that is faster than NumPy's calls are.
        """
        indices = slots.tolist()
        times = self.times
        successes = self.successes
        interfaces = [self._interfaces[slot] for slot in indices]
        outcomes = list[float]()
        all_rewards = 0.0
        for slot, action in zip(indices, original_actions(actions, interfaces), strict=True):
            self.seen[slot], reward, terminal, cut, info = self.envs[slot].step(action)
            self.infos[slot] = info
            times[slot] = time = times.item(slot) + 1
            is_cut = not terminal and (bool(cut) or time >= self._limits[slot])
            if not math.isnan(success := success_in(info)) and successes.item(slot) != 1:
                successes[slot] = success
            all_rewards += (reward := float(reward))
            outcomes += reward, bool(terminal), is_cut, successes.item(slot)
        # An action that is not finite comes from weights that have diverged.
        if not math.isfinite(all_rewards) and np.isfinite(actions).all():
            raise NotFinite("a reward is")
        return np.array(outcomes, float).reshape(-1, 4).T

    def observe(self, slots: Sequence[int]) -> np.ndarray:
        """Returns [slots, variables]."""
        interfaces = [self._interfaces[slot] for slot in slots]
        return flat_observations([self.seen[slot] for slot in slots], interfaces)

    def masks(self, slots: Iterable[int], observations: np.ndarray, size: int) -> np.ndarray:
        """Returns [slots, size] from their observations. One that has been released allows all."""
        if "mask_columns" in self.pools[0].interface:
            # Each task may declare the keys of its observation in another order.
            spans = (slice(*self._interfaces[slot]["mask_columns"]) for slot in slots)
            return np.array([row[span] for row, span in zip(observations, spans, strict=True)])
        envs = (self.envs[slot] for slot in slots)
        masks = [np.ones(size) if env is None else action_mask(env, None) for env in envs]
        return np.array(masks, np.float32)

    def release(self, slot: int, episode: bytes | None = None) -> None:
        """Returns a slot's environment to its pool, as paused if an `episode` is named."""
        if self.envs[slot] is not None:
            pool = self._pool(self.tasks[slot], self._parameters[slot])
            pool.take_back(self.envs[slot], episode, steps=self.times[slot])
            self.envs[slot] = None

    def close(self) -> None:
        """Gives up the environments of its slots. They do not go back to their pools."""
        for slot, env in enumerate(self.envs):
            if env is not None:
                open_envs.close(env)
                self.envs[slot] = None

    def pause(self, slot: int, seed: np.ndarray, played: np.ndarray) -> None:
        """Leaves the episode in its pool, so that an agent between two calls is only data."""
        self._pool(self.tasks[slot], self._parameters[slot]).make_room(len(self.envs))
        self.release(slot, _episode(seed, played, self._parameters[slot]))

    def resume(
        self, slot: int, task: int, seed: np.ndarray, played: np.ndarray, parameters: Parameters
    ) -> np.ndarray | None:
        """Goes on with an episode. If no environment is there, one replays it from its seed.

        Returns:
          What `step` has given for the replayed steps, as [4, steps]. None without a replay.
        """
        env = self._pool(task, parameters).lend_paused(_episode(seed, played, parameters))
        if env is not None:
            self._enter(slot, task, parameters, env, len(played))
            return None
        self.reset(slot, task, int(seed), parameters)
        outcomes = [self.step(np.array([slot]), action[None]) for action in played]
        return np.hstack([np.empty((4, 0)), *outcomes])


def _episode(seed: np.ndarray, played: np.ndarray, parameters: Parameters) -> bytes:
    """Returns the bytes that identify one point of one episode."""
    return b"".join(part.tobytes() for part in (seed, played, *(parameters or {}).values()))
