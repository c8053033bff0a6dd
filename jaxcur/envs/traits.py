"""All that jaxcur knows of a domain beyond the `Domain` protocol, in one record."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.arguments import check_names, with_entries
from jaxcur.envs.action_bounds import typical_range
from jaxcur.envs.pictures import PICTURE_MEMBER, own_picture
from jaxcur.envs.protocol import Domain, State
from jaxcur.errors import InputError, unknown
from jaxcur.xla.arrays import Tree

DEFAULT_MAX_STEPS = 50
ONLY_ATTRIBUTES_ARE_DRAWN = "each needs an array under the `attributes` of a Gymnasium task"
# The traits that any domain can set, through a member of the same name.
_OPTIONAL_MEMBERS = (
    *("action_bounds", "return_range", "solved_at", "time_limit", "interface"),
    *("without_noise", "at_goal", "sample_observations", "guesses_bounds", "compiled_form", "grid"),
    *("observation_shape", "action_choices"),
)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Traits:
    """Each default is what holds for a domain that says nothing."""

    # The least and the greatest action, where actions are continuous.
    action_bounds: tuple[np.ndarray, np.ndarray] | None = None
    # Where an action is several choices, one for each of `actions`, the size of each.
    action_choices: tuple[int, ...] = ()
    return_range: tuple[float | None, float | None] = None, None  # The worst and the best.
    solved_at: float | None = None  # The return at which the task counts as solved.
    time_limit: int | None = None  # The default `max_steps` of its tasks.
    # How the original environment's observations and actions map to ours: see `observations.py`.
    interface: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    # Returns a deterministic domain with the same reachable states, which can then be listed.
    without_noise: Callable[[], Domain] | None = None
    at_goal: Callable[[State], np.ndarray] | None = None  # For a batch of states.
    # Plays randomly for so many steps, to correct declared bounds. Returns [samples, variables].
    sample_observations: Callable[[int], np.ndarray] | None = None
    guesses_bounds: bool = False  # Whether those samples also replace infinite bounds.
    # Returns the object that enters compiled code in the domain's place.
    compiled_form: Callable[..., Domain] | None = None
    grid: np.ndarray | None = None  # [x, y] characters of a map.
    # That of the original observation, or a function that finds it, for a convolution.
    observation_shape: Sequence[int] | Callable[[], Sequence[int] | None] | None = None
    # Returns an RGB image of a compiled state. A user's domain sets it through `picture_of`.
    draw: Callable[[State], np.ndarray] | None = None

    # The rest are set by the built-in domains alone, through `BuiltInDomain`.
    python_callback: bool = False  # Whether its functions call back into Python.
    is_map: bool = False  # Whether its variables depend on the map, and so differ between tasks.
    minigrid_cells: bool = False  # Whether it observes MiniGrid's cells.
    reward_scale: float = 1  # PPO's default.
    tilings: int = 8  # Sarsa(λ)'s default.
    libraries: tuple[str, ...] = ()  # The packages whose versions a result depends on.
    make_env: Callable[[bool], Any] | None = None  # The original environment, or for evaluation.
    # The seeds of the original environment's levels, for training and for evaluation.
    level_seeds: tuple[Sequence[int], Sequence[int]] | None = None
    picture: Callable[[], np.ndarray] | None = None  # Returns an RGB image of the task.
    # Returns the original environment, if it can be made such that `render` gives an RGB image.
    make_drawn_env: Callable[[], Any] | None = None
    steps_a_second: float | None = None  # In the simulation's own time, for a video.
    best_return: Callable[[], float] | None = None  # No policy's expected return is above it.
    fewest_steps: Callable[[], float] | None = None  # No episode reaches the goal sooner.
    memory_bytes: int = 0  # What its levels will take.
    prepare: Callable[[], object] | None = None  # Does slow work, so that workers need not.
    keeps_state: bool = False  # Whether an environment's episode depends on its earlier ones.
    ignores_seed: bool = False  # Whether two environments differ on the same seed.
    own_reward: bool = False  # Whether evaluation has another reward than training.
    has_masks: bool = False  # Whether it says which actions are allowed, as by `action_mask`.
    uses_mujoco: bool = False
    costly_steps: bool = False  # Whether a step costs more than learning from it does.
    fault: str = ""  # Why it cannot be stepped with any action, as the built-in learners do.
    doubts: tuple[str, ...] = ()  # Warnings about any result in it.
    idle_key: str = ""  # Which key has no effect, and why. A variant may inherit such a key.

    @classmethod
    def of(cls, domain: Any) -> "Traits":
        members = {name: getattr(domain, name, None) for name in _OPTIONAL_MEMBERS}
        given = {name: member for name, member in members.items() if member is not None}
        if isinstance(domain, Domain) and "action_bounds" in given:
            given["action_bounds"] = tuple(
                np.broadcast_to(bound, len(domain.actions)).astype(np.float32)
                for bound in given["action_bounds"]
            )
        given["action_choices"] = tuple(map(int, given.get("action_choices", ())))
        given["has_masks"] = isinstance(domain, Domain) and hasattr(domain, "action_mask")
        if isinstance(domain, Domain) and callable(getattr(domain, PICTURE_MEMBER, None)):
            given["draw"] = functools.partial(own_picture, domain)
        return cls(
            **given | (domain.declared_traits() if isinstance(domain, BuiltInDomain) else {})
        )

    @property
    def default_max_steps(self) -> int:
        own = self.time_limit
        return int(own) if isinstance(own, int | np.integer) else DEFAULT_MAX_STEPS


class BuiltInDomain:
    """Has members that are never looked for on a user's class, where a name may mean anything."""

    task_keys: tuple[str, ...] = ()  # A task's general keys that its domain is made from too.

    def declared_traits(self) -> dict[str, Any]:
        return {}

    def with_time_limit(self, max_steps: int) -> Self:
        """Returns the domain for a task with this limit, which its reward may depend on."""
        return self

    def own_keys(self) -> dict[str, Any]:
        """Returns the keys from which `recreated` makes this very domain."""
        raise NotImplementedError

    def recreated(self, **keys: Any) -> Any:
        return type(self).create(**keys)  # type: ignore[attr-defined]

    def changed(self, changes: Mapping[str, Any]) -> Any:
        """Returns a variant. A key such as "options.x" changes one entry of a table."""
        keys = with_entries(self.own_keys(), changes)
        if creator := getattr(self, "create", None):
            check_names(creator, (key.partition(".")[0] for key in changes))
        return self.recreated(**keys)

    def takes_parameter(self, key: str) -> bool | None:
        """Whether `with_parameters` can set this key. None leaves that to a test."""
        return None

    def key_for_draws(self, key: str, *, log: bool) -> str:
        """Returns a key that takes two arrays, between which each episode draws `key`'s array."""
        raise InputError(ONLY_ATTRIBUTES_ARE_DRAWN)

    def check_together(self, keys: Sequence[str]) -> None:
        """Refuses keys that cannot all be axes of one family."""

    def own_value(self, key: str) -> Any:
        """Returns its value for a key, be that given or a default. None if it is unknown."""
        return self.own_keys().get(key)

    def succeeded(self, state: State, reward: Tree, terminal: Tree) -> Tree:
        """Whether this transition met the episode's goal, or NaN if that is not defined."""
        return np.nan

    def transition(self, key: Tree, state: State, action: Tree) -> tuple[State, Tree, Tree, Tree]:
        """Is `step`, with its success. Users' learners unpack three values from our own `step`."""
        after, reward, terminal, *own = self.step(key, state, action)  # type: ignore[attr-defined]
        return after, reward, terminal, own[0] if own else self.succeeded(after, reward, terminal)

    def with_parameters(self, values: Mapping[str, Any]) -> Any:
        """Returns it with these numbers, which may be traced, in place of its own."""
        return with_attributes(self, values)

    def behaves_like(self, other: Any) -> bool | None:
        """Whether a variant cannot differ from it. None leaves that to its compiled program."""
        return None


