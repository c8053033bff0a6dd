"""What a teacher has been told over time, in a fixed amount of memory."""

import itertools

import numpy as np

from jaxcur.storage.teacher import saved_as
from jaxcur.tasks.family import Family

_PERIODS, _MOST_ROWS, _MOST_TASKS = 64, 24, 64
_MEMORY = 40  # The episodes of a row that its recent score stands for.


class History:
    """Sums over equal periods of steps, whose length doubles whenever they are all used.

    There is a row for each value of each axis, or for each group of values on a long one. After
    those come the easiest task, the final task, and in a small family each task.

    Attributes:
      sums: [3, periods, rows] of episodes, scores and steps.
      recent: [2, rows] of episodes and scores, with older ones fading.
    """

    file_names = saved_as("period steps episodes sums recent")

    def __init__(self, family: Family) -> None:
        self.family, self.period, self.steps, self.episodes = family, 1, 0, 0
        self.sizes = np.minimum(family.shape, _MOST_ROWS)
        self.firsts = np.cumsum(self.sizes) - self.sizes
        self.easiest_row, self.final_row = int(self.sizes.sum()), int(self.sizes.sum()) + 1
        self.tasks = family.size if family.size <= _MOST_TASKS else 0
        self.sums = np.zeros((3, _PERIODS, self.final_row + 1 + self.tasks))
        self.recent = np.zeros((2, self.sums.shape[2]))

    def axis_rows(self, axis: int) -> slice:
        return slice(self.firsts[axis], self.firsts[axis] + self.sizes[axis])

    def axis_labels(self, axis: int) -> list[str]:
        """A group of values is named after its first and its last."""
        labels, size = self.family.labels(list(self.family.axes)[axis]), self.sizes[axis]
        edges = [-(-row * len(labels) // size) for row in range(size + 1)]
        return [
            " to ".join(dict.fromkeys([labels[a], labels[b - 1]]))
            for a, b in itertools.pairwise(edges)
        ]

    @property
    def task_rows(self) -> slice:
        return slice(self.final_row + 1, None)

    def add(self, places: np.ndarray, scores: np.ndarray, steps: np.ndarray) -> None:
        family, places = self.family, np.rint(places).astype(int)
        ends = self.steps + np.cumsum(steps)
        self.steps, self.episodes = int(ends[-1]), self.episodes + len(scores)
        while self.steps > self.period * _PERIODS:
            halved = self.sums[:, 0::2] + self.sums[:, 1::2]
            self.sums, self.period = np.concatenate([halved, 0 * halved], axis=1), 2 * self.period
        columns = [*(self.firsts + places * self.sizes // family.shape).T]
        columns.append(np.where((places == family.easiest_place).all(axis=1), self.easiest_row, -1))
        columns.append(np.where(family.target.holds(places), self.final_row, -1))
        columns += [self.task_rows.start + family.index(places)] if self.tasks else []
        table = np.array(columns)
        (_, episodes), rows, width = np.nonzero(table >= 0), table[table >= 0], self.sums.shape[2]
        cells = (np.maximum(ends - 1, 0) // self.period).astype(int)[episodes] * width + rows
        added = np.ones(len(rows)), scores[episodes], steps[episodes]
        for sums, values in zip(self.sums, added, strict=True):
            np.add.at(sums.reshape(-1), cells, values)
        new = np.array([np.bincount(rows, each, width) for each in (None, scores[episodes])])
        self.recent = self.recent * (1 - 1 / _MEMORY) ** new[0] + new

    def recent_scores(self) -> np.ndarray:
        """For each row, or NaN where nothing has been tried."""
        with np.errstate(invalid="ignore"):
            return self.recent[1] / self.recent[0]
