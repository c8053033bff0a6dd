"""A Gymnasium task as a domain."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np

from jaxcur.arguments import named_parameters
from jaxcur.envs import dynamics
from jaxcur.envs.built_in import LibraryDomain
from jaxcur.envs.capabilities import PythonEnvironment, Sampled
from jaxcur.envs.gymnasium import inspection
from jaxcur.envs.gymnasium.attributes import (
    drawn_name,
    read,
)
from jaxcur.envs.gymnasium.compiled_forms import PythonCallback, TransitionTable
from jaxcur.envs.gymnasium.inspection import Facts
from jaxcur.envs.gymnasium.python_vector_env import EnvPool
from jaxcur.envs.gymnasium.recipe import (
    Recipe,
    Wrapper,
    changed_keys,
    registered_id,
    wrapper_argument,
    wrapper_from,
)
from jaxcur.envs.observations import flat_observation
from jaxcur.envs.protocol import Spec, State, Transition, Variable
from jaxcur.errors import InputError, import_extra, located

_SAMPLED_STEPS = 2000


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Gymnasium(LibraryDomain, PythonEnvironment, Sampled):
    """A Gymnasium environment as a `Domain`. Build one with `create`.

    FrozenLake, CliffWalking and Taxi run compiled, from their tables of transitions. Any other
    environment is stepped in Python, and `reset` and `step` then work through callbacks.

    Attributes:
      env: The registered id, or the function that makes the environment.
      arguments: The other keys that `create` received.
      wrappers: The functions that wrap the environment, innermost first.
      recipe: How an instance is made.
      facts: What making and playing the environment has shown.
      time_limit: The task's `max_steps`, or else the environment's own limit.
    """

    env: str | Callable[..., Any]
    arguments: Mapping[str, Any]
    wrappers: tuple[Wrapper, ...]
    recipe: Recipe
    facts: Facts
    time_limit: int

    guesses_bounds = True
    libraries = ("gymnasium",)

    @classmethod
    def create(
        cls,
        env: str | Callable[..., Any],
        *,
        wrappers: Sequence[str | Mapping[str, Any] | Wrapper] = (),
        **arguments: Any,
    ) -> "Gymnasium":
        """Makes a domain, and plays the environment briefly to learn how it behaves.

        Args:
          env: A registered id, "module:id", or a function that makes the environment.
          wrappers: Innermost first. Each is a function, a name in `gymnasium.wrappers`,
            "module:Name", or a table of such a `name` and the wrapper's arguments.
          **arguments: For the environment's constructor, except for three keys. `options` go to
            each `reset`. `attributes` are set on the unwrapped environment. `score_reward` says
            whether evaluation counts its "own" reward or the "wrapped" reward.

        Returns:
          The domain, with the environment's own time limit.

        Raises:
          InputError: If a key is unknown, the environment cannot be made, its spaces are not
            supported, or its results could not be repeated.
        """
        gymnasium = import_extra("gymnasium", "gymnasium")
        if isinstance(env, gymnasium.Env) or not (isinstance(env, str) or callable(env)):
            raise InputError(
                "env: each trial needs an environment of its own, so pass an id, or a function "
                "such as `lambda: gymnasium.make(...)`, and not a live environment"
            )
        listed: Any = wrappers if isinstance(wrappers, list | tuple) else [wrappers]
        if isinstance(env, str):
            env = registered_id(env)
        wrapping = tuple(map(wrapper_from, listed))
        recipe = Recipe.of(env, arguments, wrapping)
        recipe, facts = inspection.inspected(recipe, _label(env, arguments))
        # Text such as "no" counts by its meaning, in a store's keys and as an axis's own value.
        meanings = {
            name: value
            for name, value in recipe.arguments.items()
            if isinstance(arguments.get(name), str)
        }
        return cls(
            env=env,
            arguments=arguments | meanings,
            wrappers=wrapping,
            recipe=recipe,
            facts=facts,
            time_limit=facts.time_limit,
        )

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __repr__(self) -> str:
        return _label(self.env, self.arguments)

    def with_time_limit(self, max_steps: int) -> Self:
        if max_steps == self.time_limit:
            return self
        return dataclasses.replace(self, time_limit=max_steps)

    def own_keys(self) -> dict[str, Any]:
        return {"env": self.env, "wrappers": self.wrappers, **self.arguments}

    def changed(self, changes: Mapping[str, Any]) -> "Gymnasium":
        return self.create(**changed_keys(self.own_keys(), changes))

    def apart_from(self, other: "Gymnasium") -> Self:
        """Keeps this domain's instances from affecting those of another task.

        Args:
          other: The other task's domain.

        Returns:
          This domain, or a copy that puts each instance in a process if that is needed.

        Raises:
          InputError: If separate processes do not keep the instances apart either.
        """
        if other.facts is self.facts:
            return self
        with located(repr(self)):
            recipe = inspection.apart_from(self.recipe, self.facts, other.recipe, other.facts)
        return self if recipe is self.recipe else dataclasses.replace(self, recipe=recipe)

    def takes_parameter(self, key: str) -> bool:
        return self.python_callback

    def key_for_draws(self, key: str, *, log: bool) -> str:
        table, _, path = key.partition(".")
        if table != "attributes" or not path or table in self.recipe.arguments:
            return super().key_for_draws(key, log=log)
        return f"attributes.{drawn_name(path, log=log)}"

    def check_together(self, keys: Sequence[str]) -> None:
        names = [key.removeprefix("attributes.") for key in keys if key.startswith("attributes.")]
        self.recipe.check_no_overlap(names)

    def own_value(self, key: str) -> Any:
        table, _, name = key.partition(".")
        if table == "options" and name:
            return self.recipe.options.get(name)
        if table == "wrappers" and name:
            index, argument = wrapper_argument(self.wrappers, key)
            parameter = named_parameters(self.wrappers[index]).get(argument)
            if parameter and parameter.default is not parameter.empty:
                return parameter.default
            return None
        with contextlib.closing(self.recipe.make()) as env:
            if table == "attributes" and name:
                return read(env.unwrapped, name)
            registered = env.spec.kwargs if env.spec else {}
            named = named_parameters(type(env.unwrapped)) | (
                named_parameters(self.env) if callable(self.env) else {}
            )
        defaults = {name: p.default for name, p in named.items() if p.default is not p.empty}
        return (defaults | registered | self.own_keys()).get(key)

    def behaves_like(self, other: "Gymnasium") -> bool | None:
        if not self.python_callback:
            return None
        if not _play_alike(self, other) or self.wrappers != other.wrappers:
            return False
        # Random play may never meet the effect of a nested attribute, such as a limit on a joint.
        if repr(self.recipe.split_attributes()[1]) != repr(other.recipe.split_attributes()[1]):
            return False
        if self.recipe.own_process or other.recipe.own_process:
            return False  # Two such instances cannot be looked into side by side.
        return not inspection.code_reads_a_difference(self.make_env, other.make_env)

    def why_like(self, other: "Gymnasium") -> str:
        # The environments' own code may read what MuJoCo ignores.
        if not _play_alike(self, other):
            return ""
        return inspection.why_same_physics(self.recipe, other.recipe)

    def make_env(self, *, evaluation: bool = False) -> Any:
        """Makes an instance of the Gymnasium environment, for the caller to close.

        Args:
          evaluation: Whether the instance pays the reward that is scored, and not training's.

        Returns:
          A `gymnasium.Env` with the task's wrappers, options, attributes and time limit.
        """
        return _instance(self, self.time_limit, evaluation=evaluation)

    def make_drawn_env(self, *, small: bool = False) -> Any:
        recipe = self.recipe.for_drawing()
        if recipe is None:
            return None
        env = recipe.make(self.time_limit)
        env.unwrapped.render_mode = "rgb_array"
        return env

    @functools.cached_property
    def _callbacks(self) -> Callable[[int, bool], PythonCallback]:
        """`_callback` with a cache, so that its environments and its compilations are reused."""
        return functools.cache(functools.partial(_callback, self))

    def compiled_form(
        self, *, evaluation: bool, max_steps: int
    ) -> TransitionTable | PythonCallback:
        # A pure step function has no running statistics, so it also learns without them.
        own_reward = self.facts.probe.reward_keeps_state or (
            evaluation and _scores_own_reward(self)
        )
        return self.facts.table or self._callbacks(max_steps, own_reward)

    @property
    def _form(self) -> Any:
        return self.compiled_form(evaluation=False, max_steps=self.time_limit)

    @property
    def python_callback(self) -> bool:
        """Whether compiled code calls the environment, for lack of a transition table."""
        return self.facts.table is None

    def declared_spec(self) -> Spec:
        return dataclasses.replace(
            super().declared_spec(),
            action_choices=self.facts.spaces.choices,
            has_masks=self.facts.probe.has_masks,
            interface=self.facts.spaces.interface,
            observes="map" if "grid_columns" in self.facts.spaces.interface else "values",
            python_callback=self.python_callback,
            costly_steps=self.python_callback,
        )

    @property
    def uses_mujoco(self) -> bool:
        return self.facts.uses_mujoco

    @property
    def keeps_state(self) -> bool:
        return self.facts.probe.keeps_state

    @property
    def ignores_seed(self) -> bool:
        return self.facts.probe.ignores_seed

    @property
    def scores_other_reward(self) -> bool:
        return _scores_own_reward(self) and not self.facts.probe.reward_keeps_state

    @property
    def fault(self) -> str:
        failure = self.facts.probe.failure
        return failure and f"{self!r} cannot take a step: {failure}"

    def fewest_steps(self) -> float | None:
        return self.facts.table.fewest_steps() if self.facts.table else None

    def review(self) -> list[str]:
        limit = self.recipe.arguments.get("max_episode_steps", self.time_limit)
        if isinstance(self.env, str) and limit != self.time_limit:
            raise InputError(
                f"max_episode_steps has no effect beside max_steps = {self.time_limit}; remove it"
            )
        return list(self.facts.probe.warnings())

    @property
    def actions(self) -> tuple[str, ...]:
        """The names "0", "1" and so on, for each Discrete action or each entry of any other."""
        return self.facts.spaces.actions

    @property
    def action_bounds(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The least and the greatest action, [actions] each, or None unless actions are a Box."""
        return self.facts.spaces.action_bounds

    @property
    def variables(self) -> list[Variable]:
        """A `Variable` for each number in an observation. Text is left out."""
        return self.facts.spaces.variables

    @property
    def solved_at(self) -> float | None:
        """The registered threshold, or None. In CartPole and its like, it falls with the limit."""
        facts = self.facts
        step_reward = facts.probe.constant_reward
        if facts.solved_at is None or _is_threshold_void(self, facts.solved_at):
            return None
        if step_reward and 0 < step_reward * self.time_limit < facts.solved_at:
            return facts.solved_at * min(1, self.time_limit / facts.time_limit)
        return facts.solved_at

    @functools.cached_property
    def return_range(self) -> tuple[float | None, float | None]:
        """The worst and the best policy's expected return, if a table with chance gives them."""
        table = self.facts.table
        if not table or table.is_deterministic:
            return None, None  # Tabulation gives a deterministic task's.
        return table.expected_return(self.time_limit, np.min), table.expected_return(
            self.time_limit, np.max
        )

    def return_bounds(self, max_steps: int) -> tuple[float, float]:
        if self.facts.table:
            return self.facts.table.return_bounds(max_steps)
        # Without a table, the bounds are known only if each step pays the same, as in CartPole.
        probe = self.facts.probe
        if not probe.constant_reward or (probe.changes_reward and not _scores_own_reward(self)):
            return -np.inf, np.inf
        whole_episode = probe.constant_reward * max_steps
        return min(0, whole_episode), max(0, whole_episode)

    def observation_shape(self) -> tuple[int, ...] | None:
        """Finds the shape of an observation, for a convolution.

        Returns:
          The shape of the observation space, or None for a Dict or a Tuple.
        """
        with contextlib.closing(self.make_env()) as env:
            return env.observation_space.shape

    def sample_observations(self, steps: int) -> np.ndarray:
        with contextlib.closing(_instance(self, steps)) as env:
            env.action_space.seed(0)
            samples = [env.reset(seed=0)[0]]
            for _ in range(_SAMPLED_STEPS):
                observation, _, terminal, truncated, _ = env.step(env.action_space.sample())
                samples.append(env.reset()[0] if terminal or truncated else observation)
        return np.array(
            [flat_observation(sample, self.facts.spaces.interface) for sample in samples]
        )

    def reset(self, key: jax.Array) -> State:
        """Starts an episode.

        Args:
          key: A JAX random key, which decides the episode's seed or its first state.

        Returns:
          The first state. That is an index into the table, or else an `EpisodeState`.
        """
        return self._form.reset(key)

    def step(self, key: jax.Array, state: State, action: jax.Array) -> Transition:
        """Takes one step.

        Args:
          key: A JAX random key. Only a table uses it, since other chance follows from the seed.
          state: One state, from `reset` or `step`.
          action: [] an index into `actions`, or [actions] numbers where an action has parts.

        Returns:
          The next state, the [] reward, and [] whether the next state is terminal.
        """
        return self._form.step(key, state, action)

    def succeeded(self, state: State, reward: Any, terminal: Any) -> Any:
        return self.facts.table.succeeded(state, reward, terminal) if self.facts.table else np.nan

    def observe(self, state: State) -> jax.Array:
        """Observes a state.

        Args:
          state: One state, from `reset` or `step`.

        Returns:
          [variables] the numbers of the environment's observation.
        """
        return self._form.observe(state)

    def is_truncated(self, state: State) -> jax.Array:
        """Tells whether the environment has cut the episode off.

        Args:
          state: One state, from `reset` or `step`.

        Returns:
          [] whether the episode is over, although the state is not terminal.
        """
        return dynamics.truncated(self._form, state)


