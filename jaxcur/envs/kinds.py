"""The domains that an experiment file can name. Each is imported when it is needed."""

import pkgutil
from collections.abc import Callable
from typing import Any

from jaxcur.errors import keyword

# Where the function is that makes each from a task's own keys.
DOMAINS = {
    "gridworld": "gridworld:GridWorld.from_map",
    "blockdude": "blockdude:BlockDude.from_map",
    "mountaincar": "mountaincar:MountainCar.create",
    "gymnax": "gymnax:Gymnax.create",
    "gymnasium": "gymnasium.domain:Gymnasium.create",
    "minigrid": "minigrid.domain:MiniGrid.create",
    "brax": "suites.physics:Brax.create",
    "playground": "suites.physics:Playground.create",
    "jumanji": "suites.jumanji:Jumanji.create",
    "xminigrid": "suites.xminigrid:XLand.create",
    "craftax": "suites.craftax:Craftax.create",
}


def domain_named(name: str) -> Callable[..., Any]:
    return pkgutil.resolve_name(f"jaxcur.envs.{DOMAINS[keyword('domain', name, DOMAINS)]}")
