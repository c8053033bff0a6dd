"""Attributes whose elements are each drawn anew for every episode, from the episode's seed.

Among a recipe's attributes, such an attribute has a name like "uniform(model.body_mass)" or
"log_uniform(model.body_mass)". Its value is two arrays, between which the elements are drawn.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

_DRAWN = re.compile(r"(log_)?uniform\((.+)\)")


def drawn_name(path: str, *, log: bool) -> str:
    return f"log_uniform({path})" if log else f"uniform({path})"


def is_drawn(name: str) -> bool:
    return name.endswith(")") and bool(_DRAWN.fullmatch(name))


def path_of(name: str) -> str:
    """Takes the name of any attribute, drawn or not."""
    return match[2] if (match := _DRAWN.fullmatch(name)) else name


def ends_of(names: Iterable[str]) -> range:
    """Returns the ends at which these attributes have different values, for `at_end`."""
    return range(2 if any(map(is_drawn, names)) else 1)


def at_end(attributes: Mapping[str, Any], end: int) -> dict[str, Any]:
    """Returns the values by path, with each drawn attribute at its end 0 or 1."""
    return {path_of(name): x[end] if is_drawn(name) else x for name, x in attributes.items()}


def drawn(attributes: Mapping[str, Any], rng: np.random.Generator) -> dict[str, Any]:
    """Returns the values by path, with a draw for each drawn attribute."""
    draws = {}
    for name in sorted(filter(is_drawn, attributes)):  # JAX sorts an episode's numbers by key.
        first, last = np.array(attributes[name], float)
        shares = rng.random(first.shape)
        if name.startswith("log_"):  # A factor leaves a 0 as it is, and keeps each sign.
            ratios = np.divide(last, first, out=np.ones_like(first), where=first != 0)
            draws[name] = first * ratios**shares
        else:
            draws[name] = first + (last - first) * shares
    return {path_of(name): draws.get(name, value) for name, value in attributes.items()}
