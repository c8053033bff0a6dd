"""Klink and others' point mass (2020, 2022), with one narrow gate or with either of two.

    python examples/published/point_mass.py

The mass is paid for being near a goal behind a wall, so the reward leads it into the wall. The
settings, the budgets and the discount are the authors'.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

import jaxcur
from jaxcur import Range

DISCOUNT, SUBSTEPS, SECONDS = 0.95, 10, 0.01
START, GOAL = np.array([0.0, 3.0]), np.array([0.0, -3.0])
WIDTH = Range(8.0, 0.5)
SIDES = [-3.0, 3.0]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PointMass:
    position: float = 2.5  # Of the gate's middle, along the wall y = 0.
    width: float = 0.5
    friction: float = 0.0

    actions = ("x", "y")
    action_bounds = ((-10.0, -10.0), (10.0, 10.0))
    time_limit = 100
    variables = tuple(
        jaxcur.Variable(name, -8, 8)
        for name in ("x", "y", "vx", "vy", "position", "width", "friction")
    )

    def reset(self, key):
        return jnp.concatenate([START, jnp.zeros(2)])

    def step(self, key, state, action):
        place, velocity, has_crashed = state[:2], state[2:], False
        for noise in 0.05 * jax.random.normal(key, (SUBSTEPS, 2)):
            moved, crashes = self.moved(place, velocity)
            place, has_crashed = jnp.where(has_crashed, place, moved), has_crashed | crashes
            force = 1.5 * jnp.clip(action, -10, 10) - self.friction * velocity + noise
            velocity += SECONDS * force
        distance = jnp.linalg.norm(place - GOAL)
        state = jnp.concatenate([place, velocity])
        return state, jnp.exp(-0.6 * distance), has_crashed, distance < 0.25

    def moved(self, place, velocity):
        """Returns the place after one substep, and whether the wall was in the way."""
        after = jnp.clip(place + SECONDS * velocity, -4, 4)
        crosses = (place[1] >= 0) != (after[1] >= 0)
        descent = jnp.where(crosses, place[1] - after[1], 1)
        crossing = place[0] + (after[0] - place[0]) * place[1] / descent
        crashes = crosses & (abs(crossing - self.position) > self.width / 2)
        return jnp.where(crashes, jnp.array([crossing, 0]), after), crashes

    def observe(self, state):
        return jnp.concatenate([state, jnp.array([self.position, self.width, self.friction])])


def one_gate(total_steps=2_048_000):
    return experiment(total_steps, easier={"position": Range(0.0, 2.5), "width": WIDTH})


def two_gates(total_steps=819_200):
    return experiment(total_steps, easier={"width": WIDTH}, vary={"position": SIDES})


def experiment(total_steps, **axes):
    task, agent = jaxcur.Task("gate", PointMass(), **axes), {"kind": "ppo", "gamma": DISCOUNT}
    return jaxcur.Experiment([task], "gate", total_steps=total_steps, agent=agent)


step_all = jax.jit(jax.vmap(PointMass.step, in_axes=(None, 0, 0, 0)))
observe_all = jax.jit(jax.vmap(PointMass.observe, in_axes=(None, 0)))


def discounted_return(policy, positions=(2.5,), episodes=100):
    """The published score, as a mean over narrow gates at these positions."""
    returns = np.zeros((len(positions), episodes))
    for mass, own in zip(map(PointMass, positions), returns, strict=True):
        states, is_live = jnp.tile(mass.reset(None), (episodes, 1)), np.ones(episodes, bool)
        for step in range(mass.time_limit):
            keys = jax.random.split(jax.random.key(step), episodes)
            actions = policy(np.asarray(observe_all(mass, states)))
            states, rewards, crashed, _ = step_all(mass, keys, states, actions)
            own += is_live * DISCOUNT**step * np.asarray(rewards)
            is_live &= ~np.asarray(crashed)
    return float(returns.mean())


if __name__ == "__main__":
    print(f"One gate: {discounted_return(jaxcur.train(one_gate()).policy()):.1f}")
    print(f"Two gates: {discounted_return(jaxcur.train(two_gates()).policy(), SIDES):.1f}")
