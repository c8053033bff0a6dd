"""A Gymnasium task as a domain."""

import contextlib
import copy
import dataclasses
import functools
import inspect
import itertools
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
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
    is_drawn,
    names_element,
    overlap,
    path_of,
    read,
)
from jaxcur.envs.gymnasium.compiled_forms import PythonCallback, TransitionTable
from jaxcur.envs.gymnasium.inspection import Facts, why_same_physics
from jaxcur.envs.gymnasium.python_vector_env import EnvPool
from jaxcur.envs.gymnasium.recipe import (
    Recipe,
    Wrapper,
    changed_keys,
    registered_id,
    wrapper_argument,
    wrapper_from,
)
from jaxcur.envs.observations import Interface, flat_observation
from jaxcur.envs.protocol import Spec, State, Transition, Variable
from jaxcur.errors import InputError, import_extra, located

_SAMPLED_STEPS = 2000


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Gymnasium(LibraryDomain, PythonEnvironment, Sampled):
    """A Gymnasium task. Build one with `create`."""

    env: str | Callable[..., Any]
    arguments: Mapping[str, Any]
    wrappers: tuple[Wrapper, ...]
    recipe: Recipe = dataclasses.field(init=False)
    facts: Facts = dataclasses.field(init=False)
    time_limit: int = dataclasses.field(init=False)  # The task's, or else the environment's own.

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
        """Takes an id, "module:id" or a function that makes the environment, and its arguments.

        A wrapper is a function, a name in `gymnasium.wrappers`, "module:Name", or a table of such
        a `name` and further arguments. `options` go to `reset`, `attributes` are set on the
        unwrapped environment, and `score_reward` is "own" or "wrapped".
        """
        gymnasium = import_extra("gymnasium", "gymnasium")
        if isinstance(env, gymnasium.Env) or not (isinstance(env, str) or callable(env)):
            raise InputError(
                "env: each trial needs an environment of its own, so pass an id, or a function "
                "such as `lambda: gymnasium.make(...)`, and not a live environment"
            )
        listed: Any = wrappers if isinstance(wrappers, list | tuple) else [wrappers]
        name = registered_id(env) if isinstance(env, str) else env
        return cls(name, arguments, tuple(map(wrapper_from, listed)))

    def __post_init__(self) -> None:
        recipe = Recipe.of(self.env, self.arguments, self.wrappers)
        try:
            recipe, env = inspection.first_instance(recipe.checked())
        except Exception as error:  # The environment is the user's code.
            cause = str(error).partition(" was raised from")[0]
            cause = (
                cause or f"{error!r} in {traceback.extract_tb(error.__traceback__)[-1].filename}"
            )
            raise InputError(f"{self!r} cannot be made: {cause}") from None
        with located(repr(self)):
            recipe, facts = inspection.isolated(recipe, env)
        if facts.probe.wrapper_keeps_state:
            raise InputError(
                f"{self!r}: a wrapper keeps state between episodes, as NormalizeObservation does, "
                "which neither evaluation nor a saved policy would have; remove it, and for "
                "statistics set normalize under [agent]"
            )
        # Text such as "no" counts by its meaning, in a store's keys and as an axis's own value.
        meant = {
            k: v for k, v in recipe.arguments.items() if isinstance(self.arguments.get(k), str)
        }
        vars(self).update(arguments={**self.arguments, **meant})
        vars(self).update(recipe=recipe, facts=facts, time_limit=facts.time_limit)

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __repr__(self) -> str:
        given = "".join(f", {name}={value!r:.40}" for name, value in self.arguments.items())
        return f"Gymnasium({getattr(self.env, '__name__', self.env)}{given})"

    def with_time_limit(self, max_steps: int) -> Self:
        if max_steps == self.time_limit:
            return self
        limited = copy.copy(self)
        vars(limited).update(time_limit=max_steps)
        return limited

    def own_keys(self) -> dict[str, Any]:
        return {"env": self.env, "wrappers": self.wrappers, **self.arguments}

    def changed(self, changes: Mapping[str, Any]) -> "Gymnasium":
        return self.create(**changed_keys(self.own_keys(), changes))

    def apart_from(self, other: "Gymnasium") -> Self:
        """Returns itself, or a copy with a process for each instance if they affect the other's."""
        if other.facts is self.facts:
            return self
        with located(repr(self)):
            recipe = inspection.apart_from(self.recipe, self.facts, other.recipe, other.facts)
        if recipe is self.recipe:
            return self
        apart = copy.copy(self)
        vars(apart).update(recipe=recipe)
        return apart

    def takes_parameter(self, key: str) -> bool:
        return self.python_callback

    def key_for_draws(self, key: str, *, log: bool) -> str:
        table, _, path = key.partition(".")
        if table != "attributes" or not path or table in self.recipe.arguments:
            return super().key_for_draws(key, log=log)
        return f"attributes.{drawn_name(path, log=log)}"

    def check_together(self, keys: Sequence[str]) -> None:
        """A name hides its index, so the user may not see that one axis would undo another."""
        names = [key.removeprefix("attributes.") for key in keys if key.startswith("attributes.")]
        checked = {name for name in names if is_drawn(name) or names_element(name)}
        if not (checked and names[1:]):
            return
        with contextlib.closing(self.recipe.make()) as env:
            for pair in itertools.combinations(names, 2):
                first, second = map(path_of, pair)
                if checked.intersection(pair) and overlap(env.unwrapped, first, second):
                    raise InputError(
                        f"the axes attributes.{first} and attributes.{second} set some of the "
                        "same numbers; keep them apart, with a slice such as body_mass[2:]"
                    )

    def own_value(self, key: str) -> Any:
        table, _, name = key.partition(".")
        if table == "options" and name:
            return self.recipe.options.get(name)
        if table == "wrappers" and name:
            index, argument = wrapper_argument(self.wrappers, key)
            parameter = named_parameters(self.wrappers[index]).get(argument)
            return (
                parameter.default
                if parameter and parameter.default is not parameter.empty
                else None
            )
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
        digest = self.facts.probe.digest
        is_wrapped_alike = self.wrappers == other.wrappers
        # Random play may never meet the effect of a nested attribute, such as a limit on a joint.
        is_nested_alike = repr(self.recipe.split_attributes()[1]) == repr(
            other.recipe.split_attributes()[1]
        )
        play_alike = (
            digest and digest == other.facts.probe.digest and is_wrapped_alike and is_nested_alike
        )
        return bool(play_alike) and not _read_attributes_differ(self, other)

    def why_like(self, other: "Gymnasium") -> str:
        """Returns why both domains are certain to have the same physics, or else an empty text.

        They also have to play alike, since their own code may read what MuJoCo ignores.
        """
        digest = self.facts.probe.digest
        plays_alike = digest and digest == other.facts.probe.digest
        return why_same_physics(self.recipe, other.recipe) if plays_alike else ""

    def make_env(self, *, evaluation: bool = False) -> Any:
        return self.make(evaluation=evaluation)

    def make_drawn_env(self, *, small: bool = False) -> Any:
        recipe = self.recipe
        with contextlib.closing(recipe.make()) as env:
            takes_mode = isinstance(self.env, str) or "render_mode" in named_parameters(self.env)
            if "rgb_array" not in env.metadata.get("render_modes", ()):
                return None
        if takes_mode:
            recipe = dataclasses.replace(
                recipe, arguments={**recipe.arguments, "render_mode": "rgb_array"}
            )
        env = recipe.make(self.time_limit)
        env.unwrapped.render_mode = "rgb_array"
        return env

    def make(
        self,
        max_steps: int | None = None,
        *,
        evaluation: bool = False,
        recipe: Recipe | None = None,
    ) -> Any:
        """Returns a new environment. For `evaluation`, it gives the reward that is scored."""
        recipe, max_steps = recipe or self.recipe, max_steps or self.time_limit
        make = functools.partial(self._make_here, recipe, max_steps, evaluation=evaluation)
        return inspection.placed(recipe, make)

    def _make_here(self, recipe: Recipe, max_steps: int, *, evaluation: bool) -> Any:
        from jaxcur.envs.gymnasium.wrappers import OwnReward, set_time_limit

        env = recipe.make(max_steps)
        if max_steps != self.facts.time_limit:
            set_time_limit(env, max_steps, in_attribute=self.facts.limit_in_attribute)
        return OwnReward(env) if evaluation and self._scores_own_reward else env

    @property
    def _scores_own_reward(self) -> bool:
        """A reward that follows running statistics is no score at all."""
        return self.recipe.score_reward == "own" or self.facts.probe.reward_keeps_state

    @functools.cached_property
    def _callbacks(self) -> Callable[[int, bool], PythonCallback]:
        def callback(max_steps: int, own_reward: bool) -> PythonCallback:
            make = functools.partial(self.make, max_steps, evaluation=own_reward)
            reuses = not self.facts.probe.keeps_state or self.facts.probe.only_reward_keeps_state
            given = make, self.interface, self.action_bounds, max_steps
            return PythonCallback((EnvPool(*given, reuses=reuses, recipe=self.recipe),))

        return functools.cache(callback)

    def compiled_form(
        self, *, evaluation: bool, max_steps: int
    ) -> TransitionTable | PythonCallback:
        # A pure step function has no running statistics, so it also learns without them.
        own = self.facts.probe.reward_keeps_state or (evaluation and self._scores_own_reward)
        return self.facts.table or self._callbacks(max_steps, own)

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
            observes="map" if "grid_columns" in self.interface else "values",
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
        return self._scores_own_reward and not self.facts.probe.reward_keeps_state

    @property
    def fault(self) -> str:
        failure = self.facts.probe.failure
        return failure and f"{self!r} cannot take a step: {failure}"

    def fewest_steps(self) -> float | None:
        return self.facts.table.fewest_steps() if self.facts.table else None

    def review(self) -> list[str]:
        given = self.recipe.arguments.get("max_episode_steps", self.time_limit)
        if isinstance(self.env, str) and given != self.time_limit:
            raise InputError(
                f"max_episode_steps has no effect beside max_steps = {self.time_limit}; remove it"
            )
        return list(self._doubts())

    def _doubts(self) -> Iterator[str]:
        probe = self.facts.probe
        if probe.ignores_seed:
            yield (
                "two environments differ on the same seed, so results cannot be repeated; take all "
                "randomness from `self.np_random`, after `super().reset(seed=seed)`"
            )
        if probe.reward_keeps_state:
            yield (
                "a wrapper's reward depends on earlier episodes, as NormalizeReward's does, so "
                "scores are in the environment's own reward; remove it, and under [agent] set "
                "reward_scale for ppo or normalize for sb3"
            )
        if probe.keeps_state and not probe.only_reward_keeps_state:
            yield (
                "an episode depends on earlier ones, which evaluation does not have; keep that "
                "state out of the environment"
            )

    def _is_threshold_void(self, threshold: float) -> bool:
        """A registered threshold is for the environment's own reward, and its own time limit."""
        facts, each = self.facts, self.facts.probe.constant_reward
        if facts.probe.changes_reward and not self._scores_own_reward:
            return True
        if each and each < 0 and each * self.time_limit >= threshold:  # Every episode reaches it.
            return True
        if facts.table and self.arguments and isinstance(self.env, str):
            usual = _registered_table(self.env)
            return bool(usual and not np.isin(facts.table.reward, usual.reward).all())
        return False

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
    def solved_at(self) -> float | None:
        """Where each step pays the same, as in CartPole, a lower time limit lowers it too."""
        facts, each = self.facts, self.facts.probe.constant_reward
        if facts.solved_at is None or self._is_threshold_void(facts.solved_at):
            return None
        if each and 0 < each * self.time_limit < facts.solved_at:
            return facts.solved_at * min(1, self.time_limit / facts.time_limit)
        return facts.solved_at

    @functools.cached_property
    def return_range(self) -> tuple[float | None, float | None]:
        """A table `P` says nothing of the returns of a class that may not follow it."""
        table, steps = self.facts.table, self.time_limit
        if not table or table.is_deterministic:
            return None, None  # Tabulation gives a deterministic task's.
        return table.expected_return(steps, np.min), table.expected_return(steps, np.max)

    def return_bounds(self, max_steps: int) -> tuple[float, float]:
        """Returns the least and the greatest return of an episode.

        Without a transition table, these are known only if each step pays the same, as in CartPole.
        """
        if self.facts.table:
            return self.facts.table.return_bounds(max_steps)
        probe = self.facts.probe
        if not probe.constant_reward or (probe.changes_reward and not self._scores_own_reward):
            return -np.inf, np.inf
        whole_episode = probe.constant_reward * max_steps
        return min(0, whole_episode), max(0, whole_episode)

    def observation_shape(self) -> tuple[int, ...] | None:
        with contextlib.closing(self.make()) as env:
            return env.observation_space.shape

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

    def succeeded(self, state: State, reward: Any, terminal: Any) -> Any:
        return self.facts.table.succeeded(state, reward, terminal) if self.facts.table else np.nan

    def observe(self, state: State) -> jax.Array:
        return self._form.observe(state)

    def is_truncated(self, state: State) -> jax.Array:
        return dynamics.truncated(self._form, state)


@functools.cache
def _registered_table(env: str) -> TransitionTable | None:
    with contextlib.suppress(InputError):  # It may need arguments.
        return Gymnasium.create(env).facts.table
    return None


def _read_attributes_differ(first: Gymnasium, second: Gymnasium) -> bool:
    """Random play may never meet a difference, such as a goal's place. The code would read it."""
    if first.recipe.own_process or second.recipe.own_process:
        return True  # Two of them cannot be looked into side by side.
    with contextlib.closing(first.make()) as ours, contextlib.closing(second.make()) as theirs:
        for env in (ours, theirs):
            env.reset(seed=0)
        own, other = vars(ours.unwrapped), vars(theirs.unwrapped)
        differing = {name for name in own | other if repr(own.get(name)) != repr(other.get(name))}
        kinds = [
            kind for kind in type(ours.unwrapped).__mro__ if kind.__module__ != "gymnasium.core"
        ]
    methods = (m for kind in kinds for name, m in vars(kind).items() if name != "__init__")
    read = {name for m in methods if inspect.isfunction(m) for name in m.__code__.co_names}
    return bool(differing & read - {"np_random", "spec"}) or type(ours.unwrapped) is not type(
        theirs.unwrapped
    )
