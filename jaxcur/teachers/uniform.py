"""Two baselines that learn nothing: every task alike, and the target alone."""

import numpy as np

from jaxcur.tasks.family import Family
from jaxcur.teachers.method import TeachingMethod


class Uniform(TeachingMethod):
    """Alike on the ordered axes, and as in the target on the others."""

    lists_tasks = False

    def weights(self) -> np.ndarray:
        return target_weights(self.family, any_order=True)

    def propose(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if self.family.left_out:
            return super().propose(count, rng)
        points = rng.integers(self.family.shape, size=(count, len(self.family.shape)))
        return with_target_values(self.family, points, rng)


class TargetOnly(TeachingMethod):
    lists_tasks = False

    def weights(self) -> np.ndarray:
        return target_weights(self.family)

    def propose(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.family.target.draw(count, rng)


def with_target_values(family: Family, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Keeps these whole positions on the ordered axes, and draws the others as the target does."""
    if family.target.is_one_task:
        return points
    drawn = np.array([axis.draw_target(len(points), rng) for axis in family.axes.values()], float)
    return np.where(family.is_ordered, family.jittered(points, rng), drawn.T)


def target_weights(family: Family, *, any_order: bool = False) -> np.ndarray:
    """For each row of the grid. With `any_order`, an ordered axis has all its values alike."""
    weights, present = family.exists.astype(float), family.present(family.grid)
    for column, axis in enumerate(family.axes.values()):
        is_even = any_order and axis.is_ordered
        shares = 1 / len(axis) if is_even else axis.target_shares()[family.grid[:, column]]
        weights *= np.where(present[:, column], shares, 1)
    return weights
