"""The base classes of the domains that come with jaxcur.

Their members are never looked for on a user's class, where such a name may mean anything.
"""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.arguments import check_names, with_entries
from jaxcur.envs.dynamics import Dynamics
from jaxcur.envs.observations import typical_range
from jaxcur.envs.protocol import Domain, Spec
from jaxcur.errors import InputError

ONLY_ATTRIBUTES_ARE_DRAWN = "each needs an array under the `attributes` of a Gymnasium task"


class BuiltInDomain(Dynamics, abc.ABC):
    """A domain that is made from the keys of a task in an experiment file.

    The subclass's classmethod `create` does that or, for a map, its `from_map`.
    """

    # The keys of the task itself, such as "max_steps", that `create` receives too.
    task_keys: ClassVar[tuple[str, ...]] = ()

    @abc.abstractmethod
    def own_keys(self) -> dict[str, Any]:
        """Returns the keys from which this very domain is made."""

    def own_value(self, key: str) -> Any:
        """Returns the domain's value for a key, given or default, or None if that is unknown.

        Args:
          key: The name of a key, as an axis would give it.
        """
        return self.own_keys().get(key)

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """Returns the domain with other values for some keys. "a.b" is an entry of the table a.

        Args:
          changes: The new values, by their keys.
        """
        create = type(self).create  # type: ignore[attr-defined]
        keys = with_entries(self.own_keys(), changes)
        check_names(create, (key.partition(".")[0] for key in changes))
        return create(**keys)

    def declared_spec(self) -> Spec:
        """Returns the domain's spaces, what is known of its episodes, and the cost of a step."""
        return Spec.from_members(self)

    def agent_defaults(self) -> Mapping[str, Any]:
        """Returns the settings under `[agent]` that have another default in this domain."""
        return {}

    def return_bounds(self, max_steps: int) -> tuple[float, float] | None:
        """Returns the least and the greatest return of one episode, if the domain knows them.

        Args:
          max_steps: The task's time limit.
        """
        return None


class LibraryDomain(BuiltInDomain):
    """A domain that stands for an environment of another library, which jaxcur cannot see into."""

    @property
    def libraries(self) -> tuple[str, ...]:
        """The packages on whose versions a stored result depends."""
        return ()

    @property
    def uses_mujoco(self) -> bool:
        """Whether MuJoCo simulates the environment, so that drawing needs a graphics library."""
        return False

    def with_time_limit(self, max_steps: int) -> Self:
        """Returns the domain for a task with this limit, on which the rewards may depend.

        Args:
          max_steps: The task's time limit.
        """
        return self

    def compiled_form(self, *, evaluation: bool, max_steps: int) -> Any:
        """Returns the pytree that enters compiled code in the domain's place.

        Args:
          evaluation: Whether the form is for evaluation, which may have other levels or rewards.
          max_steps: The task's time limit.
        """
        return self

    def review(self) -> list[str]:
        """Returns warnings about results in the domain.

        Raises:
          InputError: If one of the domain's keys is useless in this task.
        """
        return []

    # A family of tasks asks the rest, about the keys that are its axes.

    @abc.abstractmethod
    def takes_parameter(self, key: str) -> bool:
        """Returns whether `with_parameters` can set this key.

        Args:
          key: The name of a key, as an axis would give it.
        """

    def key_for_draws(self, key: str, *, log: bool) -> str:
        """Returns a key that takes two arrays, between which each episode draws `key`'s array.

        Args:
          key: The key of an array, such as "attributes.model.body_mass".
          log: Whether the draws are uniform in the logarithm.

        Raises:
          InputError: If the domain cannot draw the elements of that key.
        """
        raise InputError(ONLY_ATTRIBUTES_ARE_DRAWN)

    def check_together(self, keys: Sequence[str]) -> None:
        """Checks that some keys can all be axes of one family.

        Args:
          keys: The keys that the axes change.

        Raises:
          InputError: If one axis would undo another.
        """

    def behaves_like(self, other: Any) -> bool | None:
        """Returns whether a variant acts just as this domain does, or None to compare programs.

        Args:
          other: A domain of the same class, with other values for some keys.
        """
        return None

    def why_like(self, other: Any) -> str:
        """Returns why a variant is certain to have the same physics, or an empty string.

        Args:
          other: A domain of the same class, with other values for some keys.
        """
        return ""


def spec_of(domain: Any) -> Spec:
    """Returns the `Spec` of any domain. A task keeps its domain's as `Task.spec`."""
    if isinstance(domain, BuiltInDomain):
        return domain.declared_spec()
    return Spec.from_members(domain)


def agent_default(domain: Any, setting: str, usual: Any) -> Any:
    """Returns the default of a setting under `[agent]`: the domain's own, or else `usual`."""
    defaults = domain.agent_defaults() if isinstance(domain, BuiltInDomain) else {}
    return defaults.get(setting, usual)


def uses_mujoco(domain: Any) -> bool:
    """Returns whether any domain is known to be simulated by MuJoCo."""
    return isinstance(domain, LibraryDomain) and domain.uses_mujoco


def random_action(domain: Domain, rng: np.random.Generator) -> jax.Array:
    """Returns an action of any domain, in the shape and type that its `step` takes."""
    spec = spec_of(domain)
    if spec.action_choices:
        return jnp.int32(rng.integers(spec.action_choices))
    if spec.action_bounds:
        return jnp.float32(rng.uniform(*typical_range(spec.action_bounds)))
    return jnp.int32(rng.integers(len(domain.actions)))
