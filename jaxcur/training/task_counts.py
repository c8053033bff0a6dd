"""Counts episodes by the task that they were really in, for the log and the progress bar."""

import collections
import math
from collections.abc import Sequence

import numpy as np

from jaxcur.tasks.axes import Axis, Interval
from jaxcur.tasks.buffer import TaskValue
from jaxcur.tasks.listing import Listing
from jaxcur.tasks.values import label

_MOST_NAMES = 100  # For one listed task. Each name is also a chart in TensorBoard.


def episodes_by_task(
    listing: Listing, names: Sequence[str], final: str, tasks: TaskValue
) -> dict[str, int]:
    """Returns the number of episodes under each name.

    An episode that received numbers at `reset` is named after those, such as "gravity=1 to 2.1".
    Where that would give too many names, it is only called easier or, in the target, varied.

    Args:
      names: Of the listed tasks.
      final: The name of the final task, which only its own episodes get.
      tasks: Each episode's.
    """
    if tasks.place is None:
        counts = np.bincount(tasks.index, minlength=len(names)).tolist()
        return {name: count for name, count in zip(names, counts, strict=True) if count}
    family, columns = listing.family, [parameter.axis for parameter in listing.parameters]
    places = tasks.place[:, columns]
    is_last = places == family.top[columns]
    is_unchanged = (is_last & family.is_ordered[columns]).all(axis=1)
    is_easier = (~is_last & family.is_ordered[columns]).any(axis=1)
    is_detailed = math.prod(family.shape[column] for column in columns) <= _MOST_NAMES
    cells = np.floor(places) if is_detailed else places[:, :0]
    keys = np.column_stack([tasks.index, is_unchanged, is_easier, cells]).astype(int)
    rows, sizes = np.unique(keys, axis=0, return_counts=True)
    named = collections.Counter[str]()
    for (index, unchanged, easier, *positions), size in zip(rows.tolist(), sizes, strict=True):
        name = names[index]
        if not unchanged and is_detailed:
            numbers = [
                f"{label(family.keys[column])}={_values_from(family.axis_list[column], position)}"
                for column, position in zip(columns, positions, strict=True)
            ]
            name = " ".join(numbers if name == final else [name, *numbers])
        elif not unchanged:
            name = f"{'easier' if easier else 'varied'} {name}"
        named[name] += int(size)
    return dict(named)


def _values_from(axis: Axis, position: int) -> str:
    """Names the value at a position or, on an interval, those from there to the next position."""
    labels = axis.labels(np.arange(len(axis)))
    if not isinstance(axis, Interval) or (axis.is_ordered and position == len(axis) - 1):
        return labels[position]
    first = min(position, len(axis) - 2)
    return f"{labels[first]} to {labels[first + 1]}"
