"""CURROT (Klink and others, 2022): particles move to the final task through tasks that are won.

All particles have that one target, so the optimal transport between them needs no assignment.
"""

import numpy as np

from jaxcur.errors import InputError
from jaxcur.storage.teacher import saved_as
from jaxcur.tasks.family import Family
from jaxcur.teachers.method import TeachingMethod

_CANDIDATES = 32  # The moves that each particle considers.
_MOST_UNITS = 8  # The length of a long axis.


class Currot(TeachingMethod):
    """Draws tasks from particles, which move towards the final task as far as tasks are won.

    A unit of distance is one value of an axis, or an eighth of a long axis.
    """

    level = 0.8  # The least predicted score at which a particle may stand.
    radius = 1.0
    bandwidth = 0.3  # Of the kernel, as a share of the radius.
    period = 50  # The episodes between moves.
    count = 64  # The number of particles.
    file_names = saved_as(
        "particles kept recent since_move moves level radius bandwidth period count"
    )

    def __init__(self, family: Family) -> None:
        super().__init__(family)
        if not family.target.is_one_task:
            raise InputError(
                "the teacher currot moves to one final task, and this family's target has many "
                "tasks; choose another teacher, such as auto"
            )
        self._unit = np.maximum(1, family.top / _MOST_UNITS)
        axes = len(family.shape)
        self._target = family.top / self._unit
        self.since_move = 0
        self.moves = 0
        self.particles = np.empty((0, axes))  # Without any, tasks are uniform.
        # Rows of a point and its score: the best or nearest so far, and the latest of the others.
        self.kept, self.recent = np.empty((2, 0, axes + 1))

    def update(self, places: np.ndarray, scores: np.ndarray, steps: np.ndarray) -> None:
        rows = np.concatenate([self.kept, np.column_stack([places / self._unit, scores])])
        by_distance = np.linalg.norm(rows[:, :-1] - self._target, axis=1)
        order = np.lexsort(
            (-np.arange(len(rows)), by_distance, -np.minimum(rows[:, -1], self.level))
        )
        others = np.sort(order[self.count :])
        self.recent = np.concatenate([self.recent, rows[others[others >= len(self.kept)]]])[
            -4 * self.count :
        ]
        self.kept = rows[np.sort(order[: self.count])]
        self.since_move = self.since_move + len(scores)
        if self.since_move >= self.period:
            self.since_move = 0
            self.moves += 1
            rng = np.random.default_rng(self.moves)
            has_started = np.median(self.kept[:, -1]) >= self.level
            self.particles = self._moved(rng) if has_started else self._around_the_best(rng)

    def predicted(self, points: np.ndarray) -> np.ndarray:
        """Returns the score at each of [..., axes] points, by Nadaraya and Watson's regression."""
        known = np.concatenate([self.kept, self.recent])
        closeness = (points @ known[:, :-1].T - (known[:, :-1] ** 2).sum(axis=1) / 2) / (
            self.bandwidth * self.radius
        ) ** 2
        weights = np.exp(closeness - closeness.max(axis=-1, keepdims=True))
        return weights @ known[:, -1] / weights.sum(axis=-1)

    def _around_the_best(self, rng: np.random.Generator) -> np.ndarray:
        """Draws tasks near those that score above the median, for use until enough are won."""
        gains = np.maximum(self.kept[:, -1] - np.median(self.kept[:, -1]), 0)
        if not gains.any():
            return self.particles[:0]
        centres = rng.choice(self.kept[:, :-1], self.count, p=gains / gains.sum())
        return np.clip(rng.normal(centres, self.radius / 2), 0, self._target)

    def _moved(self, rng: np.random.Generator) -> np.ndarray:
        """Moves each particle to the nearby point nearest the target that is likely to be won."""
        won = self.kept[self.kept[:, -1] >= self.level, :-1]
        predicted = self.predicted(won)
        successes = rng.choice(won[predicted >= min(self.level, predicted.max())], self.count)
        particles = self.particles if len(self.particles) else successes
        particles = np.where(self.predicted(particles)[:, None] >= self.level, particles, successes)
        shape = self.count, _CANDIDATES, len(self._target)
        directions = rng.normal(size=shape)
        lengths = self.radius * rng.random((*shape[:2], 1)) ** (1 / shape[2])
        steps = lengths * directions / np.linalg.norm(directions, axis=-1, keepdims=True)
        # Only the half of the ball that faces the target is of use. Staying is a candidate too.
        steps *= np.where(steps @ (self._target - particles)[..., None] < 0, -1, 1)
        steps[:, 0] = 0
        candidates = np.clip(particles[:, None] + steps, 0, self._target)
        scores = self.predicted(candidates)
        distances = np.linalg.norm(candidates - self._target, axis=-1)
        best = np.lexsort((distances, -np.minimum(scores, self.level)))[:, 0]
        return candidates[np.arange(self.count), best]

    def propose(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if not len(self.particles):
            return rng.integers(self.family.shape, size=(count, len(self.family.shape)))
        return np.minimum(rng.choice(self.particles, count) * self._unit, self.family.top)
