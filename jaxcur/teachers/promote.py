"""Promote and demote, the terrain curriculum of legged_gym (Rudin and others, 2021).

After a win, an environment goes up a level of its own kind of task, and after a loss down. One that
wins the last level goes to a random one. With several ordered axes, the least advanced goes up,
and the most advanced down.
"""

import numpy as np

from jaxcur.storage.teacher import saved_as
from jaxcur.tasks.family import Family
from jaxcur.teachers.method import TeachingMethod, with_target_values

_KEPT = 256  # Next tasks, unless one batch has more.
_RESTARTS = 0.02  # Where tasks are drawn from those, this share keeps a kind from dying out.


class Promote(TeachingMethod):
    """Moves each task up a level after a win, and down a level after a loss."""

    high = 0.5  # From this score, a task goes up a level.
    low = 0.5  # Below this score, a task goes down a level.
    lists_tasks = False
    file_names = saved_as("successors latest updates high low")

    def __init__(self, family: Family) -> None:
        super().__init__(family)
        self.successors = np.empty((0, len(family.shape)), int)  # The next task after each episode.
        self.latest = 0  # The size of the last batch.
        self.updates = 0

    def update(self, places: np.ndarray, scores: np.ndarray, steps: np.ndarray) -> None:
        family = self.family
        points = np.rint(places).astype(int)
        self.latest = len(points)
        self.updates += 1
        movable = family.present(places) & family.is_ordered & (family.top > 0)
        shares = points / np.maximum(family.top, 1)
        up = scores >= self.high
        axis = np.where(movable, np.where(up[:, None], -shares, shares), -np.inf).argmax(axis=1)
        moves = up.astype(int) - (scores < self.low)
        points += movable * (axis[:, None] == np.arange(len(family.shape))) * moves[:, None]
        anywhere = np.random.default_rng(self.updates).integers(family.shape, size=points.shape)
        is_past = (points > family.top).any(axis=1, keepdims=True)
        points = np.where(is_past & movable, anywhere, np.maximum(points, 0))
        self.successors = np.concatenate([self.successors, points])[-max(_KEPT, len(points)) :]

    def propose(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Samples successors. If `count` is the last batch's size, they are that batch's."""
        family = self.family
        points = np.zeros((count, len(self.family.shape)), int)
        goes_on = np.full((count, 1), count == self.latest)
        if count == self.latest:
            points = self.successors[-count:]
        elif self.latest:
            goes_on = rng.random((count, 1)) >= _RESTARTS
            points = goes_on * rng.choice(self.successors, count)
        drawn = with_target_values(family, points, rng)
        return np.where(goes_on & family.is_choice, points, drawn)
