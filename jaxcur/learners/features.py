"""What a network is given of an observation. It is computed alike in JAX and in NumPy."""

import functools
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np

from jaxcur.envs.minigrid import rules
from jaxcur.envs.protocol import Variable
from jaxcur.envs.task import Task
from jaxcur.errors import InputError, warn
from jaxcur.xla.arrays import Array, Tree

Layout = tuple[tuple[str, int], ...]  # Each variable's name, and its number of categories.


class Scaled(NamedTuple):
    """Each feature is one variable scaled, or whether it is in a range. An absent one gives 0."""

    column: Array  # [features] of the observation
    centre: Array
    scale: Array
    least: Array  # Where this is not NaN, the feature is 1 from here to `greatest`.
    greatest: Array

    def dense(self, observation: Tree, xp: ModuleType) -> Tree:
        values = observation[self.column]
        scaled = xp.where(xp.isnan(values), 0, (values - self.centre) * self.scale)
        within = (values >= self.least) & (values <= self.greatest)
        return xp.where(xp.isnan(self.least), scaled, within).astype(xp.float32)


class OneHot(NamedTuple):
    """Each of MiniGrid's cells is one of a few kinds, and perhaps of a few colours."""

    firsts: Array  # [1 or 2, cells] the place of each cell's first kind, and first colour

    @property
    def size(self) -> int:
        return self.firsts.shape[1] * (KINDS + rules.COLOURS * (len(self.firsts) - 1))

    def active(self, observation: Tree, xp: ModuleType) -> Tree:
        """Returns the places of the features that are 1."""
        kind, colour, state = rules.unpack(observation.astype(xp.int32))
        # A floor acts as an empty cell does, and a door's three states are three kinds.
        kind = xp.where(kind == rules.FLOOR, rules.EMPTY, kind)
        kind = kind + xp.where(kind > rules.DOOR, 1, xp.where(kind == rules.DOOR, state - 1, 0))
        offsets = xp.stack([kind, colour][: len(self.firsts)])
        return (self.firsts + offsets).ravel().astype(xp.uint32)

    def dense(self, observation: Tree, xp: ModuleType) -> Tree:
        channels = self.active(observation, xp).reshape(self.firsts.shape).astype(xp.int32)
        hot = [
            (row - first)[:, None] == xp.arange(count)[None]
            for row, first, count in zip(
                channels, self.firsts, [KINDS, rules.COLOURS], strict=False
            )
        ]
        return xp.concatenate([each.ravel() for each in hot]).astype(xp.float32)


KINDS = 11
Features = Scaled | OneHot


def common_layout(tasks: Sequence[Task], learner: str) -> Layout:
    """Checks that one network can serve the tasks. On maps it has the variables of them all."""
    first, layout = tasks[0], dict[str, int]()
    for task in tasks:
        task.require_domain(learner)
        if _actions(task) != _actions(first):
            raise InputError(
                f"task {task.name!r} has {_actions(task)}, and {first.name!r} has "
                f"{_actions(first)}; one network needs the same actions in all tasks"
            )
        own = [(variable.name, variable.categories) for _, variable in _used(task)]
        if layout and not (task.traits.is_map and first.traits.is_map) and dict(own) != layout:
            odd = min(set(own) ^ set(layout.items()))[0]
            raise InputError(
                f"task {task.name!r}: its observations ({len(own)} variables) differ from "
                f"{first.name!r}'s ({len(layout)}), as in {odd!r}; one network needs the same "
                "observations in all tasks"
            )
        layout |= {name: max(count, layout.get(name, 0)) for name, count in own}
    return tuple(sorted(layout.items()) if first.traits.is_map else layout.items())


def _actions(task: Task) -> str:
    kind = "continuous" if task.traits.action_bounds else "discrete"
    kind = "simultaneous" if task.traits.multi_discrete else kind
    return f"{len(task.domain.actions)} {kind} actions"


def _used(task: Task) -> list[tuple[int, Variable]]:
    pairs = enumerate(task.domain.variables)
    return [(i, v) for i, v in pairs if task.variables is None or v.name in task.variables]


def _scaling(task: Task, variable: Variable) -> tuple[float, float]:
    """Returns the centre and the factor that take a variable to between -1 and 1."""
    chosen = (task.variables or {}).get(variable.name)
    low, high = (chosen and chosen.range) or (variable.low, variable.high)
    bounded = np.isfinite([low, high]).all() and low != high
    return ((low + high) / 2, 2 / (high - low)) if bounded else (0, 1)


def warn_of_differing_scales(tasks: Sequence[Task]) -> None:
    """On maps, and with a `range` of the user's, that is meant."""
    seen: dict[str, tuple[Task, tuple[float, float]]] = {}
    for task in (task for task in tasks if not task.traits.is_map):
        ranged = {name for name, chosen in (task.variables or {}).items() if chosen.range}
        for variable in (v for _, v in _used(task) if not (v.categories or v.name in ranged)):
            first, scaling = seen.setdefault(variable.name, (task, _scaling(task, variable)))
            if scaling != _scaling(task, variable):
                return warn(
                    f"tasks {first.name!r} and {task.name!r} declare different bounds for "
                    f"{variable.name!r}, so the network sees one state as two; under [agent] set "
                    "normalize = false, or give them one range under `variables`"
                )


def features_of(task: Task, layout: Layout, *, normalize: bool, colours: bool) -> Features:
    if task.traits.minigrid_cells and task.variables is None:
        return _one_hot(len(layout), colours)
    used = task.inputs.items() if task.traits.is_map else _used(task)
    own, nan, rows = {v.name: (column, v) for column, v in used}, np.nan, list[tuple[float, ...]]()
    for name, categories in layout:
        if name not in own:
            rows += [(0, 0, 0, nan, nan)] * 2
            continue
        column, variable = own[name]
        if categories:
            rows += [(column, 0, 0, value, value) for value in range(categories)]
            continue
        rows.append((column, *(_scaling(task, variable) if normalize else (0, 1)), nan, nan))
        rows += [(column, 0, 0, -np.inf, np.inf)] * task.traits.is_map  # Whether it is present.
    columns, *numbers = zip(*rows, strict=True)
    return Scaled(np.array(columns, np.int32), *np.array(numbers, np.float32))


@functools.cache  # Tasks then share the array, which a `Stack` keeps once.
def _one_hot(count: int, colours: bool) -> OneHot:
    cells = np.arange(count, dtype=np.int32)
    return OneHot(np.stack([KINDS * cells, KINDS * count + rules.COLOURS * cells][: 1 + colours]))


def feature_count(features: Features) -> int:
    return features.size if isinstance(features, OneHot) else len(features.column)
