"""Tasks that random play never wins."""

import dataclasses

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.utils import EzPickle

import jaxcur


@dataclasses.dataclass(frozen=True)
class Lock:
    """Each place has one right action, and any other goes back to the start."""

    length: int = 12
    sticks: float = 0.0  # The chance that an action does nothing.
    actions = ("a", "b", "c")

    @property
    def variables(self):
        return [jaxcur.Variable.categorical("place", 13)]

    def reset(self, key):
        return {"place": jnp.int32(0), "clock": jnp.int32(0)}

    def step(self, key, state, action):
        place = jnp.where(action == state["place"] ** 2 % 3, state["place"] + 1, 0)
        place = jnp.where(jax.random.uniform(key) < self.sticks, state["place"], place)
        won = place == self.length
        return {"place": place, "clock": state["clock"] + 1}, 1.0 * won, won, won

    def observe(self, state):
        return state["place"][None]


LOCK_SOLUTION = [place**2 % 3 for place in range(12)]


class Corridor(gymnasium.Env, EzPickle):
    """A point in a winding corridor, among 22 variables of noise. No variable has bounds."""

    WALLS = np.array([list(row) for row in ["#####", "#...#", "###.#", "#...#", "#####"]]) == "#"
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (24,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def __init__(self):
        EzPickle.__init__(self)  # So a copy forgets its state.

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 1.5 + self.np_random.uniform(-0.2, 0.2, 2)
        return self._seen(), {}

    def step(self, action):
        for move in np.diag(0.15 * action + self.np_random.normal(0, 0.01, 2)):
            if not self.WALLS[tuple((self.place + move).astype(int))]:
                self.place = self.place + move
        won = bool(self.place[0] > 3 and self.place[1] < 2)
        return self._seen(), float(won), won, False, {"is_success": won}

    def _seen(self):
        return np.append(1000 * self.place, self.np_random.normal(size=22))


class World:
    def __reduce__(self):
        raise TypeError("cannot be pickled")


class Locked(Corridor):
    """Its place is in an object that cannot be pickled, as a Box2D world cannot."""

    def __init__(self):
        self._world = World()

    place = property(
        lambda self: self._world.place, lambda self, to: setattr(self._world, "place", to)
    )


class WithOwnMethods(Locked):
    def get_state(self):
        return self.place

    def set_state(self, state):
        self.place = state


class Treacherous(Corridor):
    """A snapshot misses the count of steps in the last leg, which no short test reaches."""

    def __init__(self):
        self._hidden = World()

    def reset(self, **options):
        self._hidden.count = 0
        return super().reset(**options)

    def step(self, action):
        seen, *_ = super().step(action)
        self._hidden.count += self.place[0] > 3
        won = bool(self._hidden.count >= 30)
        return seen, float(won), won, False, {"is_success": won}


def experiment(domain, steps, max_steps=30, threshold=0.9, **agent):
    domain = jaxcur.Gymnasium.create(domain) if isinstance(domain, type) else domain
    task = jaxcur.Task("hard", domain, steps=steps, max_steps=max_steps)
    agent, metrics = {"kind": "ppo", "hidden": [32]} | agent, {"threshold": threshold}
    return jaxcur.Experiment([task], "hard", agent=agent, metrics=metrics)
