"""A user's own network: how a file names it, and how it gets observations in their own shape."""

import math
from collections.abc import Mapping
from typing import Any

from jaxcur.arguments import check_names, converted, named_parameters
from jaxcur.envs.minigrid import encoding
from jaxcur.envs.task import Task
from jaxcur.errors import InputError, import_named
from jaxcur.learners.inputs import KINDS, Features, OneHot, Shapes, feature_count


def named_network(given: str | Mapping[str, Any], actions: int) -> Any:
    """Calls it with the table's other keys, and with `actions` if it has that parameter."""
    arguments = {"name": given} if isinstance(given, str) else dict(given)
    if ":" not in (name := str(arguments.pop("name", ""))):
        raise InputError(
            f'network: should be "module:Name", or a table with that as its name, not {given!r:.60}'
        )
    make = import_named("network:", name)
    try:
        check_names(make, arguments)
        arguments |= {"actions": actions} if "actions" in named_parameters(make) else {}
        return make(**converted(make, arguments))
    except Warning:  # The program has made warnings errors.
        raise
    except Exception as error:  # This runs the user's code.
        raise InputError(f"network: {name!r} cannot be made: {error!r}") from None


def own_shapes(task: Task, features: Features) -> Shapes:
    """MiniGrid's is [view, view, channels], with a channel for each kind and perhaps colour."""
    if isinstance(features, OneHot):
        view = math.isqrt(features.firsts.shape[1])
        return [(view, view, count) for count in (KINDS, encoding.COLOURS)[: len(features.firsts)]]
    shape = getattr(task.domain, "observation_shape", None)
    shape = shape() if callable(shape) else shape
    if not shape or math.prod(shape) != feature_count(features):
        raise InputError(
            f"flatten = false: the observation of {task.name!r} is not one array of numbers with "
            "a known shape; a domain of your own gives that as observation_shape"
        )
    return [tuple(map(int, shape))]
