"""Automatic domain randomization (OpenAI, 2019): a box of tasks grows from the easiest corner.

Half the episodes pin one axis to the box's edge. When the last scores at an edge are high it moves
out by one value, and when they are low it moves in. On an ordered axis the easy side stays where
it is. On a `Spread` both sides move, from its start.
"""

import numpy as np

from jaxcur.storage.teacher import saved_as
from jaxcur.tasks.family import Family
from jaxcur.teachers.method import TeachingMethod, with_target_values

_MOST_MOVES = 32  # An axis with more values than this moves by several at a time.
_SIDE_STEP = 0.5  # In positions, of which a Spread is 8 wide.


class Adr(TeachingMethod):
    """Widens a box of tasks while the agent does well at the box's edges.

    Attributes:
      edges: [axes] the hardest position inside the box.
      counts, totals: [axes] the episodes in each edge's queue, and the sum of their scores.
      sides: [2, spreads] the low and the high side of each `Spread`.
    """

    queue = 16  # The episodes at an edge after which the edge may move.
    high = 0.75  # At this mean score, the edge moves out.
    low = 0.1  # At this mean score, the edge moves in.
    file_names = saved_as("edges counts totals sides side_counts side_totals queue high low")

    def __init__(self, family: Family) -> None:
        super().__init__(family)
        self.edges = np.where(family.is_ordered, 0, family.top)
        self.counts, self.totals = np.zeros((2, len(family.shape)))
        self._strides = np.maximum(1, family.top // _MOST_MOVES)
        self._spreads = np.flatnonzero(family.is_spread)
        self._starts = family.starts[self._spreads]
        self.sides = np.array([self._starts] * 2, float)
        self.side_counts, self.side_totals = np.zeros((2, *self.sides.shape))
        self.lists_tasks = bool(family.left_out)
        self._pass_empty_edges()

    def update(self, places: np.ndarray, scores: np.ndarray, steps: np.ndarray) -> None:
        family = self.family
        points = np.rint(places)
        present = self.family.present(places)
        inside = ((points <= self.edges) | ~present).all(axis=1, keepdims=True)
        at_edge = (points == self.edges) & inside & present & family.is_ordered
        moves = self._moves(self.counts, self.totals, at_edge, scores)
        self.edges = np.clip(self.edges + moves * self._strides, 0, family.top)
        self._pass_empty_edges()
        if self._spreads.size:
            at_side = np.isclose(places[:, None, self._spreads], self.sides, atol=1e-3)
            at_side &= (inside & present[:, self._spreads])[:, None]
            moves = self._moves(self.side_counts, self.side_totals, at_side, scores)
            lows, highs = self.sides + _SIDE_STEP * moves * [[-1], [1]]
            tops = family.top[self._spreads]
            self.sides = np.array([lows.clip(0, self._starts), highs.clip(self._starts, tops)])

    def _moves(
        self, counts: np.ndarray, totals: np.ndarray, at_edge: np.ndarray, scores: np.ndarray
    ) -> np.ndarray:
        """Adds scores to the edges' queues, and returns each edge's move: 1 out, -1 in, or 0.

        A queue that is full is then emptied.
        """
        counts += at_edge.sum(axis=0)
        totals += np.tensordot(scores, at_edge, 1)
        full = counts >= self.queue
        means = totals / np.maximum(counts, 1)
        counts[full] = totals[full] = 0
        return (full & (means >= self.high)).astype(int) - (full & (means <= self.low))

    def _pass_empty_edges(self) -> None:
        """Moves out each edge at which no task exists, since that edge would never get a score."""
        while self.family.left_out:
            inside = self.family.grid[self.inside()]
            empty = ~(inside == self.edges).any(axis=0) & (self.edges < self.family.top)
            if not empty.any():
                return
            self.edges[empty.argmax()] += 1

    def inside(self) -> np.ndarray:
        """Returns whether each row of the family's grid is a task inside the box."""
        return (self.family.grid <= self.edges).all(axis=1) & self.family.exists

    def weights(self) -> np.ndarray | None:
        if not self.family.target.is_one_task:
            return None
        inside = self.inside()
        at_edge = (self.family.grid == self.edges) & inside[:, None]
        pinned = (at_edge / np.maximum(at_edge.sum(axis=0), 1)).mean(axis=1)
        return inside / inside.sum() + pinned

    def propose(self, count: int, rng: np.random.Generator) -> np.ndarray:
        family = self.family
        axes = len(self.edges)
        if family.left_out and family.target.is_one_task:
            return super().propose(count, rng)
        points = rng.integers(self.edges + 1, size=(count, axes))
        if family.target.is_one_task:
            pinned = rng.integers(2 * axes, size=(count, 1)) == np.arange(axes)
            return np.where(pinned, self.edges, points)
        places = with_target_values(family, points, rng)
        places[:, self._spreads] = rng.uniform(
            self.sides[0], self.sides[1], (count, len(self._spreads))
        )
        # Each task pins one of the axes that it has.
        movable = family.present(places) & (family.is_ordered | family.is_spread)
        pinned = (rng.random(places.shape) * movable).argmax(axis=1)[:, None] == np.arange(axes)
        edges = np.tile(self.edges.astype(float), (count, 1))
        edges[:, self._spreads] = self.sides[rng.integers(2, size=count)]
        return np.where(pinned & movable & (rng.random((count, 1)) < 0.5), edges, places)
