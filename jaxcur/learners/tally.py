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
    """Draws tasks for new episodes. It works under `jit` and `vmap`.

    Args:
      key: A JAX random key.
      probabilities: [tasks] the chance of each task, as from `Teacher.probabilities`.
      shape: The shape of the result, such as `(envs,)`. By default, one task is drawn.

    Returns:
      Integers of that shape, drawn independently. Each is an index into `probabilities` and into
      the arrays of `Family.columns`.
    """
    weights = jnp.asarray(probabilities, jnp.float32)
    return jax.random.choice(key, len(weights), tuple(shape), p=weights)


class Tally(NamedTuple):
    """Counts the episodes that end inside a compiled loop, for `Teacher.update_tally`.

    A tally is a pytree of fixed shape, so it can be part of the carry of `jax.lax.scan`. Begin
    with `Tally.empty`, and call `add` at each step.

    Attributes:
      episodes: int32 [tasks] how many episodes have ended in each task.
      scores: float32 [tasks] the sum of those episodes' scores.
      steps: float32 [tasks] the sum of those episodes' lengths.
    """

    episodes: jax.Array
    scores: jax.Array
    steps: jax.Array

    @classmethod
    def empty(cls, family: Family) -> "Tally":
        """Makes a tally in which no episode has ended.

        Args:
          family: The teacher's family of tasks.

        Returns:
          A tally of zeros, with one entry for each task of the family.
        """
        zeros = jnp.zeros(len(family.grid), jnp.float32)
        return cls(zeros.astype(jnp.int32), zeros, zeros)

    def add(
        self, tasks: ArrayLike, scores: ArrayLike, done: ArrayLike = True, steps: ArrayLike = 1
    ) -> "Tally":
        """Counts the episodes that have just ended. The arguments are broadcast to one shape.

        Compiled code cannot raise. So an unknown task, or a score outside 0 to 1, leaves a NaN in
        the tally, which `Teacher.update_tally` refuses.

        Args:
          tasks: [...] the index of each episode's own task, and not of the task drawn to follow it.
          scores: [...] each episode's score, from 0 to 1.
          done: [...] whether the episode has ended. The others are ignored.
          steps: [...] each episode's length.

        Returns:
          A new tally. This tally is unchanged.
        """
        tasks, scores, done, steps = map(
            jnp.ravel, jnp.broadcast_arrays(tasks, scores, done, steps)
        )
        done = done.astype(bool)
        known = jnp.clip(tasks, 0, len(self.episodes) - 1)
        scores = jnp.where((known == tasks) & (scores >= 0) & (scores <= 1), scores, jnp.nan)
        return Tally._make(
            sums.at[known].add(jnp.where(done, values, 0).astype(sums.dtype))
            for sums, values in zip(self, (done, scores, steps), strict=True)
        )
