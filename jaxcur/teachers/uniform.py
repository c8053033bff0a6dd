"""Two baselines that learn nothing: every task alike, and the final task alone."""

import numpy as np

from jaxcur.teachers.method import TeachingMethod


class Uniform(TeachingMethod):
    def weights(self) -> np.ndarray:
        return np.ones(len(self.family.grid))

    def propose(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if self.family.left_out:
            return super().propose(count, rng)
        return rng.integers(self.family.shape, size=(count, len(self.family.shape)))


class FinalOnly(TeachingMethod):
    def weights(self) -> np.ndarray:
        return np.bincount(self.family.target.rows, minlength=len(self.family.grid)).astype(float)

    def propose(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.family.target.draw(count, rng)
