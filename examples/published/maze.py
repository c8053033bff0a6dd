"""Klink and others' sparse maze (2022): get within 0.05 of any goal in a square corridor.

    python examples/published/maze.py

Goals are drawn from a larger square, so seven in ten are inside the central block or beyond the
outer wall. The teacher is not told which. The settings, the budget and the discount are the
authors'.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

import jaxcur
from jaxcur import Range, Spread

INNER, OUTER = 5, 7  # The walls' distances from the centre.
STRIDE = 0.3


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Maze:
    goal_x: float = 6.0
    goal_y: float = 6.0
    tolerance: float = 0.05

    actions = ("x", "y")
    action_bounds = ((-1.0, -1.0), (1.0, 1.0))
    time_limit = 200
    variables = (
        *(jaxcur.Variable(name, -9, 9) for name in ("x", "y", "goal_x", "goal_y")),
        jaxcur.Variable("tolerance", 0, 18),
    )

    def reset(self, key):
        return jax.random.uniform(key, (2,), minval=-OUTER, maxval=-INNER)

    def step(self, key, place, action):
        move = STRIDE * action / jnp.maximum(jnp.linalg.norm(action), 1)
        after = jnp.clip(place + move, -OUTER, OUTER)
        # A move into the block stops at the side that it came through.
        is_blocked = (abs(after) < INNER).all() & (abs(place) >= INNER)
        after = jnp.where(is_blocked, INNER * jnp.sign(place), after)
        is_won = jnp.hypot(after[0] - self.goal_x, after[1] - self.goal_y) < self.tolerance
        return after, jnp.where(is_won, 0.0, -1.0), is_won, is_won

    def observe(self, place):
        return jnp.concatenate([place, jnp.array([self.goal_x, self.goal_y, self.tolerance])])


def experiment(total_steps=4_000_000):
    anywhere = Spread(-9.0, 9.0, start=-6.0)  # The agent starts near -6, -6.
    task = jaxcur.Task(
        "maze",
        Maze(),
        easier={"tolerance": Range(18.0, 0.05)},
        vary={"goal_x": anywhere, "goal_y": anywhere},
    )
    agent = {"kind": "ppo", "gamma": 0.995}
    return jaxcur.Experiment([task], "maze", total_steps=total_steps, agent=agent)


step_all, observe_all = jax.jit(jax.vmap(Maze.step)), jax.jit(jax.vmap(Maze.observe))


def share_reached(policy, episodes=500):
    """The published score: the share of the goals in the corridor that the policy reaches."""
    goals = np.random.default_rng(0).uniform(-OUTER, OUTER, (4 * episodes, 2))
    goals = goals[(abs(goals) >= INNER).any(axis=1)][:episodes]
    mazes = Maze(*goals.T, np.full(episodes, Maze.tolerance))
    keys = jax.random.split(jax.random.key(0), episodes)
    places, is_reached = jax.vmap(Maze.reset)(mazes, keys), np.zeros(episodes, bool)
    for _ in range(Maze.time_limit):
        actions = policy(np.asarray(observe_all(mazes, places)))
        places, _, is_won, _ = step_all(mazes, keys, places, actions)
        is_reached |= np.asarray(is_won)
    return float(is_reached.mean())


if __name__ == "__main__":
    print(f"Goals reached: {share_reached(jaxcur.train(experiment()).policy()):.0%}")
