"""gymnax environments as domains."""

import dataclasses
import functools
import inspect
import json
import operator
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.arguments import converted, with_plain_meanings
from jaxcur.envs.built_in import LibraryDomain
from jaxcur.envs.capabilities import Sampled
from jaxcur.envs.dynamics import DomainArgument, Outcome
from jaxcur.envs.observations import Interface
from jaxcur.envs.protocol import State, Transition, Variable, frozen
from jaxcur.errors import InputError, import_extra, keyword, located, unknown
from jaxcur.teachers.scores import SUCCESS_KEYS
from jaxcur.xla.arrays import Tree

_SAMPLED_EPISODES = 32
# gymnax keeps these derived values as parameters, which would not follow their sources.
_DERIVED = {
    "CartPole-v1": {
        "total_mass": (operator.add, "masscart", "masspole"),
        "polemass_length": (operator.mul, "masspole", "length"),
    }
}


@functools.cache
def _make(name: str, arguments: str) -> tuple[Any, Any]:
    """Returns an environment and its default parameters.

    The result is cached, since JAX would compile again for a new instance.
    """
    gymnax = import_extra("gymnax", "gymnax")
    # In a worker the first call comes while tracing, and the instance must not hold tracers.
    with jax.ensure_compile_time_eval():
        try:
            keywords = json.loads(arguments)
            if keywords:
                keywords = converted(type(_make(name, "{}")[0]), keywords)
            return gymnax.make(name, **keywords)
        except Exception as error:  # Constructors assert, and one downloads its data.
            raise InputError(f"{name} cannot be made with {arguments}: {error!r:.200}") from None


def _like(default: Any, value: Any) -> Any:
    """Checks a parameter, and gives it the type of its default. Floats and arrays are traced."""
    kind = np.asarray(default).dtype.kind
    array = np.asarray(value)
    allowed = {"f": "fiu", "i": "iuf", "u": "iuf", "b": "b"}.get(kind)
    if not allowed:
        return value
    if array.dtype.kind not in allowed or array.ndim != np.ndim(default) or np.isnan(array).any():
        if np.ndim(default):
            what = "a list of numbers"
        else:
            what = "true or false" if kind == "b" else "a number"
        raise InputError(f"should be {what}, not {value!r:.60}")
    if isinstance(default, int):  # Some have a whole default and take any number.
        return int(value) if kind != "b" and value == int(value) else value
    return array.astype(np.float32 if kind == "f" or array.dtype.kind == "f" else np.int32)[()]


def _with_values(env: str, params: Any, values: Mapping[str, Any]) -> Any:
    params = params.replace(**values)
    for name, (combine, *sources) in _DERIVED.get(env, {}).items():
        if name not in values and values.keys() & sources:
            params = params.replace(**{name: combine(*(getattr(params, s) for s in sources))})
    return params


@frozen
class GymnaxState:
    inner: State
    observation: jax.Array  # [variables] kept, because an observation can be random


