"""Finds why two values of a MuJoCo model's attribute give the same environment."""

import contextlib
import dataclasses

import numpy as np

from jaxcur.envs.gymnasium.attributes import find_model
from jaxcur.envs.gymnasium.drawn_attributes import at_end, ends_of
from jaxcur.envs.gymnasium.recipe import Recipe
from jaxcur.envs.mujoco_effects import effective


def why_same_physics(first: Recipe, second: Recipe) -> str:
    """Returns nothing unless the recipes differ only in numbers that MuJoCo does not read."""
    # The physics may ignore one end of an attribute that is drawn, and still read the other.
    ends = ends_of([*first.attributes, *second.attributes])
    reasons = [_why_same(_at_end(first, end), _at_end(second, end)) for end in ends]
    return "" if None in reasons else next(filter(None, reasons), "")


def _at_end(recipe: Recipe, end: int) -> Recipe:
    return recipe.replace(attributes=at_end(recipe.attributes, end))


def _why_same(first: Recipe, second: Recipe) -> str | None:
    """Returns None if the physics may differ, and an empty text if the recipes are equal."""
    others = {repr(dataclasses.replace(each, attributes={})) for each in (first, second)}
    paths = [
        path
        for path in {**first.attributes, **second.attributes}
        if not np.array_equal(first.attributes.get(path, ()), second.attributes.get(path, ()))
    ]
    if len(others) > 1:
        return None
    if not paths:
        return ""
    with contextlib.closing(first.make()) as ours, contextlib.closing(second.make()) as theirs:
        for path in paths:
            found = [find_model(env.unwrapped, path) for env in (ours, theirs)]
            one, other = (effective(each.model, each.field) if each else None for each in found)
            if not (one and other and np.array_equal(one[0], other[0])):
                return None
            reason = one[1]
    return reason
