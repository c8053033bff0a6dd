"""A task as a value that `reset` receives, and what passes between a teacher and a learner.

A `Listing` turns a teacher's places into such values: some of a family's tasks are listed, and the
other axes are numbers at `reset`. The arrays are NumPy's on the host, and JAX's in compiled code.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from jaxcur.tasks.axes import Scatter
from jaxcur.tasks.family import Family
from jaxcur.tasks.values import Axis


class TaskValue(NamedTuple):
    """One episode's task or, with a leading axis on every array, several."""

    index: Any  # Which of the learner's listed tasks it is, or starts from.
    level: Any = None  # Which of that task's levels. By default, one at random.
    parameters: Mapping[str, Any] | None = None  # Numbers in place of that task's own, by name.
    place: Any = None  # [axes] in its family, where the index alone does not tell.


class TaskBuffer(NamedTuple):
    """What a learner draws each new episode from. Its size is fixed, so it compiles once."""

    tasks: TaskValue  # Fields [size, ...]
    probs: Any  # [size]

    @classmethod
    def listing(cls, probs: np.ndarray, levels: int = 0) -> "TaskBuffer":
        """Returns a buffer with each listed task in turn or, with `levels`, each task's levels."""
        slots = np.arange(len(probs), dtype=np.int32)
        return cls(TaskValue(*np.divmod(slots, levels)) if levels else TaskValue(slots), probs)

    def index_probs(self, count: int) -> np.ndarray:
        """Returns the probability of each listed task, for a learner that takes only indices."""
        if any(field is not None for field in self.tasks[1:]):
            raise TypeError("only the built-in PPO takes levels and parameters")
        return np.bincount(self.tasks.index, self.probs, count)


class Episodes(NamedTuple):
    """One agent's training episodes, in the order in which they ended. Fields [episodes]"""

    tasks: TaskValue
    returns: np.ndarray
    lengths: np.ndarray
    successes: np.ndarray  # 1 or 0, or NaN where the domain does not define success.
    terminated: np.ndarray  # 1, or 0 where it was cut off, or NaN where the learner does not say.
    value_errors: np.ndarray  # The mean absolute advantage, if a teacher needs it, and else NaN.

    @classmethod
    def from_rows(cls, parts: Sequence[npt.ArrayLike]) -> "Episodes":
        """Joins [any, EPISODE_COLUMNS] arrays, whose rows have a task's index and then the rest."""
        rows = np.concatenate([NO_ROWS, *(np.reshape(x, (-1, EPISODE_COLUMNS)) for x in parts)])
        index, returns, lengths, *ends = rows.T
        return cls(TaskValue(index.astype(np.int64)), returns, lengths.astype(np.int64), *ends)


EPISODE_COLUMNS = len(Episodes._fields)
NO_ROWS = np.empty((0, EPISODE_COLUMNS))


class Parameter(NamedTuple):
    """An axis whose value `reset` receives, so that it needs no listed task."""

    axis: int
    factor: np.ndarray | float | None = None  # What its value multiplies, if anything.
    offset: np.ndarray | None = None  # What is added after that, if anything.
    key: str | None = None  # Under which `reset` receives it, if that is not the axis's key.


class Listing(NamedTuple):
    """How a learner gets a family's tasks: some are listed, and other axes are `Parameter`s."""

    family: Family
    places: tuple[tuple[int, ...], ...]  # Of the listed tasks, with 0 on a parameter's axis.
    parameters: tuple[Parameter, ...] = ()

    def task_values(self, places: np.ndarray) -> TaskValue:
        """Returns what `reset` receives for each of [count, axes] places."""
        listed = np.rint(places).astype(int)
        listed[:, [parameter.axis for parameter in self.parameters]] = 0
        rows = {place: row for row, place in enumerate(self.places)}
        index = np.array([rows[tuple(place)] for place in listed.tolist()], np.int32)
        if not self.parameters:
            return TaskValue(index)
        numbers = {}
        for column, factor, offset, key in self.parameters:
            axis = self.family.axis_list[column]
            values = received(axis, axis.array(places[:, column]), factor, offset)
            numbers[key or self.family.keys[column]] = _compact(values)
        return TaskValue(index, parameters=numbers, place=places.astype(np.float32))

    def target_values(self, seed: np.ndarray, count: int) -> TaskValue:
        """Returns `count` tasks that are drawn from the target, the same for the same seed."""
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
    """Returns an array in JAX's 32-bit types."""
    return values.astype({"f": np.float32, "i": np.int32}.get(values.dtype.kind, values.dtype))