@frozen
class Gymnax(LibraryDomain, Sampled):
    """A gymnax environment with one set of parameters. Build one with `create`.

    Attributes:
      env: The environment's id.
      params: Its `EnvParams`. Their floats are traced, so that tasks share one compilation.
      arguments: The arguments of its constructor, as JSON.
      limit_is_given: Whether the user gave `max_steps_in_episode`.
    """

    env: str
    params: Any
    arguments: str = "{}"
    limit_is_given: bool = False

    libraries = ("jax", "gymnax")

    @classmethod
    def create(cls, env: str, **params: Any) -> "Gymnax":
        """Builds a domain from one of gymnax's environments.

        Args:
          env: An id, such as "CartPole-v1".
          **params: Values for fields of the environment's `EnvParams`, and arguments of its
            constructor.

        Returns:
          The domain.

        Raises:
          InputError: If the id or a parameter is unknown, a value is of the wrong kind, or the
            actions are neither Discrete nor a Box.
        """
        env = keyword("gymnax environment", env, import_extra("gymnax", "gymnax").registered_envs)
        plain, defaults = _make(env, "{}")
        fields = [field.name for field in dataclasses.fields(defaults)]
        known = [*fields, *inspect.signature(type(plain)).parameters]
        for name in sorted(params.keys() - set(known)):
            raise unknown(f"{env} parameter", name, known)
        keywords = {name: value for name, value in params.items() if name not in fields}
        with located(f"{env} cannot be made"):
            keywords = with_plain_meanings(type(plain), keywords)
        arguments = json.dumps(keywords, sort_keys=True, default=lambda x: np.asarray(x).tolist())
        defaults = _make(env, arguments)[1]
        values = {}
        for name in fields:
            default = getattr(defaults, name)
            if name in params or isinstance(default, float):
                with located(name):
                    values[name] = _like(default, params.get(name, default))
        chosen = {name: values[name] for name in fields if name in params}
        domain = cls(
            env=env,
            params=_with_values(env, defaults.replace(**values), chosen),
            arguments=arguments,
            limit_is_given="max_steps_in_episode" in params,
        )
        if not hasattr(domain._action_space, "n") and not domain.action_bounds:
            raise InputError(f"{env}: its actions are neither Discrete nor a Box")
        return domain

    def own_keys(self) -> dict[str, Any]:
        """Returns the id, the arguments, and the parameters that differ from their defaults."""
        defaults = _make(self.env, self.arguments)[1]
        keys = json.loads(self.arguments)
        for name, value in vars(self.params).items():
            is_limit = name == "max_steps_in_episode" and self.limit_is_given
            default = getattr(defaults, name)
            if is_limit or not np.array_equal(value, _like(default, default)):
                keys[name] = value
        for name, (combine, *sources) in _DERIVED.get(self.env, {}).items():
            if getattr(self.params, name) == combine(*(getattr(self.params, s) for s in sources)):
                keys.pop(name, None)
        return {"env": self.env, **keys}

    def own_value(self, key: str) -> Any:
        value = getattr(self.params, key, self.own_keys().get(key))
        return float(str(value)) if isinstance(value, np.floating) else value

    @property
    def _environment(self) -> Any:
        return _make(self.env, self.arguments)[0]

    @property
    def _action_space(self) -> Any:
        with jax.ensure_compile_time_eval():
            return self._environment.action_space(self.params)

    @property
    def actions(self) -> tuple[str, ...]:
        """The names of the actions, or of the parts of one: "0", "1" and so on."""
        space = self._action_space
        return tuple(map(str, range(space.n if hasattr(space, "n") else np.prod(space.shape))))

    @property
    def action_bounds(self) -> tuple[Tree, Tree] | None:
        """The least and the greatest action, [actions] each, or None for discrete actions."""
        space = self._action_space
        if not hasattr(space, "low"):
            return None
        low, high = (np.broadcast_to(x, space.shape).ravel() for x in (space.low, space.high))
        return low, high

    @property
    def interface(self) -> Interface:
        """How the original's observations and actions become this domain's."""
        actions = {"action_shape": list(self._action_space.shape)} if self.action_bounds else {}
        return {"rank": len(self.observation_shape() or ()), **actions}

    @property
    def time_limit(self) -> int:
        """The environment's own limit on an episode's steps, which is a task's default."""
        return int(self.params.max_steps_in_episode)

    @property
    def variables(self) -> list[Variable]:
        """The entries of the flattened observation: "obs0", "obs1" and so on."""
        space = self._environment.observation_space(self.params)
        if hasattr(space, "n"):
            return [Variable.categorical("obs0", int(space.n))]
        if not hasattr(space, "low"):
            raise InputError(f"{self.env}: its observations are neither Discrete nor a Box")
        low, high = (np.broadcast_to(x, space.shape).ravel() for x in (space.low, space.high))
        # gymnax marks a missing bound with float32's maximum.
        low = np.where(low < -1e30, -np.inf, low)
        high = np.where(high > 1e30, np.inf, high)
        return [Variable(f"obs{i}", float(low[i]), float(high[i])) for i in range(len(low))]

    def observation_shape(self) -> tuple[int, ...] | None:
        """Returns the shape of the original's observation, or None if its space has none."""
        return getattr(self._environment.observation_space(self.params), "shape", None)

    def sample_observations(self, steps: int) -> np.ndarray:
        """Returns [samples, variables] from random episodes, without their terminal states.

        Args:
          steps: The time limit of those episodes.
        """
        shape = (steps, _SAMPLED_EPISODES)
        rng = np.random.default_rng(0)
        bounds = self.action_bounds
        count = len(self.actions)
        actions = (
            rng.uniform(*bounds, (*shape, count)) if bounds else rng.integers(count, size=shape)
        )
        seen, live = _play(
            DomainArgument.of(self), actions.astype(np.float32 if bounds else np.int32)
        )
        return np.asarray(seen)[np.asarray(live)]

    def reset(self, key: jax.Array) -> GymnaxState:
        """Starts an episode.

        Args:
          key: A JAX random key.

        Returns:
          The first state.
        """
        return self._state(*self._environment.reset_env(key, self.params))

    def takes_parameter(self, key: str) -> bool:
        return np.asarray(getattr(self.params, key, None)).dtype.kind == "f"

    def with_parameters(self, values: Mapping[str, Any]) -> "Gymnax":
        return dataclasses.replace(self, params=_with_values(self.env, self.params, values))

    def step(self, key: jax.Array, state: GymnaxState, action: jax.Array) -> Transition:
        """Takes one step, with no automatic reset and no time limit.

        Args:
          key: A JAX random key.
          state: One state, from `reset` or `step`.
          action: [] an index into `actions`, or [actions] numbers where an action has parts.

        Returns:
          The next state, the reward, and whether that state is terminal.
        """
        return self.transition(key, state, action)[:3]

    def transition(self, key: Tree, state: State, action: Tree) -> Outcome:
        if jnp.ndim(action):
            action = jnp.reshape(action, self._action_space.shape)
        # `step` resets a finished episode. `step_env` keeps the last state, without a time limit.
        observation, inner, reward, terminated, info = self._environment.step_env(
            key, state.inner, action, self.params
        )
        after = jax.tree.map(
            lambda new, old: jnp.reshape(new, old.shape).astype(old.dtype),
            self._state(observation, inner),
            state,
        )
        successes = [jnp.all(info[name]) for name in SUCCESS_KEYS if name in info]
        ended = jnp.reshape(terminated, ()).astype(bool)
        return after, jnp.reshape(reward, ()), ended, successes[0] if successes else np.nan

    def observe(self, state: GymnaxState) -> jax.Array:
        """Observes a state.

        Args:
          state: One state, from `reset` or `step`.

        Returns:
          [variables] the original's observation, flattened.
        """
        return state.observation

    @staticmethod
    def _state(observation: jax.Array, inner: State) -> GymnaxState:
        flat = jnp.ravel(observation).astype(jnp.float32)
        return GymnaxState(inner=jax.tree.map(jnp.asarray, inner), observation=flat)


@functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
def _play(argument: DomainArgument, actions: jax.Array) -> tuple[jax.Array, jax.Array]:
    domain = argument.domain

    def step(now: tuple[State, jax.Array], move: tuple[jax.Array, jax.Array]) -> Tree:
        state, live = now
        after, _, terminal = jax.vmap(domain.step)(move[0], state, move[1])
        return (after, live & ~terminal), (state.observation, live)

    keys = jax.random.split(jax.random.key(0), (len(actions) + 1, _SAMPLED_EPISODES))
    first = jax.vmap(domain.reset)(keys[0]), jnp.ones(_SAMPLED_EPISODES, bool)
    return jax.lax.scan(step, first, (keys[1:], actions))[1]
