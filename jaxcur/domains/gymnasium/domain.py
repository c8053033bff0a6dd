"""A Gymnasium task: how to make its environment, and that environment as a domain."""

import contextlib
import dataclasses
import functools
import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxcur.domains import traits
from jaxcur.domains.gymnasium.python_callback import EnvPool, PythonCallback
from jaxcur.domains.gymnasium.spaces import Spaces, read_spaces
from jaxcur.domains.gymnasium.transition_table import (
    TransitionTable,
    follows_its_table,
    read_table,
)
from jaxcur.domains.observations import Interface, flat_observation
from jaxcur.domains.protocol import State, Transition, Variable
from jaxcur.domains.traits import BuiltInDomain
from jaxcur.errors import InputError, import_extra

Wrapper = Callable[[Any], Any]
_TIME_LIMIT = 1000  # For an environment that has none.
_SAMPLED_STEPS = 2000


@dataclasses.dataclass(frozen=True)
class _Facts:
    spaces: Spaces
    time_limit: int
    solved_at: float | None
    table: TransitionTable | None


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Gymnasium(BuiltInDomain):
    """A Gymnasium task. Build one with `create`."""

    env: str | Callable[..., Any]
    arguments: Mapping[str, Any]
    wrappers: tuple[Wrapper, ...]
    facts: _Facts = dataclasses.field(init=False)

    always_limited = guesses_bounds = True

    @classmethod
    def create(
        cls,
        env: str | Callable[..., Any],
        *,
        wrappers: Sequence[str | Mapping[str, Any] | Wrapper] = (),
        **arguments: Any,
    ) -> "Gymnasium":
        """Takes an id, "module:id" or a function that makes the environment, and its arguments.

        A wrapper is a function, a name in `gymnasium.wrappers`, "module:Name", or a table of such
        a `name` and further arguments.
        """
        gymnasium = import_extra("gymnasium", "gymnasium")
        if isinstance(env, gymnasium.Env) or not (isinstance(env, str) or callable(env)):
            raise InputError(
                "env: each trial needs an environment of its own, so pass an id, or a function "
                "such as `lambda: gymnasium.make(...)`, and not a live environment"
            )
        listed: Any = wrappers if isinstance(wrappers, list | tuple) else [wrappers]
        return cls(
            _id(env) if isinstance(env, str) else env, arguments, tuple(map(_wrapper, listed))
        )

    def __post_init__(self) -> None:
        gymnasium = import_extra("gymnasium", "gymnasium")
        try:
            env = self.make()
            if not isinstance(env, gymnasium.Env):
                raise TypeError(f"it gave {env!r:.60}, and not a gymnasium.Env")
        except Exception as error:  # The environment is the user's code.
            cause = str(error).partition(" was raised from")[0] or repr(error)
            raise InputError(f"{self!r} cannot be made: {cause}") from None
        with contextlib.closing(env):
            inner, spec = env.unwrapped, env.spec
            has_table = isinstance(self.env, str) and not self.wrappers and follows_its_table(env)
            is_grid = has_table and getattr(inner, "nrow", 0) * getattr(inner, "ncol", 0) == len(
                inner.P
            )
            spaces = read_spaces(env, (inner.nrow, inner.ncol) if is_grid else None)
            observe = functools.partial(flat_observation, interface=spaces.interface)
            own = (spec and spec.max_episode_steps) or getattr(inner, "max_steps", None)
            facts = _Facts(
                spaces=spaces,
                time_limit=own if isinstance(own, int) else _TIME_LIMIT,
                solved_at=spec and spec.reward_threshold,
                table=read_table(inner, observe) if has_table else None,
            )
        object.__setattr__(self, "facts", facts)

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __repr__(self) -> str:
        given = "".join(f", {name}={value!r:.40}" for name, value in self.arguments.items())
        return f"Gymnasium({getattr(self.env, '__name__', self.env)}{given})"

    def make(self, max_steps: int | None = None) -> Any:
        """Returns a new environment. `max_steps` replaces a registered time limit."""
        if isinstance(self.env, str):
            limit = {"max_episode_steps": max_steps} if max_steps else {}
            env = import_extra("gymnasium", "gymnasium").make(
                self.env, **{**self.arguments, **limit}
            )
        else:
            env = self.env(**self.arguments)
        return functools.reduce(lambda inner, wrap: wrap(inner), self.wrappers, env)

    @functools.cached_property
    def _callbacks(self) -> Callable[[int], PythonCallback]:
        def callback(max_steps: int) -> PythonCallback:
            make = functools.partial(self.make, max_steps)
            return PythonCallback((EnvPool(make, self.facts.spaces, max_steps),))

        return functools.cache(callback)

    def compiled_form(
        self, *, evaluation: bool, max_steps: int
    ) -> TransitionTable | PythonCallback:
        return self.facts.table or self._callbacks(max_steps)

    @property
    def _form(self) -> Any:
        return self.compiled_form(evaluation=False, max_steps=self.time_limit)

    @property
    def python_callback(self) -> bool:
        """Whether compiled code calls the environment, for lack of a transition table."""
        return self.facts.table is None

    hosted = python_callback

    def declared_traits(self) -> dict[str, Any]:
        return {
            "python_callback": self.python_callback,
            "is_map": "grid_columns" in self.interface,
            "libraries": ("gymnasium",),
            "make_env": self.make,
        }

    @property
    def actions(self) -> tuple[str, ...]:
        return self.facts.spaces.actions

    @property
    def action_bounds(self) -> tuple[np.ndarray, np.ndarray] | None:
        return self.facts.spaces.action_bounds

    @property
    def variables(self) -> list[Variable]:
        return self.facts.spaces.variables

    @property
    def interface(self) -> Interface:
        return self.facts.spaces.interface

    @property
    def time_limit(self) -> int:
        return self.facts.time_limit

    @property
    def solved_at(self) -> float | None:
        return self.facts.solved_at

    @functools.cached_property
    def return_range(self) -> tuple[float | None, float | None]:
        table, steps = self.facts.table, self.time_limit
        if not table:
            return None, None
        return table.expected_return(steps, np.min), table.expected_return(steps, np.max)

    def sample_observations(self, steps: int) -> np.ndarray:
        """Returns [samples, variables] from random episodes."""
        with contextlib.closing(self.make(steps)) as env:
            env.action_space.seed(0)
            seen = [env.reset(seed=0)[0]]
            for _ in range(_SAMPLED_STEPS):
                observation, _, terminal, truncated, _ = env.step(env.action_space.sample())
                seen.append(env.reset()[0] if terminal or truncated else observation)
        return np.array([flat_observation(each, self.interface) for each in seen])

    def reset(self, key: jax.Array) -> State:
        return self._form.reset(key)

    def step(self, key: jax.Array, state: State, action: jax.Array) -> Transition:
        return self._form.step(key, state, action)

    def observe(self, state: State) -> jax.Array:
        return self._form.observe(state)

    def is_truncated(self, state: State) -> jax.Array:
        return traits.truncated(self._form, state)


def _id(typed: str) -> str:
    """Imports the module that registers an id. Workers are then given the registration."""
    module, _, name = typed.strip().rpartition(":")
    if not module and name.startswith(("MiniGrid-", "BabyAI-")):
        import_extra("minigrid", "minigrid")
    try:
        importlib.import_module(module or "gymnasium")
    except Exception as error:  # Importing runs the user's code.
        raise InputError(f"env: {module!r} cannot be imported: {error!r}") from None
    specs = import_extra("gymnasium", "gymnasium").registry.values()
    versions = [spec for spec in specs if name in (spec.id, spec.id.rpartition("-v")[0])]
    return max(versions, key=lambda spec: spec.version or 0).id if versions else name


def _wrapper(given: str | Mapping[str, Any] | Wrapper) -> Wrapper:
    if callable(given):
        return given
    options = dict(given) if isinstance(given, Mapping) else {"name": given}
    name = str(options.pop("name", ""))
    try:
        found = pkgutil.resolve_name(
            name if {":", "."} & set(name) else f"gymnasium.wrappers:{name}"
        )
    except Exception as error:  # Importing runs the user's code.
        raise InputError(f"wrappers: {name!r} cannot be imported: {error!r}") from None
    return functools.partial(found, **options)
