"""What a teacher has been told over time, in a fixed amount of memory."""

import itertools

import numpy as np

from jaxcur.storage.teacher import saved_as
from jaxcur.tasks.family import Family
from jaxcur.tasks.values import Axis

_PERIODS = 64
_MOST_ROWS, _MOST_CHOICES = 24, 256  # The rows of one axis, and of a `Choice`.
_MOST_TASKS = 64  # Up to this size, each task of a family has a row too.
_MEMORY = 40  # The episodes of a row that its recent score stands for.
_MANY_EPISODES = 512  # With so many, a loop over the axes is faster than repeating the scores.


class History:
    """Sums over equal periods of steps, whose length doubles whenever they are all used.

    There is a row for each value of each axis, or for each group of values on a long one. After
    those come the easiest task, the target, and in a small family each task.

    Attributes:
      sums: [3, periods, rows] of episodes, scores and steps.
      recent: [2, rows] of episodes and scores, with older ones fading.
      in_target: Likewise, of the episodes in a target that has many tasks.
    """

    file_names = saved_as("period steps episodes sums recent in_target")

    def __init__(self, family: Family) -> None:
        self.family = family
        self.period = 1  # In steps.
        self.steps = 0
        self.episodes = 0
        most = np.where(family.is_choice, _MOST_CHOICES, _MOST_ROWS)
        self.sizes = np.minimum(family.shape, most)
        self.firsts = np.cumsum(self.sizes) - self.sizes
        self.easiest_row = int(self.sizes.sum())
        self.final_row = self.easiest_row + 1
        easiest = family.easiest_place if family.left_out else family.starts
        self._easiest = np.rint(easiest).astype(int)
        self._ranges = np.flatnonzero(family.is_range & family.is_ordered)
        self.tasks = family.size if family.combinations <= _MOST_TASKS else 0
        self.sums = np.zeros((3, _PERIODS, self.final_row + 1 + self.tasks))
        self.recent, self.in_target = np.zeros((2, 2, self.sums.shape[2]))

    def axis_rows(self, axis: int) -> slice:
        """Returns the rows of an axis's values."""
        return slice(self.firsts[axis], self.firsts[axis] + self.sizes[axis])

    def axis_labels(self, axis: int) -> list[str]:
        """Returns a label for each row of an axis. A group is named by its first and last value."""
        values, edges = self._grouped(axis)
        ends = np.union1d(edges[:-1], edges[1:] - 1)
        labels = dict(zip(ends, values.labels(ends), strict=True))
        return [
            " to ".join(dict.fromkeys([labels[a], labels[b - 1]]))
            for a, b in itertools.pairwise(edges)
        ]

    def target_shares(self, axis: int) -> np.ndarray:
        """Returns the share of the target's tasks in each of an axis's rows."""
        values, edges = self._grouped(axis)
        return np.add.reduceat(values.target_shares(), edges[:-1])

    def _grouped(self, axis: int) -> tuple[Axis, np.ndarray]:
        """Returns the axis, and the positions that bound its rows: each start, and the last end."""
        values, size = self.family.axis_list[axis], self.sizes[axis]
        return values, -(-np.arange(size + 1) * len(values) // size)

    @property
    def task_rows(self) -> slice:
        """The rows of single tasks, in the order of the grid. Only a small family has them."""
        return slice(self.final_row + 1, None)

    def add(self, places: np.ndarray, scores: np.ndarray, steps: np.ndarray) -> None:
        """Counts a batch of episodes: [episodes, axes] places, and [episodes] scores and steps."""
        ends = self.steps + np.cumsum(steps)
        self.steps = int(ends[-1])
        self.episodes += len(scores)
        while self.steps > self.period * _PERIODS:
            halved = self.sums[:, 0::2] + self.sums[:, 1::2]
            self.sums = np.concatenate([halved, 0 * halved], axis=1)
            self.period *= 2
        periods = (np.maximum(ends - 1, 0) / self.period).astype(np.intp)
        is_in_target, cells = self._rows(places)
        first = periods[0]
        span = periods[-1] + 1 - first
        width = self.sums.shape[2] + 1
        if span > 1:
            cells += (periods - first) * width
        counts = np.bincount(cells.ravel(), minlength=span * width)
        totals = _summed(cells, scores, span * width)
        spent = counts if (steps == 1).all() else _summed(cells, steps, span * width)
        added = np.array([counts, totals, spent]).reshape(3, span, width)[..., :-1]
        self.sums[:, first : first + span] += added
        new = added[:2].sum(axis=1)
        self.recent = _faded(self.recent, new)
        if self.family.target.is_one_task:
            return
        if not is_in_target.all():
            target_cells = cells[:, is_in_target] % width
            counts = np.bincount(target_cells.ravel(), minlength=width)
            new = np.array([counts, _summed(target_cells, scores[is_in_target], width)])[:, :-1]
        self.in_target = _faded(self.in_target, new)

    def _rows(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns which are in the target, and [any, count] rows. One past the last is no row."""
        family = self.family
        axes = len(self.sizes)
        nowhere = self.sums.shape[2]
        rows = np.empty((axes + 2 + bool(self.tasks), len(places)), np.intp)
        np.add(places.T, 0.5, out=rows[:axes], casting="unsafe")
        for axis in self._ranges:  # A range's last row is for its final value alone.
            rows[axis] -= (rows[axis] == family.top[axis]) & (places[:, axis] < family.top[axis])
        if self.tasks:
            rows[-1] = self.task_rows.start + family.index(rows[:axes].T)
        present = family.present(places).T if family.is_nested else None
        # On an axis without an easy end, any value belongs to the easiest task.
        is_start = rows[:axes] == self._easiest[:, None]
        is_start = is_start if present is None else is_start | ~present
        is_easiest = is_start[family.is_ordered | family.is_range].all(axis=0)
        for axis in np.flatnonzero(self.sizes < family.shape):
            rows[axis] = rows[axis] * self.sizes[axis] // family.shape[axis]
        rows[:axes] += self.firsts[:, None]
        if present is not None:
            rows[:axes][~present] = nowhere
        held = family.target.holds(places)
        rows[axes] = np.where(is_easiest, self.easiest_row, nowhere)
        rows[axes + 1] = np.where(held, self.final_row, nowhere)
        return held, rows

    def recent_scores(self, *, in_target: bool = False) -> np.ndarray:
        """Returns each row's recent mean score or NaN, of all episodes or only the target's."""
        episodes, scores = self.in_target if in_target else self.recent
        with np.errstate(invalid="ignore"):
            return scores / episodes


def _summed(cells: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """Returns `size` sums, given [any, episodes] indices into them and the episodes' values."""
    if len(values) < _MANY_EPISODES:
        return np.bincount(cells.ravel(), np.tile(values, len(cells)), size)
    sums = np.zeros(size)
    values = values.astype(float, copy=False)
    for indices in cells:
        np.add.at(sums, indices, values)
    return sums


def _faded(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Adds [2, rows] episodes and scores to older ones, which fade with each new episode."""
    return old * (1 - 1 / _MEMORY) ** new[0] + new
