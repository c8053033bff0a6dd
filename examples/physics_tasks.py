"""Eight small tasks that are not grids. Easier variants help in some, and mislead in others.

    python examples/physics_tasks.py push

Each is a domain in plain JAX. results/auto compares teachers on them.
"""

import dataclasses
import sys

import jax
import jax.numpy as jnp

import jaxcur
from jaxcur import Range, Spread


def domain(cls):
    """As a pytree, a domain gets each episode's numbers without being compiled again."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls))


def observed(names, low, high):
    return tuple(jaxcur.Variable(name, low, high) for name in names.split())


@domain
class Gate:
    """A point mass has to pass a gate in a wall. The dense reward leads straight into the wall."""

    position: float = 2.5
    width: float = 0.5
    friction: float = 0.0

    actions = ("x", "y")
    action_bounds = ((-1.0, -1.0), (1.0, 1.0))
    time_limit = 100
    variables = observed("x y vx vy position width", -8, 8)

    def reset(self, key):
        return jnp.array([0.0, 3.0, 0.0, 0.0])

    def step(self, key, state, action):
        before, velocity = state[:2], state[2:]
        noise = 0.02 * jax.random.normal(key, (2,))
        velocity += 0.1 * (15 * jnp.clip(action, -1, 1) - self.friction * velocity + noise)
        after = jnp.clip(before + 0.1 * velocity, -4, 4)
        velocity = jnp.where(abs(after) >= 4, 0, velocity)

        # The wall is the line y = 0.
        crosses = (before[1] >= 0) != (after[1] >= 0)
        descent = jnp.where(crosses, before[1] - after[1], 1)
        crossing = before[0] + (after[0] - before[0]) * before[1] / descent
        crashes = crosses & (abs(crossing - self.position) > self.width / 2)

        place = jnp.where(crashes, jnp.array([crossing, 0]), after)
        distance = jnp.linalg.norm(place - jnp.array([0, -3]))
        is_at_goal = ~crashes & (distance < 0.25)
        return jnp.concatenate([after, velocity]), jnp.exp(-0.6 * distance), crashes, is_at_goal

    def observe(self, state):
        return jnp.concatenate([state, jnp.array([self.position, self.width])])


def polar(turns, radius):
    return radius * jnp.array([jnp.cos(6.283 * turns), jnp.sin(6.283 * turns)])


@domain
class Push:
    """A disc pushes a puck to a goal, and is paid only there."""

    distance: float = 0.6  # From the puck to the goal, at most.
    away: float = 0.6  # From the disc's edge to the puck's, at most.
    tolerance: float = 0.06

    actions = ("x", "y")
    action_bounds = ((-1.0, -1.0), (1.0, 1.0))
    time_limit = 60
    variables = observed("x y puck_x puck_y goal_x goal_y", -2, 2)

    def reset(self, key):
        draws = jax.random.uniform(key, (6,))
        puck = 0.6 * draws[:2] - 0.3
        disc = puck + polar(draws[2], 0.2 + self.away * (0.5 + draws[3] / 2))
        goal = puck + polar(draws[4], self.distance * (0.5 + draws[5] / 2))
        return jnp.stack([disc, puck, goal])

    def step(self, key, state, action):
        disc, puck, goal = state
        disc = jnp.clip(disc + 0.08 * jnp.clip(action, -1, 1), -1.2, 1.2)
        gap = jnp.linalg.norm(puck - disc) + 1e-6
        overlap = jnp.maximum(0.2 - gap, 0)
        puck = jnp.clip(puck + overlap * (puck - disc) / gap, -1.2, 1.2)
        is_won = jnp.linalg.norm(puck - goal) < self.tolerance
        return jnp.stack([disc, puck, goal]), is_won.astype(jnp.float32), is_won, is_won

    def observe(self, state):
        disc, puck, goal = state
        return jnp.concatenate([disc, puck - disc, goal - puck])


@domain
class SwingUp:
    """A pole on a short track is swung up and held for two seconds, and is paid only then."""

    angle: float = 3.14  # At the start, from upright.
    track: float = 1.8
    force: float = 10.0
    length: float = 0.5
    mass: float = 0.1  # Of the pole. The cart's is 1.
    wind: float = 0.0
    hold: float = 50.0  # In steps.

    actions = ("force",)
    action_bounds = ((-1.0,), (1.0,))
    time_limit = 200
    variables = observed("x v cos sin spin", -10, 10)

    def reset(self, key):
        offset, side, tilt = jax.random.uniform(key, (3,), minval=-1)
        return jnp.array([0.1 * offset, 0, jnp.sign(side) * self.angle + 0.05 * tilt, 0, 0])

    def step(self, key, state, action):
        x, speed, angle, spin, held = state
        force, total_mass = self.force * jnp.clip(action[0], -1, 1) + self.wind, 1 + self.mass
        for _ in range(2):
            sin, cos = jnp.sin(angle), jnp.cos(angle)
            push = (force + self.mass * self.length * spin**2 * sin) / total_mass
            inertia = self.length * (4 / 3 - self.mass * cos**2 / total_mass)
            turn = (9.8 * sin - cos * push) / inertia
            speed += 0.02 * (push - self.mass * self.length * turn * cos / total_mass)
            spin += 0.02 * turn
            x += 0.02 * speed
            angle += 0.02 * spin
        held = jnp.where(jnp.cos(angle) > 0.95, held + 1, 0)
        is_won = held >= self.hold
        is_over = is_won | (abs(x) > self.track)
        return jnp.array([x, speed, angle, spin, held]), is_won.astype(jnp.float32), is_over, is_won

    def observe(self, state):
        x, speed, angle, spin, _ = state
        return jnp.array([x, speed, jnp.cos(angle), jnp.sin(angle), spin])


@domain
class Ring:
    """A point in a square corridor is paid only at its goal. A goal in a wall cannot be won."""

    goal_x: float = 6.0
    goal_y: float = 6.0
    tolerance: float = 0.25

    actions = ("x", "y")
    action_bounds = ((-1.0, -1.0), (1.0, 1.0))
    time_limit = 150
    variables = observed("x y to_x to_y", -14, 14)

    def reset(self, key):
        return jnp.array([-6.0, -6.0])

    def step(self, key, state, action):
        for axis in range(2):  # One at a time, so that the point slides along a wall.
            moved = jnp.clip(state.at[axis].add(0.3 * jnp.clip(action[axis], -1, 1)), -7, 7)
            is_in_wall = abs(moved).max() < 5
            state = jnp.where(is_in_wall, state, moved)
        is_won = jnp.linalg.norm(state - jnp.array([self.goal_x, self.goal_y])) < self.tolerance
        return state, is_won.astype(jnp.float32), is_won, is_won

    def observe(self, state):
        return jnp.concatenate([state, jnp.array([self.goal_x, self.goal_y]) - state])


@domain
class Shop:
    """Orders take four days. The demand is hidden, so a lower one teaches ordering too little."""

    demand: float = 5.0

    actions = tuple(str(order) for order in range(11))
    time_limit = 50
    variables = observed("stock first second third fourth", 0, 40)

    def reset(self, key):
        return jnp.array([10.0, 0, 0, 0, 0])

    def step(self, key, state, action):
        customers = (jax.random.uniform(key, (40,)) < self.demand / 40).sum()
        left = state[0] + state[1] - customers
        stock, lost_sales = jnp.clip(left, 0, 40), jnp.maximum(-left, 0)
        return jnp.array([stock, *state[2:], action]), -stock - 9 * lost_sales, jnp.bool_(False)

    def observe(self, state):
        return state


@domain
class Crane:
    """A weak motor lifts a pendulum, and height pays. A strong motor teaches no swinging."""

    torque: float = 2.0

    actions = ("torque",)
    action_bounds = ((-1.0,), (1.0,))
    time_limit = 150
    variables = observed("cos sin spin", -8, 8)

    def reset(self, key):
        return jnp.array([3.14, 0.0]) + jax.random.uniform(key, (2,), minval=-0.2, maxval=0.2)

    def step(self, key, state, action):
        angle, spin = state
        turn = 15 * jnp.sin(angle) + 3 * self.torque * jnp.clip(action[0], -1, 1)
        spin = jnp.clip(spin + 0.05 * turn, -8, 8)
        reward = (1 + jnp.cos(angle)) / 2 - 0.002 * spin**2
        return jnp.array([angle + 0.05 * spin, spin]), reward, jnp.bool_(False)

    def observe(self, state):
        angle, spin = state
        return jnp.array([jnp.cos(angle), jnp.sin(angle), spin])


@dataclasses.dataclass(frozen=True)
class Problem:
    domain: object
    threshold: float
    easier: dict | None = None
    vary: dict | None = None


PROBLEMS = {
    "gate": Problem(Gate(), 60, easier={"position": Range(0.0, 2.5), "width": Range(8.0, 0.5)}),
    "gates": Problem(
        Gate(),
        55,
        easier={"width": Range(8.0, 0.5)},
        vary={"position": Spread(-3.0, 3.0, start=0.0)},
    ),
    "push": Problem(
        Push(),
        0.8,
        easier={
            "distance": Range(0.1, 0.6),
            "away": Range(0.0, 0.6),
            "tolerance": Range(0.2, 0.06),
        },
    ),
    "ring": Problem(
        Ring(),
        0.42,
        easier={"tolerance": Range(4.0, 0.25)},
        vary={"goal_x": Spread(-7.0, 7.0, start=-6.0), "goal_y": Spread(-7.0, 7.0, start=-6.0)},
    ),
    "swing": Problem(
        SwingUp(),
        0.8,
        easier={"angle": Range(0.0, 3.14), "track": Range(5.0, 1.8), "hold": Range(1.0, 50.0)},
    ),
    "shop": Problem(Shop(), -480, easier={"demand": Range(1.0, 5.0)}),
    "crane": Problem(Crane(), 95, easier={"torque": Range(10.0, 2.0)}),
    "windy": Problem(
        SwingUp(angle=0.3),
        0.8,
        vary={
            "force": Spread(5.0, 30.0, start=10.0),
            "length": Spread(0.1, 1.5, start=0.5),
            "mass": Spread(0.05, 1.0, start=0.1),
            "wind": Spread(-3.0, 3.0, start=0.0),
        },
    ),
}


def experiment(name, total_steps=1_500_000):
    problem = PROBLEMS[name]
    task = jaxcur.Task(name, problem.domain, easier=problem.easier, vary=problem.vary)
    metrics = {"threshold": problem.threshold, "evaluate_steps": 16384}
    return jaxcur.Experiment(
        [task], name, total_steps=total_steps, agent={"kind": "ppo"}, metrics=metrics
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or ["push"]:
        print(jaxcur.train(experiment(name)))
