"""A MiniGrid task: an environment's id and arguments, its levels, and its easier variants."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Self

import jax
import numpy as np
from pydantic import Field

from jaxcur import limits
from jaxcur.arguments import check_names
from jaxcur.envs.built_in import LibraryDomain
from jaxcur.envs.capabilities import Levelled, PythonEnvironment
from jaxcur.envs.minigrid import encoding, original, rules
from jaxcur.envs.minigrid.original import Pool, Simplifications, draw_ahead, with_simplifications
from jaxcur.envs.minigrid.rules import Level, Levels, fewest_steps
from jaxcur.envs.observations import Interface
from jaxcur.envs.protocol import Spec, Transition, Variable
from jaxcur.errors import InputError
from jaxcur.validation import Count, checked, validated

UNSEEN_SEEDS = range(1_000_000, 1_000_200)
_SAMPLE_SEEDS = range(8)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class MiniGrid(LibraryDomain, PythonEnvironment, Levelled):
    """A MiniGrid environment with its rules in JAX. Build one with `create`.

    Farama's own generator draws the levels when they are first needed. Evaluation is on 200 other
    levels. A win pays 1 - 0.9 × steps / max_steps, and nothing else pays.

    Attributes:
      env: The environment's full id.
      arguments: The arguments of its constructor.
      simplifications: The changes to each level that make it easier.
      levels: The number of training levels.
      sample: A few levels, which show the task's shapes and its time limit.
    """

    env: str
    arguments: Mapping[str, Any]
    simplifications: Simplifications
    levels: int
    sample: Levels

    actions = rules.ACTIONS
    return_range = 0.0, 1.0
    solved_at = 0.8
    task_keys = ("max_steps",)  # The reward for a win depends on the time limit.

    @classmethod
    @checked
    def create(
        cls,
        env: str,
        *,
        levels: Annotated[Count, Field(le=limits.LEVELS)] = 1000,
        **arguments: Any,
    ) -> "MiniGrid":
        """Builds a domain from one of MiniGrid's environments.

        Args:
          env: An id, such as "MiniGrid-DoorKey-8x8-v0". Its prefix and version may be left out.
          levels: The number of training levels, which come from the seeds below that number.
          **arguments: Arguments of the environment's constructor, and any of these simplifications:
            `doors` ("unlocked" or "open"), `key_in_hand`, `room_size`, and `start_within`, the most
            cells on the way from the start to the goal.

        Returns:
          The domain.

        Raises:
          InputError: If the id or an argument is unknown or refused, the grid is too large, or the
            environment has rules of its own that jaxcur lacks.
        """
        env = original.registered_id(env)
        constructor = original.constructor_of(env)
        # A room_size that the constructor would only pass on clashes with the one that it sets.
        not_the_constructors = arguments.keys() - inspect.signature(constructor).parameters.keys()
        names = Simplifications.model_fields.keys() & not_the_constructors
        simplifications = validated(Simplifications, {name: arguments.pop(name) for name in names})
        if "max_episode_steps" in arguments:
            raise InputError(
                f"{env}: max_episode_steps has no effect on MiniGrid; its limit is max_steps"
            )
        to_check = [name for name in arguments if name != "disable_env_checker"]
        check_names(constructor, to_check, [*Simplifications.model_fields, "levels"])
        made = original.make(env, arguments, simplifications)
        limits.enforce(
            max(made.width, made.height),
            limits.MINIGRID_SIDE,
            "cells on a side",
            "use a smaller size",
        )
        sample = original.generate(made, _SAMPLE_SEEDS)
        return cls(env, arguments, simplifications, levels, sample)

    def review(self) -> list[str]:
        pool = self.sample.pool
        if self.simplifications.key_in_hand and (pool.carried == encoding.EMPTY).all():
            raise InputError(f"key_in_hand has no effect, since {self.env} has no key; remove it")
        has_door = (encoding.unpack(pool.cells)[0] == encoding.DOOR).any()
        if self.simplifications.doors and not has_door:
            raise InputError(f"doors has no effect, since {self.env} has no door; remove it")
        return []

    def __repr__(self) -> str:
        keys = {**self.arguments, **self.simplifications.model_dump(exclude_defaults=True)}
        return f"MiniGrid({self.env}{''.join(f', {k}={v!r}' for k, v in keys.items())})"

    def original(self) -> Any:
        """Makes Farama's own environment, with this domain's arguments and simplifications.

        Returns:
          A new Gymnasium environment without wrappers.
        """
        return original.make(self.env, self.arguments, self.simplifications)

    @functools.cached_property
    def training(self) -> Levels:
        """The training levels, as a domain that starts each episode in one of them."""
        return with_simplifications(self.pool().levels(), self.simplifications)

    @functools.cached_property
    def unseen(self) -> Levels:
        """The evaluation levels, as a domain that starts each episode in one of them."""
        return with_simplifications(self.pool(UNSEEN_SEEDS).levels(), self.simplifications)

    def pool(self, seeds: range | None = None) -> Pool:
        """Names levels in the cache on disk, before any door is opened or key handed over.

        Args:
          seeds: The levels' seeds. The default is those of training.

        Returns:
          The pool, which draws its levels or reads them when asked.
        """
        simplifications = Simplifications(
            room_size=self.simplifications.room_size, start_within=self.simplifications.start_within
        )
        return Pool(self.env, self.arguments, simplifications, seeds or range(self.levels))

    def with_time_limit(self, max_steps: int) -> Self:
        if max_steps == self.time_limit:
            return self
        limited = dataclasses.replace(self, arguments={**self.arguments, "max_steps": max_steps})
        sample = original.generate(limited.original(), _SAMPLE_SEEDS)
        return dataclasses.replace(limited, sample=sample)

    def own_keys(self) -> dict[str, Any]:
        simplifications = self.simplifications.model_dump(exclude_defaults=True)
        return {"env": self.env, "levels": self.levels, **self.arguments, **simplifications}

    def own_value(self, key: str) -> Any:
        known = (
            original.constructor_values(self.env)
            | self.simplifications.model_dump()
            | self.own_keys()
        )
        is_unset = key == "room_size" and known[key] is None
        return getattr(self.original(), key, None) if is_unset else known.get(key)

    def behaves_like(self, other: "MiniGrid") -> bool:
        ours, theirs = (jax.tree.leaves([domain.sample, domain.levels]) for domain in (self, other))
        return all(map(np.array_equal, ours, theirs))

    def takes_parameter(self, key: str) -> bool:
        return False

    def declared_spec(self) -> Spec:
        return dataclasses.replace(super().declared_spec(), observes="cells")

    def agent_defaults(self) -> dict[str, Any]:
        # Elsewhere large returns would swamp the policy's part in a shared body.
        return {"shared": True}

    def make_env(self, *, evaluation: bool = False) -> Any:
        return self.original()

    def make_drawn_env(self, *, small: bool = False) -> Any:
        # MiniGrid draws each pixel of a tile in Python.
        drawing = {"render_mode": "rgb_array", "tile_size": 16 if small else 32}
        return original.make(self.env, {**self.arguments, **drawing}, self.simplifications)

    def success_of(self, reward: float, reported: float) -> float:
        return float(rules.is_win(reward))

    def level_seeds(self, *, evaluation: bool) -> range:
        return UNSEEN_SEEDS if evaluation else range(self.levels)

    def level_bytes(self) -> int:
        one_level = sum(field[0, 0].nbytes for field in jax.tree.leaves(self.sample.pool))
        copies = 2  # The second is in compiled code.
        return copies * one_level * (self.levels + len(UNSEEN_SEEDS))

    def draw_levels(self) -> None:
        _ = self.training, self.unseen

    @classmethod
    def draw_ahead(cls, domains: Sequence["MiniGrid"]) -> None:
        draw_ahead(domain.pool() for domain in domains)

    def best_return(self) -> float:
        share_of_time = fewest_steps(self.unseen.pool) / self.time_limit
        return float(np.where(share_of_time <= 1, 1 - 0.9 * share_of_time, 0).mean())

    def threshold_for(self, best_return: float) -> float:
        # Only a share is asked for, since the shortest paths need a view of the whole level.
        return math.floor(20 * self.solved_at * best_return) / 20

    def level_picture(self) -> np.ndarray:
        env = self.original()
        env.reset(seed=0)
        return env.get_frame(highlight=False, tile_size=24)

    def compiled_form(self, *, evaluation: bool, max_steps: int) -> Levels:
        return self.unseen if evaluation else self.training

    @property
    def interface(self) -> Interface:
        """How the original's observations and actions become this domain's."""
        return {"image": True, "rank": 3}

    @property
    def time_limit(self) -> int:
        """The environment's own limit on an episode's steps, which is a task's default."""
        return int(self.sample.pool.limit[0, 0])

    @property
    def variables(self) -> list[Variable]:
        """A variable for each cell of the agent's view, which packs its kind, colour and state."""
        return self.sample.variables

    def reset(self, key: jax.Array) -> Level:
        """Starts an episode in one of the training levels.

        Args:
          key: A JAX random key, which chooses the level.

        Returns:
          The first state.
        """
        return self.training.reset(key)

    def step(self, key: jax.Array, state: Level, action: jax.Array) -> Transition:
        """Takes one step.

        Args:
          key: A JAX random key, which is not used.
          state: One state, from `reset` or `step`.
          action: [] an index into `actions`.

        Returns:
          The next state, the reward, and whether that state is terminal.
        """
        return self.sample.step(key, state, action)

    def observe(self, state: Level) -> jax.Array:
        """Observes a state.

        Args:
          state: One state, from `reset` or `step`.

        Returns:
          [variables] the cells of the original's "image", column by column.
        """
        return self.sample.observe(state)


