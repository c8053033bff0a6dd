"""Finds why two values of a MuJoCo model's attribute give the same environment."""

import contextlib
import dataclasses

import numpy as np

from jaxcur.envs.gymnasium.attributes import find_model
from jaxcur.envs.gymnasium.recipe import Recipe
from jaxcur.envs.mujoco_effects import effective


def why_same_physics(first: Recipe, second: Recipe) -> str:
    """Returns nothing unless the recipes differ only in numbers that MuJoCo does not read."""
    others = {repr(dataclasses.replace(each, attributes={})) for each in (first, second)}
    paths = [
        path
        for path in {**first.attributes, **second.attributes}
        if not np.array_equal(first.attributes.get(path, ()), second.attributes.get(path, ()))
    ]
    if len(others) > 1 or not paths:
        return ""
    with contextlib.closing(first.make()) as ours, contextlib.closing(second.make()) as theirs:
        for path in paths:
            found = [find_model(env.unwrapped, path) for env in (ours, theirs)]
            one, other = (effective(each.model, each.field) if each else None for each in found)
            if not (one and other and np.array_equal(one[0], other[0])):
                return ""
            reason = one[1]
    return reason
