"""What every domain must provide, what it may, and the `Spec` that a learner reads from it.

The domains that come with jaxcur also inherit from `built_in.py` and `capabilities.py`.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import (
    Any,
    Literal,
    Protocol,
    TypeAlias,
    TypeVar,
    dataclass_transform,
    runtime_checkable,
)

import chex
import jax
import numpy as np

from jaxcur.envs.observations import Bounds
from jaxcur.xla.arrays import Tree

State: TypeAlias = Tree
Transition: TypeAlias = tuple[Tree, ...]  # As in `Domain.step`.

_DEFAULT_MAX_STEPS = 50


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

    - `action_bounds`: `(low, high)`, each a number or [actions]. Actions are then continuous.
    - `action_choices`: A size for each of `actions`. An action is then one choice for each.
    - `action_mask(state)`: Returns a flag for each action, which says whether it is allowed.
    - `is_truncated(state)`: Returns whether the episode is cut off, though not terminal.
    - `observation_shape`: The shape of the observation as an array, for a convolution.
    - `time_limit`: The default `max_steps` of the domain's tasks.
    - `return_range`: `(worst, best)`, which give the metrics their defaults.
    - `solved_at`: The return at which a task counts as solved.
    - `picture_of(state)`: Returns a [height, width, 3] RGB image. It runs outside `jit`.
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


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Spec:
    """A domain's spaces, episodes and cost. The defaults hold for a domain that declares nothing.

    Attributes:
      action_bounds: The least and the greatest action, if actions are continuous.
      action_choices: The size of each choice, if an action is one choice for each of `actions`.
      has_masks: Whether the domain says which actions are allowed in a state.
      observes: What the variables are. "values" have the same names and meaning in all tasks.
        Those of a "map" depend on the map, and may be absent. "cells" are the squares of a view,
        each packed into one number as in `minigrid/encoding.py`.
      interface: How the original environment's observations and actions become the domain's.
        See `observations.py`.
      time_limit: The default `max_steps` of the domain's tasks.
      return_range: The worst and the best return, each None if it is unknown.
      solved_at: The return at which a task counts as solved.
      python_callback: Whether compiled code has to call Python for each step.
      costly_steps: Whether a step costs more than learning from it does.
    """

    action_bounds: Bounds | None = None
    action_choices: tuple[int, ...] = ()
    has_masks: bool = False
    observes: Literal["values", "map", "cells"] = "values"
    interface: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    time_limit: int = _DEFAULT_MAX_STEPS
    return_range: tuple[float | None, float | None] = None, None
    solved_at: float | None = None
    python_callback: bool = False
    costly_steps: bool = False

    @classmethod
    def from_members(cls, domain: Any) -> "Spec":
        """Reads the optional members that `Domain` lists.

        `domain` may be any object, since a user's own learner may need no `Domain`.
        """
        is_domain = isinstance(domain, Domain)
        bounds = getattr(domain, "action_bounds", None)
        if is_domain and bounds is not None:
            count = len(domain.actions)
            bounds = tuple(np.broadcast_to(bound, count).astype(np.float32) for bound in bounds)
        limit = getattr(domain, "time_limit", None)
        return cls(
            action_bounds=bounds,
            action_choices=tuple(map(int, _member(domain, "action_choices", ()))),
            has_masks=is_domain and hasattr(domain, "action_mask"),
            interface=_member(domain, "interface", {}),
            time_limit=int(limit) if isinstance(limit, int | np.integer) else _DEFAULT_MAX_STEPS,
            return_range=_member(domain, "return_range", (None, None)),
            solved_at=getattr(domain, "solved_at", None),
        )

    @property
    def is_map(self) -> bool:
        """Whether the variables depend on a map, and so differ between tasks."""
        return self.observes == "map"

    @property
    def is_grid(self) -> bool:
        """Whether the variables describe a map or a view of cells, whose scales are known."""
        return self.observes != "values"


def _member(domain: Any, name: str, default: Any) -> Any:
    value = getattr(domain, name, None)
    return default if value is None else value
