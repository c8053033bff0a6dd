"""Klink and others' point mass (2020, 2022), which has to pass a narrow gate in a wall.

    python examples/published/point_mass.py

The mass is paid for being near a goal behind the wall, so the reward leads it into the wall. In
"two gates", each episode has one gate, far to the left or far to the right. The settings, the
budgets and the discount are the authors'.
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
        force = 1.5 * jnp.clip(action, -10, 10)

        def substep(now, noise):
            x, y, vx, vy, has_crashed = now
            next_x, next_y, crashes = self.moved(x, y, vx, vy)
            x, y = jnp.where(has_crashed, x, next_x), jnp.where(has_crashed, y, next_y)
            vx += SECONDS * (force[0] - self.friction * vx + noise[0])
            vy += SECONDS * (force[1] - self.friction * vy + noise[1])
            return (x, y, vx, vy, has_crashed | crashes), None

        noises = 0.05 * jax.random.normal(key, (SUBSTEPS, 2))
        (*numbers, has_crashed), _ = jax.lax.scan(substep, (*state, False), noises)
        state = jnp.stack(numbers)
        distance = jnp.linalg.norm(state[:2] - GOAL)
        return state, jnp.exp(-0.6 * distance), has_crashed, distance < 0.25

    def moved(self, x, y, vx, vy):
        """Returns x and y after one substep, and whether the wall was in the way."""
        next_x, next_y = jnp.clip(x + SECONDS * vx, -4, 4), jnp.clip(y + SECONDS * vy, -4, 4)
        crosses = (y >= 0) != (next_y >= 0)
        crossing = x + (next_x - x) * y / jnp.where(crosses, y - next_y, 1)
        crashes = crosses & (abs(crossing - self.position) > self.width / 2)
        return jnp.where(crashes, crossing, next_x), jnp.where(crashes, 0, next_y), crashes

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
