"""What the adapters share: keys that are traced or compiled in, and one original for many tasks."""

import abc
import dataclasses
import functools
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.envs.built_in import LibraryDomain
from jaxcur.envs.dynamics import Alignable, Outcome
from jaxcur.envs.protocol import Spec, State, Transition, Variable
from jaxcur.errors import InputError, keyword, unknown
from jaxcur.tasks.values import is_number
from jaxcur.xla.arrays import Tree, is_key

Settings = tuple[tuple[str, Hashable], ...]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Suite(LibraryDomain, Alignable):
    """One environment of a suite that is written in JAX. Build one with `create`.

    A subclass gives `ids`, `construct`, `default_settings`, `declared_variables`, `time_limit`
    and `advance`, beside a `Domain`'s `actions`, `reset` and `observe`.

    Attributes:
      env: The environment's id.
      settings: Keys that are compiled in. Each of their values costs a compilation.
      numbers: Keys that are traced, so that a family's tasks share one program.
    """

    env: str
    settings: Settings
    numbers: dict[str, Any]

    library: ClassVar[str]  # The name under which the suite is imported.
    limit_key: ClassVar[str] = ""  # The setting that a task's `max_steps` has to reach.

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(cls, ["numbers"], ["env", "settings"])

    @staticmethod
    @abc.abstractmethod
    def ids() -> Collection[str]:
        """Returns the ids of the suite's environments."""

    @staticmethod
    @abc.abstractmethod
    def construct(env: str, settings: Mapping[str, Any]) -> Any:
        """Makes the suite's own objects for an environment, with no automatic reset.

        Args:
          env: The environment's id.
          settings: The keys that the user gave, and that are compiled in.

        Returns:
          What `original` then holds.
        """

    @abc.abstractmethod
    def default_settings(self) -> Mapping[str, Any]:
        """Returns the keys that can be compiled in, each with the original's value."""

    def default_numbers(self) -> Mapping[str, float]:
        """Returns the keys that can be traced, each with the original's value."""
        return {}

    @abc.abstractmethod
    def declared_variables(self) -> list[Variable]:
        """Returns the variables, with the bounds that the suite declares."""

    @abc.abstractmethod
    def advance(self, key: jax.Array, state: State, action: jax.Array) -> Transition:
        """Calls the original's step. `transition` gives the results their shapes and types.

        Args:
          key: A JAX random key.
          state: One state, from `reset` or `step`.
          action: [] an index into `actions`, or [actions] numbers where an action has parts.

        Returns:
          The next state, the reward, whether that state is terminal, and perhaps its success.
        """

    @classmethod
    def create(cls, env: str, **keys: Any) -> Self:
        """Builds a domain from one of the suite's environments.

        Args:
          env: The environment's id.
          **keys: The environment's parameters. The docstring of the class says which there are.

        Returns:
          The domain.

        Raises:
          InputError: If the suite is not installed, the id or a key is unknown, or the environment
            refuses a value.
        """
        plain = cls(keyword(f"{cls.__name__} environment", env, cls.ids()), (), {})
        traced = plain.default_numbers()
        defaults = plain.default_settings()
        for name, value in keys.items():
            if name not in traced and name not in defaults:
                raise unknown(f"{plain.env} parameter", name, [*traced, *defaults])
            is_text = isinstance(value, str) and isinstance(defaults.get(name), int | float)
            if is_text or (name in traced and not is_number(value)):
                raise InputError(f"{name}: {value!r:.40} should be a number, or true or false")
        numbers = {name: np.float32(keys.pop(name)) for name in traced if name in keys}
        domain = cls(plain.env, _hashable(keys), numbers)
        _ = domain.variables  # This makes the environment, which may refuse.
        return domain

    def __repr__(self) -> str:
        keys = ", ".join(f"{name}={value!r:.40}" for name, value in self.own_keys().items())
        return f"{type(self).__name__}({keys})"

    @property
    def original(self) -> Any:
        """The suite's own objects, made with the `settings` and without the `numbers`."""
        return _constructed(type(self), self.env, self.settings)

    @property
    def variables(self) -> list[Variable]:
        """The entries of the flattened observation."""
        return _variables(type(self), self.env, self.settings)

    @property
    def libraries(self) -> tuple[str, ...]:
        return "jax", self.library

    def declared_spec(self) -> Spec:
        return dataclasses.replace(super().declared_spec(), costly_steps=True)

    def own_keys(self) -> dict[str, Any]:
        numbers = {name: float(str(value)) for name, value in self.numbers.items()}
        return {"env": self.env, **dict(self.settings), **numbers}

    def setting(self, key: str) -> Any:
        """Returns the value of a key that is compiled in, be it given or a default.

        Args:
          key: The name of the setting.
        """
        return dict(self.settings).get(key, self.default_settings()[key])

    def own_value(self, key: str) -> Any:
        value = {**self.default_settings(), **self.default_numbers(), **self.own_keys()}.get(key)
        return list(value) if isinstance(value, tuple) else value

    def with_time_limit(self, max_steps: int) -> Self:
        if self.limit_key not in self.default_settings() or max_steps == self.time_limit:
            return self
        keys: dict[str, Any] = {**self.own_keys(), self.limit_key: max_steps}
        return self.create(**keys)

    @property
    @abc.abstractmethod
    def time_limit(self) -> int:
        """The environment's own limit on an episode's steps, which is a task's default."""

    def takes_parameter(self, key: str) -> bool:
        return key in self.default_numbers()

    def with_parameters(self, values: Mapping[str, Any]) -> Self:
        return dataclasses.replace(self, numbers=self.numbers | dict(values))

    def behaves_like(self, other: "Suite") -> bool:
        """Returns False, since to compare programs would take as long as to compile them.

        Args:
          other: A domain of the same class, with other values for some keys.
        """
        return False

    def why_like(self, other: "Suite") -> str:
        """Returns why the keys in which two domains differ have no effect, or an empty string.

        Args:
          other: A domain of the same class, with other values for some keys.
        """
        if (self.env, self.settings) != (other.env, other.settings):
            return ""
        names = sorted(self.numbers.keys() | other.numbers.keys())
        reasons = [self.why_ignored(x) for x in names if self.own_value(x) != other.own_value(x)]
        return reasons[0] if reasons and all(reasons) else ""

    def why_ignored(self, number: str) -> str:
        """Returns why one of the `numbers` has no effect, or an empty string if it may have one.

        Args:
          number: The name of one of the environment's numbers.
        """
        return ""

    @classmethod
    def aligned(cls, domains: Sequence[Self]) -> list[Self]:
        names = {name for domain in domains for name in domain.numbers}
        return [
            domain.with_parameters({name: np.float32(domain.own_value(name)) for name in names})
            for domain in domains
        ]

    def transition(self, key: Tree, state: State, action: Tree) -> Outcome:
        def like(new: Tree, old: Tree) -> Tree:
            return new if is_key(old) else jnp.asarray(new, jnp.asarray(old).dtype)

        # Some environments write into the dictionaries of the state that they are given.
        copied = jax.tree.map(lambda leaf: leaf, state)
        after, reward, terminal, *rest = self.advance(key, copied, action)
        reward = jnp.sum(reward, dtype=jnp.float32)
        terminal = jnp.all(terminal)
        success = rest[0] if rest else np.nan
        return jax.tree.map(like, after, state), reward, terminal, success

    def step(self, key: jax.Array, state: State, action: jax.Array) -> Transition:
        """Takes one step, with no automatic reset.

        Args:
          key: A JAX random key.
          state: One state, from `reset` or `step`.
          action: [] an index into `actions`, or [actions] numbers where an action has parts.

        Returns:
          The next state, the reward, and whether that state is terminal.
        """
        return self.transition(key, state, action)[:3]


