"""Reads an environment's spaces as variables and actions."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxcur.envs.observations import float32_within, origin_of, variable_stem
from jaxcur.envs.protocol import Variable
from jaxcur.errors import InputError, import_extra

MASK_KEY = "action_mask"


class Spaces(NamedTuple):
    """An environment's observations and actions, in a domain's terms."""

    variables: list[Variable]
    actions: tuple[str, ...]
    action_bounds: tuple[np.ndarray, np.ndarray] | None
    interface: dict[str, Any]
    choices: tuple[int, ...] = ()  # The sizes of the parts of a MultiDiscrete action.


def read_spaces(env: Any, grid: tuple[int, int] | None) -> Spaces:
    """Reads an environment's spaces. With a `grid`, a cell's number becomes a row and a column."""
    kinds, action = import_extra("gymnasium", "gymnasium").spaces, env.action_space
    leaves = list(_leaves(env.observation_space, []))
    if not leaves:
        raise InputError(f"its observations, {env.observation_space!r:.60}, hold no numbers")
    pairs = [pair for path, space in leaves for pair in _variables(path, space)]
    variables, offsets = map(list, zip(*pairs, strict=True))
    interface: dict[str, Any] = {"paths": [path for path, _ in leaves]}
    interface |= {"offsets": offsets} if any(offsets) else {}
    if grid:  # Unlike a cell's number, these variables mean much the same on maps of any size.
        variables = [
            Variable.categorical(*name_and_count)
            for name_and_count in zip(("row", "column"), grid, strict=True)
        ]
        interface = {"grid_columns": grid[1]}
    interface |= {"size": len(variables), "rank": len(leaves[0][1].shape)}
    masks = [i for i, variable in enumerate(variables) if variable.name.startswith(f"{MASK_KEY}.")]
    interface |= {"mask_columns": [masks[0], masks[-1] + 1]} if masks else {}
    interface |= _environment(env)
    if isinstance(action, kinds.Discrete):
        names = tuple(map(str, range(action.n)))
        return Spaces(variables, names, None, interface | {"first_action": int(action.start)})
    if not isinstance(action, kinds.Box | kinds.MultiDiscrete | kinds.MultiBinary):
        raise InputError(
            f"its actions, {action!r:.60}, are not Discrete, MultiDiscrete, MultiBinary or a Box"
        )
    interface["action_shape"] = list(action.shape)
    if action.dtype != np.float32:
        interface["action_dtype"] = str(action.dtype)
    if not isinstance(action, kinds.Box):
        interface["first_action"] = np.asarray(getattr(action, "start", 0)).tolist()
        names = tuple(map(str, range(np.prod(action.shape))))
        sizes = np.broadcast_to(getattr(action, "nvec", 2), action.shape)
        return Spaces(variables, names, None, interface, tuple(sizes.ravel().tolist()))
    names = tuple(map(str, range(action.low.size)))
    box = _box_that_counts(env)
    origin = origin_of((box.low, box.high))
    if origin.any():
        interface["first_action"] = origin.tolist()
    bounds = float32_within((np.ravel(box.low - origin), np.ravel(box.high - origin)))
    return Spaces(variables, names, bounds, interface)


def _environment(env: Any) -> dict[str, str]:
    """Names one of Gymnasium's own environments, alike in all of its versions."""
    module = type(getattr(env, "unwrapped", None)).__module__
    found = re.fullmatch(r"gymnasium\.envs\.\w+\.(\w+?)(_v\d+)?", module)
    return {"environment": found[1]} if found else {}


def _box_that_counts(env: Any) -> Any:
    """Returns the action space, or the Box inside a `ClipAction`, which declares no bounds."""
    gymnasium = import_extra("gymnasium", "gymnasium")
    layer = env
    while isinstance(layer, gymnasium.Wrapper) and layer.action_space is env.action_space:
        if isinstance(layer, gymnasium.wrappers.ClipAction):
            return layer.env.action_space
        if isinstance(layer, gymnasium.ActionWrapper):
            break
        layer = layer.env
    return env.action_space


def _leaves(space: Any, path: list[str | int]) -> Iterator[tuple[list[str | int], Any]]:
    """Yields each space of numbers within a space, with its path. Text is left out."""
    kinds = import_extra("gymnasium", "gymnasium").spaces
    if isinstance(space, kinds.Dict | kinds.Tuple):
        parts = space.spaces.items() if isinstance(space, kinds.Dict) else enumerate(space.spaces)
        for key, part in parts:
            yield from _leaves(part, [*path, key])
    elif isinstance(space, kinds.Box | kinds.Discrete | kinds.MultiDiscrete | kinds.MultiBinary):
        yield path, space


def _variables(path: list[str | int], space: Any) -> Iterator[tuple[Variable, int]]:
    """Yields each variable of a space, with the number from which its values count."""
    kinds = import_extra("gymnasium", "gymnasium").spaces
    stem = variable_stem(path)
    if isinstance(space, kinds.Discrete | kinds.MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, kinds.Discrete) else space.nvec).tolist()
        for index, (count, start) in enumerate(zip(counts, np.ravel(space.start), strict=True)):
            yield Variable.categorical(f"{stem}{index}", count), int(start)
        return
    bounds = (space.low, space.high) if isinstance(space, kinds.Box) else (0, 1)
    low, high = (np.broadcast_to(x, space.shape).ravel().astype(float) for x in bounds)
    low = np.where(low < -1e30, -np.inf, low)
    high = np.where(high > 1e30, np.inf, high)
    for index, pair in enumerate(zip(low.tolist(), high.tolist(), strict=True)):
        yield Variable(f"{stem}{index}", *pair), 0


def numeric_space(space: Any) -> Any:
    """Returns the space without its text, and with every choice counted from 0."""
    kinds = import_extra("gymnasium", "gymnasium").spaces
    if isinstance(space, kinds.Dict):
        return kinds.Dict([(k, numeric_space(s)) for k, s in space.items() if any(_leaves(s, []))])
    if isinstance(space, kinds.Discrete):
        return kinds.Discrete(space.n)
    return kinds.MultiDiscrete(space.nvec) if isinstance(space, kinds.MultiDiscrete) else space


def numeric_observation(observation: Any, space: Any) -> Any:
    """Returns an observation of `space` as one of `numeric_space(space)`."""
    if isinstance(observation, Mapping):
        parts = ((key, part) for key, part in space.items() if any(_leaves(part, [])))
        return {key: numeric_observation(observation[key], part) for key, part in parts}
    return observation - space.start if hasattr(space, "start") else observation


def action_mask(env: Any, seen: Any) -> np.ndarray | None:
    """Returns the actions that are allowed now, if the environment says. Choices are joined."""
    if isinstance(seen, Mapping) and MASK_KEY in seen:
        reported = seen[MASK_KEY]
    elif env.has_wrapper_attr("action_masks"):
        reported = env.get_wrapper_attr("action_masks")()
    else:
        return None
    parts = [reported] if isinstance(reported, np.ndarray) else reported
    return np.concatenate([np.ravel(part) for part in parts]).astype(bool)
