"""Any tasks as one Gymnasium environment, for learners that are written in Python."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np

from jaxcur.envs.capabilities import PythonEnvironment, level_seeds, success_of
from jaxcur.envs.gymnasium.python_vector_env import Bounds, EnvPool, PythonVectorEnv
from jaxcur.envs.gymnasium.spaces import numeric_observation, numeric_space
from jaxcur.envs.gymnasium.wrappers import layers
from jaxcur.envs.observations import stepped_interface
from jaxcur.envs.stepping import SteppedDomain
from jaxcur.envs.task import Task
from jaxcur.errors import NotFinite

Encode = Callable[[np.ndarray], np.ndarray]  # From a domain's variables to a network's features.


class TaskEnv(gymnasium.Env):
    """Draws each episode from one of the tasks, and ends it at that task's limit.

    Gymnasium's and MiniGrid's own environments do the stepping, and any method of the current one
    can be called on this. Without `encoders`, observations are theirs too, less any text.
    """

    def __init__(
        self, tasks: Sequence[Task], encoders: Sequence[Encode] | None, *, evaluation: bool = False
    ) -> None:
        self._tasks = tasks
        self._encoders = encoders
        self._evaluation = evaluation
        pools = [_pool(task, evaluation) for task in tasks]
        self._first = pools[0].lend()
        for task, pool in zip(tasks, pools, strict=True):
            if pool.bounds and not np.isfinite(pool.bounds).all():
                # A family's variants may be hundreds, so the first stands for the others.
                is_like_first = task.place or task is tasks[0]
                pool.bounds = _inner_bounds(
                    pool.bounds, self._first if is_like_first else _spare(pool)
                )
        self._vector = PythonVectorEnv(pools, 1)
        self._vector.envs[0] = self._first
        self._task_probs = np.full(len(tasks), 1 / len(tasks))
        self._unseeded = set(range(len(tasks)))
        self._return = 0.0
        self._ended: list[tuple[float, ...]] = []
        self.action_space = self._common_actions()
        if encoders:
            size = len(encoders[0](np.zeros(pools[0].interface["size"], np.float32)))
            self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float32)
        else:
            self.observation_space = numeric_space(self._first.observation_space)

    @property
    def original_observation_space(self) -> gymnasium.Space | None:
        return getattr(self._first, "observation_space", None)

    def _common_actions(self) -> gymnasium.Space:
        """Returns one action space for all tasks.

        Choices count from 0. A Box spans the bounds of all tasks, and each task clips to its own
        bounds.
        """
        task = self._tasks[0]
        original = getattr(self._first, "action_space", None)
        if task.spec.action_choices:
            return numeric_space(
                original or gymnasium.spaces.MultiDiscrete(list(task.spec.action_choices))
            )
        if not task.spec.action_bounds:
            return gymnasium.spaces.Discrete(len(task.domain.actions))
        lows, highs = zip(*filter(None, (pool.bounds for pool in self._vector.pools)), strict=True)
        return gymnasium.spaces.Box(np.min(lows, axis=0), np.max(highs, axis=0))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._vector.envs[0].get_wrapper_attr(name)

    def mix_tasks(self, task_probs: np.ndarray, *, log: list[tuple[float, ...]]) -> None:
        """Says how to draw the next episodes' tasks, which at first are equally likely.

        Args:
          task_probs: [tasks] the chance of each task.
          log: A row of `Episodes` is appended to this list whenever an episode ends. Environments
            that share a list fill it in the order in which their episodes end.
        """
        self._task_probs = task_probs
        self._ended = log

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Draws a task, and starts an episode in that task.

        As usual in Gymnasium, each task's environment is seeded once and then uses its own
        generator.
        """
        super().reset(seed=seed)
        if seed is not None:
            self._unseeded = set(range(len(self._tasks)))
        task = int(self.np_random.choice(len(self._tasks), p=self._task_probs))
        episode_seed = None
        if levels := level_seeds(self._tasks[task].domain, evaluation=self._evaluation):
            episode_seed = levels[int(self.np_random.integers(len(levels)))]
        elif task in self._unseeded:
            episode_seed = int(self.np_random.integers(2**31))
        self._unseeded.discard(task)
        self._vector.reset(0, task, episode_seed, options=options)
        self._return = 0.0
        return self._shown(self._vector.observe([0])[0]), self._vector.infos[0]

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        vector = self._vector
        task = int(self._vector.tasks[0])
        actions = vector.clipped(np.array([0]), np.array([action]))
        reward, terminal, cut, success = vector.step(np.array([0]), actions)[:, 0].tolist()
        self._return += reward
        info = dict(vector.infos[0])
        length = int(vector.times[0])
        if (terminal or cut) and not self._evaluation:
            success = success_of(self._tasks[task].domain, reward, success)
            self._ended.append((task, self._return, length, success, terminal, np.nan))
            info["episode"] = {"r": self._return, "l": length}  # For Stable-Baselines3's log.
        seen = vector.observe([0])
        is_python = isinstance(self._tasks[task].domain, PythonEnvironment)
        if (np.isinf(seen).any() or (is_python and np.isnan(seen).any())) and np.isfinite(
            actions
        ).all():
            raise NotFinite("an observation is")
        return self._shown(seen[0]), reward, bool(terminal), bool(cut), info

    def close(self) -> None:
        self._vector.release(0)
        for pool in self._vector.pools:
            pool.close()

    def _shown(self, variables: np.ndarray) -> Any:
        """Returns the observation that the learner gets: features, or the environment's numbers."""
        vector = self._vector
        if self._encoders:
            return self._encoders[vector.tasks[0]](variables)
        return numeric_observation(vector.seen[0], vector.envs[0].observation_space)


def _pool(task: Task, evaluation: bool) -> EnvPool:
    def make() -> Any:
        if isinstance(task.domain, PythonEnvironment):
            return task.domain.make_env(evaluation=evaluation)
        return SteppedDomain(task)

    return EnvPool(make, stepped_interface(task), task.spec.action_bounds, task.max_steps)


def _spare(pool: EnvPool) -> Any:
    pool.take_back(env := pool.lend())
    return env


def _inner_bounds(bounds: tuple[np.ndarray, np.ndarray], env: Any) -> Bounds:
    """Returns the first finite bounds inside wrappers such as `ClipAction`, or else `bounds`."""
    for space in (getattr(layer, "action_space", None) for layer in layers(env)):
        is_box = isinstance(space, gymnasium.spaces.Box) and space.low.size == len(bounds[0])
        if is_box and space and space.is_bounded():
            return space.low.ravel().astype(np.float32), space.high.ravel().astype(np.float32)
    return bounds
