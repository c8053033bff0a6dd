"""Pure functions with which a user's compiled loop draws tasks, and counts episodes for a teacher.

A task is an index into `teacher.probabilities()` and `family.columns()`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxcur.tasks.family import Family


def draw_tasks(key: jax.Array, probabilities: ArrayLike, shape: Sequence[int] = ()) -> jax.Array:
    weights = jnp.asarray(probabilities, jnp.float32)
    return jax.random.choice(key, len(weights), tuple(shape), p=weights)


class Tally(NamedTuple):
    """Sums over the episodes that have ended, for `Teacher.update_tally`. Fields [tasks]"""

    episodes: jax.Array
    scores: jax.Array
    steps: jax.Array

    @classmethod
    def empty(cls, family: Family) -> "Tally":
        zeros = jnp.zeros(len(family.grid), jnp.float32)
        return cls(zeros.astype(jnp.int32), zeros, zeros)

    def add(
        self, tasks: ArrayLike, scores: ArrayLike, done: ArrayLike = True, steps: ArrayLike = 1
    ) -> "Tally":
        """Counts the episodes at which `done` is true. Pass their own tasks, and not the next ones.

        Compiled code cannot raise, so a bad task or score leaves a NaN, which the teacher refuses.
        """
        tasks, scores, done, steps = map(
            jnp.ravel, jnp.broadcast_arrays(tasks, scores, done, steps)
        )
        done, known = done.astype(bool), jnp.clip(tasks, 0, len(self.episodes) - 1)
        scores = jnp.where((known == tasks) & (scores >= 0) & (scores <= 1), scores, jnp.nan)
        return Tally._make(
            sums.at[known].add(jnp.where(done, values, 0).astype(sums.dtype))
            for sums, values in zip(self, (done, scores, steps), strict=True)
        )