def _label(env: str | Callable[..., Any], arguments: Mapping[str, Any]) -> str:
    """Returns what messages call the domain."""
    listed = "".join(f", {name}={value!r:.40}" for name, value in arguments.items())
    return f"Gymnasium({getattr(env, '__name__', env)}{listed})"


def _instance(
    domain: Gymnasium, max_steps: int, *, evaluation: bool = False, recipe: Recipe | None = None
) -> Any:
    """Returns a new environment, perhaps in a process of its own. A `recipe` is an episode's."""
    recipe = recipe or domain.recipe
    make = functools.partial(_instance_here, domain, recipe, max_steps, evaluation=evaluation)
    return inspection.placed(recipe, make)


def _instance_here(domain: Gymnasium, recipe: Recipe, max_steps: int, *, evaluation: bool) -> Any:
    from jaxcur.envs.gymnasium.wrappers import OwnReward, set_time_limit

    env = recipe.make(max_steps)
    if max_steps != domain.facts.time_limit:
        set_time_limit(env, max_steps, in_attribute=domain.facts.limit_in_attribute)
    return OwnReward(env) if evaluation and _scores_own_reward(domain) else env


def _callback(domain: Gymnasium, max_steps: int, own_reward: bool) -> PythonCallback:
    """Returns a pure step function over a new pool of the domain's environments."""
    probe = domain.facts.probe
    pool = EnvPool(
        make=functools.partial(_instance, domain, max_steps, evaluation=own_reward),
        interface=domain.facts.spaces.interface,
        bounds=domain.action_bounds,
        max_steps=max_steps,
        reuses=not probe.keeps_state or probe.only_reward_keeps_state,
        recipe=domain.recipe,
    )
    return PythonCallback((pool,))


