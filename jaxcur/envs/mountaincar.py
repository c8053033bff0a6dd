"""MountainCar: rock an underpowered car out of a valley. The defaults are Gymnasium's."""

from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from jaxcur.envs.built_in import BuiltInDomain
from jaxcur.envs.protocol import Variable, frozen
from jaxcur.validation import Number, Schema, validated
from jaxcur.xla.arrays import Array, Tree

_LEFT_WALL = -1.2
_RIGHT_WALL = 0.6
_TOP_SPEED = 0.07


class _CarParameters(Schema):
    power: Annotated[Number, Field(gt=0)]
    gravity: Annotated[Number, Field(ge=0)]
    goal: Annotated[Number, Field(gt=-0.4, le=_RIGHT_WALL)]


@frozen
class CarState:
    position: Array  # []
    velocity: Array  # []


@frozen
class MountainCar(BuiltInDomain):
    """An underpowered car that has to rock itself out of a valley. Build one with `create`.

    Each step pays -1, and reaching the goal on the right ends the episode.
    """

    power: np.float32
    gravity: np.float32
    goal: np.float32

    actions = ("left", "coast", "right")
    time_limit = 200  # As in Gymnasium.
    # The margin keeps float32 values at a bound inside the range.
    variables = (
        Variable("position", _LEFT_WALL - 1e-6, _RIGHT_WALL + 1e-6, 0.125),
        Variable("velocity", -_TOP_SPEED - 1e-6, _TOP_SPEED + 1e-6, 0.125),
    )

    @classmethod
    def create(
        cls, power: float = 0.001, gravity: float = 0.0025, goal: float = 0.5
    ) -> "MountainCar":
        """Builds a domain. The defaults are those of Gymnasium's MountainCar-v0.

        Args:
          power: The velocity that a push adds in one step. It is above 0.
          gravity: The velocity that the steepest slope takes away in one step. It is at least 0.
          goal: The position to reach, above -0.4 and at most 0.6.

        Returns:
          The domain.

        Raises:
          InputError: If a number is outside its range.
        """
        checked = validated(_CarParameters, {"power": power, "gravity": gravity, "goal": goal})
        return cls(**{name: np.float32(value) for name, value in checked})

    def reset(self, key: jax.Array) -> CarState:
        """Starts an episode at rest, at a position from -0.6 to -0.4.

        Args:
          key: A JAX random key, which decides the position.

        Returns:
          The first state.
        """
        position = jax.random.uniform(key, (), jnp.float32, -0.6, -0.4)
        return CarState(position=position, velocity=jnp.float32(0))

    def step(
        self, key: jax.Array, state: CarState, action: jax.Array
    ) -> tuple[CarState, jax.Array, jax.Array]:
        """Pushes left, coasts or pushes right.

        Args:
          key: A JAX random key, which is not used.
          state: One state, from `reset` or `step`.
          action: [] an index into `actions`.

        Returns:
          The next state, the reward, and whether that state is terminal.
        """
        push = (jnp.float32(action) - 1) * self.power - jnp.cos(3 * state.position) * self.gravity
        velocity = jnp.clip(state.velocity + push, -_TOP_SPEED, _TOP_SPEED)
        position = jnp.clip(state.position + velocity, _LEFT_WALL, _RIGHT_WALL)
        velocity = jnp.where((position == _LEFT_WALL) & (velocity < 0), 0, velocity)
        terminal = (position >= self.goal) & (velocity >= 0)
        return CarState(position=position, velocity=velocity), jnp.float32(-1), terminal

    def observe(self, state: CarState) -> jax.Array:
        """Observes a state.

        Args:
          state: One state, from `reset` or `step`.

        Returns:
          [variables] the position and the velocity.
        """
        return jnp.stack([state.position, state.velocity])

    def return_bounds(self, max_steps: int) -> tuple[float, float]:
        return -max_steps, -1

    def own_keys(self) -> dict[str, Any]:
        return {name: float(str(value)) for name, value in vars(self).items()}

    def succeeded(self, state: CarState, reward: Tree, terminal: Tree) -> Tree:
        return terminal