def numbered_variables(count: int, low: float = -np.inf, high: float = np.inf) -> list[Variable]:
    return [Variable(f"obs{index}", low, high) for index in range(count)]


def numbered_actions(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def flat(observation: Tree) -> jax.Array:
    return jnp.ravel(observation).astype(jnp.float32)


def _hashable(keys: Mapping[str, Any]) -> Settings:
    """Returns the keys as sorted pairs. A table's entries get names with dots."""
    settings: dict[str, Any] = {}
    for name, value in keys.items():
        if isinstance(value, Mapping):
            settings |= {f"{name}.{inner}": entry for inner, entry in _hashable(value)}
        else:
            settings[name] = tuple(value) if isinstance(value, list) else value
    try:
        hash(ordered := tuple(sorted(settings.items())))
    except TypeError as error:
        raise InputError(
            f"a setting has to be a plain value, or a list of those: {error}"
        ) from None
    return ordered


@functools.cache
def _constructed(suite: type[Suite], env: str, settings: Settings) -> Any:
    # In a worker the first call comes while tracing, and the instance must not hold tracers.
    with jax.ensure_compile_time_eval():
        try:
            return suite.construct(env, dict(settings))
        except InputError:
            raise
        except Exception as error:  # Constructors assert, and some download their data.
            raise InputError(
                f"{env} cannot be made with {dict(settings)}: {error!r:.300}"
            ) from None


@functools.cache
def _variables(suite: type[Suite], env: str, settings: Settings) -> list[Variable]:
    return suite(env, settings, {}).declared_variables()
