"""What a domain has to provide."""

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
      low, high: The range that is normalized to [0, 0.99].
      width: The width of a tile, on the normalized scale.
      fit: Whether to narrow the range to the reachable states, where they can be listed.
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
        """Its tiles are narrow enough for each value to have its own."""
        high = max(1, count - 1)
        return cls(name, 0, high, max(1e-4, 0.98 / high), categories=count)


@runtime_checkable
class Domain(Protocol):
    """One task's dynamics, as pure functions that work under `jit` and `vmap`.

    A domain knows nothing of time limits. It is tabulated if its state holds only integers and
    booleans, it never uses a key, and its states are few enough to list. `spec.py`
    reads its optional members.
    """

    @property
    def actions(self) -> Sequence[str]:
        """The actions' names. `step` receives an index into them.

        With `action_bounds`, they name the entries of the vector that `step` receives.
        """

    @property
    def variables(self) -> Sequence[Variable]:
        """What `observe` returns, in order."""

    def reset(self, key: jax.Array) -> State:
        """Returns the first state of an episode. Consumes `key`."""

    def step(self, key: jax.Array, state: State, action: jax.Array) -> Transition:
        """Returns the next state, the reward and whether that state is terminal. Consumes `key`.

        A fourth value, if there is one, says whether this step met the episode's goal.
        """

    def observe(self, state: State) -> jax.Array:
        """Returns the variables' raw values, with NaN for one that is absent."""


_Class = TypeVar("_Class", bound=type)


@dataclass_transform(frozen_default=True)
def frozen(cls: _Class) -> _Class:
    """Makes a frozen chex dataclass whose fields a type checker can see."""
    return chex.dataclass(cls, frozen=True, mappable_dataclass=False)