Easier = dict[str, list[Any]]
_DOORS_AND_KEYS: Easier = {"doors": ["open", "unlocked"], "key_in_hand": [True]}
_NEARER: Easier = {"start_within": [2, 5, 10]}
_CENTRE_ROOM = (1, 1)  # Of a large ObstructedMaze. The keys are in the rooms beside it.


def _below(level: MiniGrid, **values: list[Any]) -> Easier:
    return {key: [v for v in listed if v < level.own_value(key)] for key, listed in values.items()}


def _multi_room(level: MiniGrid) -> Easier:
    counts = range(2, level.own_value("maxNumRooms"))
    rooms = [{"minNumRooms": count, "maxNumRooms": count} for count in counts]
    return {"rooms": rooms, **_below(level, maxRoomSize=[4, 6, 8])}


def _obstructed(level: MiniGrid) -> Easier:
    flags = {key: [False] if level.own_value(key) else [] for key in ("key_in_box", "blocked")}
    rooms = _below(level, room_size=[4, 5])
    return {**_smaller_mazes(level), **rooms, **flags, "doors": _DOORS_AND_KEYS["doors"]}


def _smaller_mazes(level: MiniGrid) -> Easier:
    """Returns the `easier` table of an obstructed maze, which lists smaller mazes.

    The maze with one door comes first, since the key that is found there always fits.
    """
    value_of = level.own_value
    if not (quarters := value_of("num_quarters")):
        return {}
    # A variant inherits the task's arguments, and the maze with one door takes none of these.
    if level.arguments.keys() & {"num_quarters", "agent_room", "num_rooms_visited"}:
        return _below(level, num_quarters=[1, 2])
    obstacles = "hb" if value_of("blocked") else "h" if value_of("key_in_box") else ""
    version = "v1" if "ObstructedMaze_Full_V1" in _classes(level) else "v0"
    is_smaller = {
        f"1Dl{obstacles}-v0": True,
        f"2Dlhb-{version}": quarters > 1 or tuple(value_of("agent_room")) == _CENTRE_ROOM,
        f"2Q-{version}": quarters > 2,
    }
    return {"env": [f"MiniGrid-ObstructedMaze-{name}" for name in is_smaller if is_smaller[name]]}


