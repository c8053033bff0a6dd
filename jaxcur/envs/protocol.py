"""What every domain must provide, and what it may.

The domains that come with jaxcur also inherit from `built_in.py` and `capabilities.py`.
"""

import dataclasses
from collections.abc import Sequence
from typing import Protocol, TypeAlias, TypeVar, dataclass_transform, runtime_checkable

import chex
import jax

from jaxcur.xla.arrays import Tree

State: TypeAlias = Tree
Transition: TypeAlias = tuple[Tree, ...]  # As in `Domain.step`.


@dataclasses.dataclass(frozen=True)
class Variable:
    """One entry of an observation. Tasks share knowledge through variables of the same name.

    Attributes:
      name: The variable's name, which is unique within a domain.
      low: The lower end of the range that Sarsa(λ) normalizes to [0, 0.99], and PPO to [-1, 1].
      high: The upper end of that range.
      width: The width of one of Sarsa(λ)'s tiles, on the normalized scale.
      fit: Whether to narrow the range to the reachable states, where those can be listed.
      categories: If above 0, the value is a whole number below this, which names a kind of thing.
    """

    name: str
    low: float
    high: float
    width: float = 0.25
    fit: bool = False
    categories: int = 0

    @classmethod
    def categorical(cls, name: str, count: int) -> "Variable":
        """Makes a variable whose values name kinds of things, and have no order.

        Args:
          name: The variable's name.
          count: The number of kinds. The values are 0 to `count` - 1.

        Returns:
          A variable that PPO sees as one-hot, with tiles so narrow that each value has its own.
        """
        high = max(1, count - 1)
        return cls(name, 0, high, max(1e-4, 0.98 / high), categories=count)


@runtime_checkable
class Domain(Protocol):
    """One task's dynamics, as pure functions of one state that work under `jit` and `vmap`.

    Any object with the five members below is a domain. A domain does not count steps, since the
    time limit belongs to the `Task`. Sarsa(λ) turns a domain into a table if its state holds only
    integers and booleans, it never uses a key, and its states are few enough to list.

    A domain may also have any of these members:

      action_bounds: `(low, high)`, each a number or [actions]. Actions are then continuous.
      action_choices: A size for each of `actions`. An action is then one choice for each.
      action_mask(state): Returns a flag for each action, which says whether it is allowed.
      is_truncated(state): Returns whether the episode is cut off, though not terminal.
      observation_shape: The shape of the observation as an array, for a convolution.
      time_limit: The default `max_steps` of the domain's tasks.
      return_range: `(worst, best)`, which give the metrics their defaults.
      solved_at: The return at which a task counts as solved.
      picture_of(state): Returns a [height, width, 3] RGB image. It runs outside `jit`.
    """

    @property
    def actions(self) -> Sequence[str]:
        """The actions' names. `step` receives an index into them.

        With `action_bounds` or `action_choices`, they name the entries of a vector instead.
        """

    @property
    def variables(self) -> Sequence[Variable]:
        """A `Variable` for each value that `observe` returns, in the same order."""

    def reset(self, key: jax.Array) -> State:
        """Starts an episode.

        Args:
          key: A JAX random key, from which all chance in the first state must come.

        Returns:
          The first state, which is any pytree of arrays.
        """

    def step(self, key: jax.Array, state: State, action: jax.Array) -> Transition:
        """Takes one step.

        Args:
          key: A JAX random key, from which all chance in the step must come.
          state: One state, from `reset` or `step`.
          action: [] an index into `actions`, or [actions] numbers where an action has parts.

        Returns:
          The next state, with the shapes and dtypes of `state`, a [] reward, and a [] boolean that
          says whether the next state is terminal. An optional fourth value, a [] boolean, says
          whether this step met the episode's goal.
        """

    def observe(self, state: State) -> jax.Array:
        """Observes a state.

        Args:
          state: One state, from `reset` or `step`.

        Returns:
          [variables] the variables' raw values, with NaN for a variable that is absent.
        """


_Class = TypeVar("_Class", bound=type)


@dataclass_transform(frozen_default=True)
def frozen(cls: _Class) -> _Class:
    """Makes a frozen chex dataclass whose fields a type checker can see."""
    return chex.dataclass(cls, frozen=True, mappable_dataclass=False)
