"""Small environments whose observations, actions or episodes can be made as large as wanted."""

import dataclasses
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import jaxcur

_Step = tuple[Any, float, bool, bool, dict[str, Any]]


class Beacon(gymnasium.Env[Any, Any]):
    """An agent on a line is paid for staying near a beacon, against a wind.

    Args:
      actions: How many pushes there are, evenly spaced from left to right.
      length: The steps of an episode.
      gusts: How many attributes `gust0`, `gust1` and so on add up to the wind.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(
        self, actions: int = 3, length: int = 50, gusts: int = 1, render_mode: str | None = None
    ) -> None:
        self.action_space = spaces.Discrete(actions)
        self.observation_space = spaces.Box(-1, 1, (2,), np.float32)
        self.max_steps, self.render_mode = length, render_mode
        self._pushes = np.linspace(-0.1, 0.1, actions).tolist()
        self._gusts = [f"gust{number}" for number in range(gusts)]
        for name in self._gusts:
            setattr(self, name, 0.001)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._position, self._beacon = self.np_random.uniform(-1, 1, 2).tolist()
        self._wind, self._time = sum(getattr(self, name) for name in self._gusts), 0
        return self._observation(), {}

    def step(self, action: Any) -> _Step:
        self._position = min(1, max(-1, self._position + self._pushes[action] + self._wind))
        self._time += 1
        reward = 1 - abs(self._position - self._beacon)
        return self._observation(), reward, False, self._time >= self.max_steps, {}

    def _observation(self) -> Any:
        return np.array([self._position, self._beacon], np.float32)

    def _picture(self, rows: int, columns: int) -> np.ndarray:
        image = np.zeros((rows, columns, 3), np.uint8)
        for colour, place in enumerate([self._position, self._beacon]):
            image[:, round((place + 1) / 2 * (columns - 1)), colour] = 255
        return image

    def render(self) -> Any:
        return self._picture(240, 320)


class SeenBeacon(Beacon):
    """The observation is an RGB image with so many `values`, which is a multiple of 96."""

    def __init__(self, values: int) -> None:
        super().__init__()
        self._rows = values // 96
        self.observation_space = spaces.Box(0, 255, (self._rows, 32, 3), np.uint8)

    def _observation(self) -> Any:
        return self._picture(self._rows, 32)


class SensedBeacon(Beacon):
    """The observation is a Dict. Every fifth of its `keys` is a Discrete that counts from -1."""

    def __init__(self, keys: int) -> None:
        super().__init__()
        side, reading = spaces.Discrete(3, start=-1), self.observation_space
        self._is_side = {f"sensor{number}": number % 5 == 4 for number in range(keys)}
        self.observation_space = spaces.Dict(
            {key: side if is_side else reading for key, is_side in self._is_side.items()}
        )

    def _observation(self) -> Any:
        side, reading = int(np.sign(self._beacon - self._position)), super()._observation()
        return {key: side if is_side else reading for key, is_side in self._is_side.items()}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class CompiledBeacon:
    """`Beacon` in JAX."""

    wind: float = 0.05

    actions = ("left", "stay", "right")
    variables = (jaxcur.Variable("position", -1, 1), jaxcur.Variable("beacon", -1, 1))
    time_limit = 50

    def reset(self, key: jax.Array) -> jax.Array:
        return jax.random.uniform(key, (2,), minval=-1, maxval=1)

    def step(self, key: jax.Array, state: jax.Array, action: jax.Array) -> tuple[Any, Any, Any]:
        position = jnp.clip(state[0] + 0.1 * (action - 1) + self.wind, -1, 1)
        return state.at[0].set(position), 1 - abs(position - state[1]), jnp.bool_(False)

    def observe(self, state: jax.Array) -> jax.Array:
        return state


def experiment_on(
    domain: Any, steps: int, agent: dict[str, Any] | None = None, **axes: Any
) -> jaxcur.Experiment:
    """Returns an experiment with one task, whose `easier` or `vary` are among the `axes`."""
    task = jaxcur.Task("beacon", domain, **axes)
    settings = {"kind": "ppo"} | (agent or {})
    return jaxcur.Experiment([task], "beacon", total_steps=steps, agent=settings)


def often_evaluated(evaluations: int) -> jaxcur.Experiment:
    """Returns an experiment that is evaluated after each of its short rollouts."""
    agent = {"envs": 4, "horizon": 16, "epochs": 1, "minibatches": 1, "hidden": [16]}
    experiment = experiment_on(CompiledBeacon(), 64 * evaluations, agent)
    return experiment.replace(metrics={"evaluate_steps": 64, "evaluation_episodes": 2})


def take_steps(env: gymnasium.Env[Any, Any], steps: int) -> None:
    """Steps an environment with no agent."""
    env.reset(seed=0)
    for _ in range(steps):
        if env.step(0)[3]:
            env.reset()
