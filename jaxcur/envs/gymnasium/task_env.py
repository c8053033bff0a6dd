"""Any tasks as one Gymnasium environment, for learners that are written in Python."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import jax
import numpy as np

from jaxcur.envs import traits
from jaxcur.envs.gymnasium.spaces import numeric_observation, numeric_space
from jaxcur.envs.gymnasium.wrappers import layers
from jaxcur.envs.observations import flat_observation, interface_of, original_action
from jaxcur.envs.task import Task
from jaxcur.envs.tracing import DomainArgument, random_key
from jaxcur.teachers.scores import success_in
from jaxcur.xla.arrays import Tree

Encode = Callable[[np.ndarray], np.ndarray]  # From a domain's variables to a network's features.


class TaskEnv(gymnasium.Env):
    """Draws each episode from one of the tasks by `task_probs`, and ends it at that task's limit.

    Gymnasium's and MiniGrid's own environments do the stepping, and any method of the current one
    can be called on this. Without `encoders`, observations are theirs too, less any text.

    Attributes:
      ended: A row of `Episodes` for each episode that has ended, for the caller to take.
    """

    def __init__(
        self, tasks: Sequence[Task], encoders: Sequence[Encode] | None, *, evaluation: bool = False
    ) -> None:
        self._tasks, self._encoders, self._evaluation = tasks, encoders, evaluation
        # A family's variants may be hundreds, so each is made when it is first drawn.
        self._envs = {
            i: _original(t, evaluation) for i, t in enumerate(tasks) if not (i and t.place)
        }
        self._interfaces = [interface_of(task) for task in tasks]
        self._bounds = [
            _finite_bounds(t, self._envs.get(i, self._envs[0])) for i, t in enumerate(tasks)
        ]
        self.task_probs = np.full(len(tasks), 1 / len(tasks))
        self._unseeded, self._task, self._time = set(range(len(tasks))), 0, 0
        self._return = 0.0
        self.ended: list[tuple[float, ...]] = []
        self.action_space = self._common_actions()
        if encoders:
            size = len(encoders[0](np.zeros(self._interfaces[0]["size"], np.float32)))
            self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float32)
        else:
            self.observation_space = numeric_space(self._envs[0].observation_space)

    @property
    def original_observation_space(self) -> gymnasium.Space | None:
        return getattr(self._envs[0], "observation_space", None)

    def _common_actions(self) -> gymnasium.Space:
        """Choices count from 0. A Box spans the bounds of all tasks, and each clips to its own."""
        task, own = self._tasks[0], getattr(self._envs[0], "action_space", None)
        if task.traits.multi_discrete:
            return numeric_space(own)
        if not task.traits.action_bounds:
            return gymnasium.spaces.Discrete(len(task.domain.actions))
        lows, highs = zip(*filter(None, self._bounds), strict=True)
        return gymnasium.spaces.Box(np.min(lows, axis=0), np.max(highs, axis=0))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._envs[self._task].get_wrapper_attr(name)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """Like any environment, each task's is seeded once and then uses its own generator."""
        super().reset(seed=seed)
        self._unseeded |= set() if seed is None else set(range(len(self._tasks)))
        self._task = int(self.np_random.choice(len(self._tasks), p=self.task_probs))
        if self._task not in self._envs:
            self._envs[self._task] = _original(self._tasks[self._task], self._evaluation)
        self._time, self._return, own = 0, 0.0, None
        if level_seeds := self._tasks[self._task].traits.level_seeds:
            levels = level_seeds[self._evaluation]
            own = levels[int(self.np_random.integers(len(levels)))]
        elif self._task in self._unseeded:
            own = int(self.np_random.integers(2**31))
        self._unseeded.discard(self._task)
        seen, info = self._envs[self._task].reset(seed=own, options=options)
        return self._shown(seen), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        task, bounds = self._tasks[self._task], self._bounds[self._task]
        action = np.clip(action, *bounds) if bounds else action
        action = original_action(action, self._interfaces[self._task])
        seen, reward, terminal, truncated, info = self._envs[self._task].step(action)
        self._time, self._return = self._time + 1, self._return + float(reward)
        truncated, info = truncated or self._time >= task.max_steps, dict(info)
        if (terminal or truncated) and not self._evaluation:
            success = float(reward != 0) if task.traits.minigrid_cells else success_in(info)
            self.ended.append((self._task, self._return, self._time, success, terminal, np.nan))
            info["episode"] = {"r": self._return, "l": self._time}  # For Stable-Baselines3's log.
        return self._shown(seen), float(reward), bool(terminal), bool(truncated), info

    def close(self) -> None:
        for env in self._envs.values():
            env.close()

    def _shown(self, seen: Any) -> Any:
        if not self._encoders:
            return numeric_observation(seen, self._envs[self._task].observation_space)
        return self._encoders[self._task](flat_observation(seen, self._interfaces[self._task]))


def _original(task: Task, evaluation: bool) -> Any:
    return task.traits.make_env(evaluation) if task.traits.make_env else _JaxEnv(task)


def _finite_bounds(task: Task, env: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """A wrapper such as `ClipAction` takes any action, and the bounds are then those inside it."""
    bounds = task.traits.action_bounds
    if bounds and not np.isfinite(bounds).all():
        for space in (getattr(layer, "action_space", None) for layer in layers(env)):
            if not isinstance(space, gymnasium.spaces.Box):
                continue
            if space.low.size == len(bounds[0]) and space.is_bounded():
                return space.low.ravel().astype(np.float32), space.high.ravel().astype(np.float32)
    return bounds


class _JaxEnv(gymnasium.Env):
    def __init__(self, task: Task) -> None:
        self._domain, self._state = jax.device_put(DomainArgument.of(task.domain)), None
        self._words = lambda: self.np_random.integers(2**32, size=2, dtype=np.uint32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, seen = _reset(self._domain, self._words())
        return seen, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        action = np.ravel(action) if np.ndim(action) else np.int32(action)
        self._state, *outcome = _step(self._domain, self._words(), self._state, action)
        seen, reward, terminal, truncated, success = jax.device_get(outcome)
        return (
            seen,
            reward,
            terminal,
            truncated,
            {} if np.isnan(success) else {"is_success": success},
        )


@jax.jit
def _reset(argument: DomainArgument, words: jax.Array) -> Tree:
    state = argument.domain.reset(random_key(words))
    return state, argument.domain.observe(state)


@jax.jit
def _step(argument: DomainArgument, words: jax.Array, state: Tree, action: jax.Array) -> Tree:
    domain = argument.domain
    after, reward, terminal = domain.step(random_key(words), state, action)
    ends = (
        terminal,
        traits.truncated(domain, after),
        traits.success(domain, after, reward, terminal),
    )
    return after, domain.observe(after), reward, *ends