def _scores_own_reward(domain: Gymnasium) -> bool:
    """Returns whether evaluation counts the reward of the unwrapped environment."""
    # A wrapper's reward that follows running statistics is no score at all.
    return domain.recipe.score_reward == "own" or domain.facts.probe.reward_keeps_state


def _play_alike(first: Gymnasium, second: Gymnasium) -> bool:
    """Returns whether both domains have been probed, with the same results."""
    digest = first.facts.probe.digest
    return bool(digest) and digest == second.facts.probe.digest


def _is_threshold_void(domain: Gymnasium, threshold: float) -> bool:
    """Returns whether the registered threshold is for other rewards or another time limit."""
    facts = domain.facts
    if facts.probe.changes_reward and not _scores_own_reward(domain):
        return True
    step_reward = facts.probe.constant_reward
    if step_reward and step_reward < 0 and step_reward * domain.time_limit >= threshold:
        return True  # Every episode reaches the threshold.
    if facts.table and domain.arguments and isinstance(domain.env, str):
        usual = _registered_table(domain.env)
        return bool(usual and not np.isin(facts.table.reward, usual.reward).all())
    return False


@functools.cache
def _registered_table(env: str) -> TransitionTable | None:
    """Returns the table of an id's environment with its default arguments, if it has a table."""
    with contextlib.suppress(InputError):  # The environment may need arguments.
        return Gymnasium.create(env).facts.table
    return None
