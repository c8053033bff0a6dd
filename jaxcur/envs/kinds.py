"""The domains that an experiment file can name."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jaxcur.envs.blockdude import BlockDude, DudeState
from jaxcur.envs.gridworld import GridWorld
from jaxcur.envs.gymnasium.domain import Gymnasium
from jaxcur.envs.gymnax import Gymnax
from jaxcur.envs.minigrid.domain import MiniGrid
from jaxcur.envs.mountaincar import MountainCar


class DomainKind(NamedTuple):
    create: Callable[..., Any]  # From a task's own keys to its domain.
    # The attributes that a store's key hashes. They are listed, so that a new one changes no key.
    key_fields: dict[type, Sequence[str]]
    task_keys: tuple[str, ...] = ()  # The task's general keys that `create` takes too.


DOMAINS = {
    "gridworld": DomainKind(
        GridWorld.from_map,
        {
            GridWorld: [
                *("cells", "size", "start", "treasure", "rewards", "hazards", "fire_slots", "slip")
            ]
        },
        ("variables",),
    ),
    "blockdude": DomainKind(
        BlockDude.from_map,
        {
            BlockDude: ["cells", "size", "start", "exit", "ground", "edges"],
            DudeState: ["position", "facing", "holding", "blocks"],
        },
    ),
    "mountaincar": DomainKind(MountainCar.create, {MountainCar: ["power", "gravity", "goal"]}),
    "gymnax": DomainKind(Gymnax.create, {Gymnax: ["env", "params", "arguments"]}),
    "gymnasium": DomainKind(Gymnasium.create, {Gymnasium: ["env", "arguments", "wrappers"]}),
    # The reward for a win depends on the time limit.
    "minigrid": DomainKind(MiniGrid.create, {MiniGrid: ["training", "unseen"]}, ("max_steps",)),
}