# These take a domain inside compiled code, which is a traced copy without a task.


def truncated(domain: Any, state: State) -> Tree:
    """Whether the domain itself has cut the episode off, in a state that is not terminal."""
    return domain.is_truncated(state) if hasattr(domain, "is_truncated") else np.False_


def transition(
    domain: Any, key: Tree, state: State, action: Tree
) -> tuple[State, Tree, Tree, Tree]:
    """Takes a step. After `terminal` comes its success, which is NaN where that is not defined."""
    if isinstance(domain, BuiltInDomain):
        return domain.transition(key, state, action)
    after, reward, terminal, *own = domain.step(key, state, action)
    return after, reward, terminal, own[0] if own else np.nan


def with_parameters(domain: Any, values: Mapping[str, Any]) -> Any:
    is_built_in = isinstance(domain, BuiltInDomain)
    return domain.with_parameters(values) if is_built_in else with_attributes(domain, values)


def with_attributes(domain: Any, values: Mapping[str, Any]) -> Any:
    for name in values.keys() - vars(domain).keys():
        raise unknown("parameter", name, vars(domain))
    vars(other := copy.copy(domain)).update(values)
    return other


def random_action(domain: Domain, rng: np.random.Generator) -> jax.Array:
    if choices := Traits.of(domain).action_choices:
        return jnp.int32(rng.integers(choices))
    if bounds := Traits.of(domain).action_bounds:
        return jnp.float32(rng.uniform(*typical_range(bounds)))
    return jnp.int32(rng.integers(len(domain.actions)))
