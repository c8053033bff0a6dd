"""A MiniGrid task: an environment's id and arguments, and the levels that they give."""

import dataclasses
import inspect
import pkgutil
from collections.abc import Mapping
from typing import Annotated, Any

import jax
import numpy as np
from pydantic import Field

from jaxcur import limits
from jaxcur.domains.minigrid import original, rules
from jaxcur.domains.minigrid.original import Aids
from jaxcur.domains.minigrid.rules import Level, Levels
from jaxcur.domains.observations import Interface
from jaxcur.domains.protocol import Transition, Variable
from jaxcur.domains.traits import BuiltInDomain
from jaxcur.errors import import_extra
from jaxcur.validation import Count, checked, validated

UNSEEN_SEEDS = range(1_000_000, 1_000_200)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class MiniGrid(BuiltInDomain):
    """A MiniGrid task. Build one with `create`."""

    env: str
    arguments: Mapping[str, Any]
    aids: Aids
    training: Levels  # Of the seeds from 0.
    unseen: Levels  # Of `UNSEEN_SEEDS`, for evaluation.

    actions = rules.ACTIONS
    return_range = 0.0, 1.0
    solved_at = 0.8
    always_limited = True

    @classmethod
    @checked
    def create(
        cls,
        env: str,
        *,
        levels: Annotated[Count, Field(le=limits.LEVELS)] = 1000,
        **arguments: Any,
    ) -> "MiniGrid":
        """Takes an id, the number of training levels, and the constructor's arguments or `Aids`."""
        env = original.registered_id(env)
        entry = import_extra("gymnasium", "minigrid").spec(env).entry_point
        own = inspect.signature(pkgutil.resolve_name(entry) if isinstance(entry, str) else entry)
        names = Aids.model_fields.keys() & arguments.keys() - own.parameters.keys()
        aids = validated(Aids, {name: arguments.pop(name) for name in names})
        made = original.make(env, arguments, aids)
        limits.enforce(max(made.width, made.height), 64, "cells on a side", "use a smaller size")
        training, unseen = (
            Levels(pool=original.generate(made, seeds), view=int(made.agent_view_size))
            for seeds in (range(levels), UNSEEN_SEEDS)
        )
        return cls(env, arguments, aids, training, unseen)

    def __repr__(self) -> str:
        given = {**self.arguments, **self.aids.model_dump(exclude_defaults=True)}
        return f"MiniGrid({self.env}{''.join(f', {k}={v!r}' for k, v in given.items())})"

    def original(self) -> Any:
        """Returns Farama's environment for this task."""
        return original.make(self.env, self.arguments, self.aids)

    def declared_traits(self) -> dict[str, Any]:
        return {
            "minigrid_cells": True,
            "make_env": lambda max_steps: self.original(),
            "level_seeds": (range(self.training.pool.x.shape[1]), UNSEEN_SEEDS),
            "picture": self._picture,
        }

    def _picture(self) -> np.ndarray:
        env = self.original()
        env.reset(seed=0)
        return env.get_frame(highlight=False, tile_size=24)

    def compiled_form(self, *, evaluation: bool, max_steps: int) -> Levels:
        return self.unseen if evaluation else self.training

    @property
    def interface(self) -> Interface:
        return {"image": True}

    @property
    def time_limit(self) -> int:
        return int(self.training.pool.limit[0, 0])

    @property
    def variables(self) -> list[Variable]:
        return self.training.variables

    def reset(self, key: jax.Array) -> Level:
        return self.training.reset(key)

    def step(self, key: jax.Array, state: Level, action: jax.Array) -> Transition:
        return self.training.step(key, state, action)

    def observe(self, state: Level) -> jax.Array:
        return self.training.observe(state)
