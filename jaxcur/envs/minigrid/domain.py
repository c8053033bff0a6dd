"""A MiniGrid task: an environment's id and arguments, and the levels that they give."""

import dataclasses
import functools
import inspect
from collections.abc import Mapping
from typing import Annotated, Any, Self

import jax
import numpy as np
from pydantic import Field

from jaxcur import limits
from jaxcur.arguments import check_names
from jaxcur.envs.minigrid import encoding, original, rules
from jaxcur.envs.minigrid.original import Simplifications
from jaxcur.envs.minigrid.pools import Pool, with_simplifications
from jaxcur.envs.minigrid.rules import Level, Levels
from jaxcur.envs.minigrid.shortest_paths import fewest_steps
from jaxcur.envs.observations import Interface
from jaxcur.envs.protocol import Transition, Variable
from jaxcur.envs.traits import BuiltInDomain
from jaxcur.errors import InputError
from jaxcur.validation import Count, checked, validated

UNSEEN_SEEDS = range(1_000_000, 1_000_200)
_SAMPLE_SEEDS = range(8)
_DRAWN = {"render_mode": "rgb_array", "tile_size": 32}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class MiniGrid(BuiltInDomain):
    """A MiniGrid task. Build one with `create`. Its levels are drawn when first needed."""

    env: str
    arguments: Mapping[str, Any]
    simplifications: Simplifications
    levels: int  # For training.
    sample: Levels  # A few, which show the task's shapes and its time limit.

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
        """Takes an id, the number of training levels, `Simplifications` and other arguments."""
        env = original.registered_id(env)
        constructor = original.constructor_of(env)
        # A room_size that the constructor would only pass on clashes with the one that it sets.
        names = (
            Simplifications.model_fields.keys()
            & arguments.keys() - inspect.signature(constructor).parameters.keys()
        )
        simplifications = validated(Simplifications, {name: arguments.pop(name) for name in names})
        if "max_episode_steps" in arguments:
            raise InputError(
                f"{env}: max_episode_steps has no effect on MiniGrid; its limit is max_steps"
            )
        own = [name for name in arguments if name != "disable_env_checker"]
        check_names(constructor, own, [*Simplifications.model_fields, "levels"])
        made = original.make(env, arguments, simplifications)
        limits.enforce(
            max(made.width, made.height),
            limits.MINIGRID_SIDE,
            "cells on a side",
            "use a smaller size",
        )
        sample = original.generate(made, _SAMPLE_SEEDS)
        return cls(env, arguments, simplifications, levels, sample)

    def _idle_key(self) -> str:
        pool = self.sample.pool
        if self.simplifications.key_in_hand and (pool.carried == encoding.EMPTY).all():
            return f"key_in_hand has no effect, since {self.env} has no key"
        if (
            self.simplifications.doors
            and not (encoding.unpack(pool.cells)[0] == encoding.DOOR).any()
        ):
            return f"doors has no effect, since {self.env} has no door"
        return ""

    def __repr__(self) -> str:
        given = {**self.arguments, **self.simplifications.model_dump(exclude_defaults=True)}
        return f"MiniGrid({self.env}{''.join(f', {k}={v!r}' for k, v in given.items())})"

    def original(self) -> Any:
        """Returns Farama's environment for this task."""
        return original.make(self.env, self.arguments, self.simplifications)

    @functools.cached_property
    def training(self) -> Levels:
        return with_simplifications(self.pool().levels(), self.simplifications)

    @functools.cached_property
    def unseen(self) -> Levels:
        """For evaluation."""
        return with_simplifications(self.pool(UNSEEN_SEEDS).levels(), self.simplifications)

    def pool(self, seeds: range | None = None) -> Pool:
        """By default, that for training."""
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
        ours, theirs = (jax.tree.leaves([each.sample, each.levels]) for each in (self, other))
        return all(map(np.array_equal, ours, theirs))

    def declared_traits(self) -> dict[str, Any]:
        level_bytes = sum(field[0, 0].nbytes for field in jax.tree.leaves(self.sample.pool))
        return {
            "minigrid_cells": True,
            "make_env": lambda evaluation: self.original(),
            "level_seeds": (range(self.levels), UNSEEN_SEEDS),
            "picture": self._picture,
            "make_drawn_env": lambda: original.make(
                self.env, {**self.arguments, **_DRAWN}, self.simplifications
            ),
            "best_return": self._best_return,
            # There is a second copy in compiled code.
            "memory_bytes": 2 * level_bytes * (self.levels + len(UNSEEN_SEEDS)),
            "idle_key": self._idle_key(),
            "prepare": lambda: (self.training, self.unseen),
        }

    def _best_return(self) -> float:
        steps = fewest_steps(self.unseen.pool) / self.time_limit
        return float(np.where(steps <= 1, 1 - 0.9 * steps, 0).mean())

    def _picture(self) -> np.ndarray:
        env = self.original()
        env.reset(seed=0)
        return env.get_frame(highlight=False, tile_size=24)

    def compiled_form(self, *, evaluation: bool, max_steps: int) -> Levels:
        return self.unseen if evaluation else self.training

    @property
    def interface(self) -> Interface:
        return {"image": True, "rank": 3}

    @property
    def time_limit(self) -> int:
        return int(self.sample.pool.limit[0, 0])

    @property
    def variables(self) -> list[Variable]:
        return self.sample.variables

    def reset(self, key: jax.Array) -> Level:
        return self.training.reset(key)

    def step(self, key: jax.Array, state: Level, action: jax.Array) -> Transition:
        return self.sample.step(key, state, action)

    def observe(self, state: Level) -> jax.Array:
        return self.sample.observe(state)
