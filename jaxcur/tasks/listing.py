"""How a learner gets a family's tasks: some are listed, and other axes are numbers at `reset`."""

from typing import NamedTuple

import numpy as np

from jaxcur.tasks.axes import Axis, Scatter
from jaxcur.tasks.buffer import TaskValue
from jaxcur.tasks.family import Family


class Parameter(NamedTuple):
    """An axis whose value `reset` receives, so that it needs no listed task."""

    axis: int
    factor: np.ndarray | float | None = None  # What its value multiplies, if anything.
    offset: np.ndarray | None = None  # What is added after that, if anything.
    key: str | None = None  # Under which `reset` receives it, if that is not the axis's key.


class Listing(NamedTuple):
    family: Family
    places: tuple[tuple[int, ...], ...]  # Of the listed tasks, with 0 on a parameter's axis.
    parameters: tuple[Parameter, ...] = ()

    def task_values(self, places: np.ndarray) -> TaskValue:
        listed = np.rint(places).astype(int)
        listed[:, [each.axis for each in self.parameters]] = 0
        rows = {place: row for row, place in enumerate(self.places)}
        index = np.array([rows[tuple(place)] for place in listed.tolist()], np.int32)
        if not self.parameters:
            return TaskValue(index)
        numbers = {}
        for column, factor, offset, key in self.parameters:
            axis = self.family.axis_list[column]
            own = received(axis, axis.array(places[:, column]), factor, offset)
            numbers[key or self.family.keys[column]] = _compact(own)
        return TaskValue(index, parameters=numbers, place=places.astype(np.float32))

    def target_values(self, seed: np.ndarray, count: int) -> TaskValue:
        return self.task_values(self.family.target.draw(count, np.random.default_rng(seed)))


def received(
    axis: Axis, values: np.ndarray, factor: np.ndarray | float | None, offset: np.ndarray | None
) -> np.ndarray:
    """Returns what a task gets for each of an axis's values.

    That has the shape of `factor`. For a `Scatter` it is two such arrays, the ends of the draws.
    """
    values = axis.bounds(values) if isinstance(axis, Scatter) else values
    values = values if factor is None else np.multiply.outer(values, factor)
    return values if offset is None else values + offset


def _compact(values: np.ndarray) -> np.ndarray:
    """Returns them in JAX's types."""
    return values.astype({"f": np.float32, "i": np.int32}.get(values.dtype.kind, values.dtype))