_RULES: Mapping[str, Callable[[MiniGrid], Easier]] = {
    "EmptyEnv": lambda level: _below(level, size=[5, 6, 8, 11]),
    "DoorKeyEnv": lambda level: _below(level, size=[5, 6, 8, 11]) | _DOORS_AND_KEYS,
    "LavaGapEnv": lambda level: _below(level, size=[5, 6, 8, 11]),
    "CrossingEnv": lambda level: _below(level, size=[5, 7, 9], num_crossings=[1, 2, 3]),
    "MultiRoomEnv": _multi_room,
    "FourRoomsEnv": lambda level: _NEARER,
    "DistShiftEnv": lambda level: _NEARER,
    "LockedRoomEnv": lambda level: _DOORS_AND_KEYS | _NEARER,
    "UnlockEnv": lambda level: _below(level, room_size=[4, 5]) | {"key_in_hand": [True]},
    "UnlockPickupEnv": lambda level: _below(level, room_size=[4, 5]) | _DOORS_AND_KEYS,
    "BlockedUnlockPickupEnv": lambda level: (
        {"env": ["MiniGrid-UnlockPickup-v0"]} | _below(level, room_size=[4, 5]) | _DOORS_AND_KEYS
    ),
    "KeyCorridorEnv": lambda level: (
        _below(level, room_size=[3, 4, 5], num_rows=[1, 2]) | _DOORS_AND_KEYS
    ),
    "ObstructedMazeEnv": _obstructed,
}
# Here the colours tell the ball to fetch from those that block the doors.
_NEED_COLOURS = ("ObstructedMazeEnv", "LockedRoomEnv")


def _classes(domain: MiniGrid) -> list[str]:
    return [kind.__name__ for kind in original.constructor_of(domain.env).__mro__]


def easier_variants(domain: MiniGrid) -> Easier:
    """Returns a task's `easier` table. A simplification that the task already has is no axis."""
    rule = next((_RULES[name] for name in _classes(domain) if name in _RULES), None)
    easier = rule(domain) if rule else {}
    simplifications = domain.simplifications.model_dump()
    return {
        key: values
        for key, values in easier.items()
        if values and not (key in _DOORS_AND_KEYS | _NEARER and simplifications[key])
    }


def needs_colours(domain: MiniGrid) -> bool:
    return any(name in _NEED_COLOURS for name in _classes(domain))
