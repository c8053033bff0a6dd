"""Automatic domain randomization (OpenAI, 2019): a box of tasks grows from the easiest corner.

Half the episodes pin one axis to the box's edge. When the last scores at an edge are high it moves
out by one value, and when they are low it moves in. The easy side of the box stays where it is.
"""

import numpy as np

from jaxcur.storage.teacher import saved_as
from jaxcur.tasks.family import Family
from jaxcur.teachers.method import TeachingMethod

_MOST_MOVES = 32  # An axis with more values than this moves by several at a time.


class Adr(TeachingMethod):
    queue, high, low = 16, 0.75, 0.1  # The scores at an edge, and the means at which it moves.
    file_names = saved_as("edges counts totals queue high low")

    def __init__(self, family: Family) -> None:
        super().__init__(family)
        self.edges = np.zeros(len(family.shape), int)
        self.counts, self.totals = np.zeros((2, len(family.shape)))
        self._strides = np.maximum(1, family.top // _MOST_MOVES)
        self._pass_empty_edges()

    def update(self, places: np.ndarray, scores: np.ndarray, steps: np.ndarray) -> None:
        places = np.rint(places)
        at_edge = (places == self.edges) & (places <= self.edges).all(axis=1, keepdims=True)
        self.counts += at_edge.sum(axis=0)
        self.totals += scores @ at_edge
        if (full := self.counts >= self.queue).any():
            means = self.totals / np.maximum(self.counts, 1)
            moves = (full & (means >= self.high)).astype(int) - (full & (means <= self.low))
            self.edges = np.clip(self.edges + moves * self._strides, 0, self.family.top)
            self.counts[full] = self.totals[full] = 0
            self._pass_empty_edges()

    def _pass_empty_edges(self) -> None:
        """An edge at which no task exists would never get a score."""
        while self.family.left_out:
            inside = self.family.grid[self.inside()]
            empty = ~(inside == self.edges).any(axis=0) & (self.edges < self.family.top)
            if not empty.any():
                return
            self.edges[empty.argmax()] += 1

    def inside(self) -> np.ndarray:
        """For each row of the family's grid."""
        return (self.family.grid <= self.edges).all(axis=1) & self.family.exists

    def weights(self) -> np.ndarray:
        inside = self.inside()
        at_edge = (self.family.grid == self.edges) & inside[:, None]
        pinned = (at_edge / np.maximum(at_edge.sum(axis=0), 1)).mean(axis=1)
        return inside / inside.sum() + pinned

    def propose(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if self.family.left_out:
            return super().propose(count, rng)
        places = rng.integers(self.edges + 1, size=(count, len(self.edges)))
        pinned = rng.integers(2 * len(self.edges), size=(count, 1)) == np.arange(len(self.edges))
        return np.where(pinned, self.edges, places)
