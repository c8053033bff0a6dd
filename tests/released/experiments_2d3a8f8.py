"""What the files of the release 2d3a8f8 were made from. Editing anything here orphans its file."""

from collections.abc import Callable
from typing import NamedTuple

import gymnasium
import jax.numpy as jnp
import numpy as np

import jaxcur
from tests.released.experiments import AXES, PPO, Corridor, Counter, WarmPlr, Wins

# The mean action began at 0 whatever the bounds. These settings carry it past 15 in a short run.
BOLD_PPO = PPO | {"initial_std": 15.0, "learning_rate": 0.03}


class Thermostat:
    """A compiled domain whose one action is a temperature from 15 to 30."""

    actions = ("setting",)
    action_bounds = ((15.0,), (30.0,))
    variables = (jaxcur.Variable("temperature", 0, 40),)

    def __init__(self, wanted):
        self.wanted = wanted

    def reset(self, key):
        return jnp.float32(10)

    def step(self, key, temperature, action):
        temperature = (temperature + action[0]) / 2
        return temperature, -abs(temperature - self.wanted), jnp.bool_(False)

    def observe(self, temperature):
        return temperature[None]


class Shower(gymnasium.Env):
    """A Python environment whose actions are a temperature from 15 to 30 and a flow from 0 to 4."""

    observation_space = gymnasium.spaces.Box(0, 40, (1,))
    action_space = gymnasium.spaces.Box(np.float32([15, 0]), np.float32([30, 4]))

    def __init__(self, wanted=22.0):
        self.wanted = wanted

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.temperature = self.np_random.uniform(5, 35)
        return np.float32([self.temperature]), {}

    def step(self, action):
        self.temperature = (self.temperature + float(action[0])) / 2
        reward = -abs(self.temperature - self.wanted) - abs(float(action[1]) - 2)
        return np.float32([self.temperature]), reward, False, False, {}


def _family(domain, easier, *, threshold, max_steps=20, **settings):
    """No return reaches the threshold, so each run spends its budget, on any processor."""
    task = jaxcur.Task("end", domain, max_steps=max_steps, easier=easier)
    metrics = {"threshold": threshold}
    return jaxcur.Experiment([task], "end", total_steps=10_000, metrics=metrics, **settings)


def corridor(agent):
    return _family(Corridor(8), {"length": [1, 3, 5]}, threshold=2, agent=agent)


def thermostat():
    return _family(Thermostat(22.0), {"wanted": [16.0, 19.0]}, threshold=0, agent=BOLD_PPO)


def shower():
    domain = jaxcur.Gymnasium.create(Shower, wanted=22.0)
    return _family(domain, {"wanted": [16.0, 19.0]}, threshold=0, agent=BOLD_PPO)


def pendulum():
    """It is loaded by its id, so its folder has an `origin`."""
    overrides = {f"agent.{key}": value for key, value in PPO.items()}
    overrides |= {"agent.learning_rate": 0.03, "metrics.threshold": 0}
    return jaxcur.load_experiment("Pendulum-v1", overrides=overrides)


def car_with_a_range():
    easier = {"power": {"from": 0.003, "to": 0.001}}
    return _family(jaxcur.MountainCar.create(), easier, threshold=0, agent=PPO | {"memory": 2})


def _sparse(domain, *, threshold):
    """The goal is a win, which gives the explorer solutions. No return reaches the threshold."""
    task = jaxcur.Task("end", domain, steps=10_000, max_steps=20)
    return jaxcur.Experiment([task], "end", metrics={"threshold": threshold}, agent=PPO)


def maze():
    return _sparse(jaxcur.GridWorld.from_map(["T....", "####.", "A...."]), threshold=200)


def lake():
    return _sparse(jaxcur.Gymnasium.create("FrozenLake-v1", is_slippery=False), threshold=2)


def own_learner():
    learner = jaxcur.PythonLearner(Counter())
    return _family({"level": 8}, {"level": [0, 2, 4]}, threshold=1, max_steps=5, learner=learner)


class Folder(NamedTuple):
    experiment: Callable[[], jaxcur.Experiment]
    teacher: str | type[jaxcur.TeachingMethod]
    total_steps: int
    was_interrupted: bool = False


# The folders in training-2.zip.
FOLDERS = {
    "ppo": Folder(lambda: corridor(PPO), "auto", 9216),
    "ppo-explored": Folder(maze, "explore", 12_288),
    "ppo-range": Folder(car_with_a_range, "adr", 9216),
    "ppo-thermostat": Folder(thermostat, Wins, 9216),
    "gymnasium-shower": Folder(shower, "progress", 9216),
    "gymnasium-pendulum": Folder(pendulum, "none", 9216),
    "gymnasium-explored": Folder(lake, "explore", 12_288),
    "sarsa": Folder(lambda: corridor({}), "auto", 1000),
    "sarsa-interrupted": Folder(lambda: corridor({}), "learnability", 3000, was_interrupted=True),
    "python-learner": Folder(own_learner, "auto", 210),
}

_NAMED = "auto learnability progress adr plr alp_gmm currot promote doraemon bandit uniform none"
_SPACE = {
    "length": jaxcur.Choice([2, 4, 8], weights=[1, 1, 2]),
    "wind": jaxcur.Spread(0.05, 0.5, start=0.1, log=True),
    "ground": jaxcur.Choice({"ice": {"slip": [0.1, 0.3]}, "sand": {"depth": [1, 2, 3]}}),
}
_ITEMS = {"item": jaxcur.Items(12, features=np.arange(24.0).reshape(12, 2) % 5)}
# The family and the method of each teacher in teachers-2.zip.
TEACHERS = {
    **{name: (AXES, name) for name in _NAMED.split()},
    "Wins": (AXES, Wins),
    "WarmPlr": (AXES, WarmPlr),
    "auto-space": (_SPACE, "auto"),
    "auto-items": (_ITEMS, "auto"),
}


def teach(teacher, rounds):
    """Tells the teacher of seven episodes a round, and returns the tasks that it proposed."""
    proposed = []
    for _ in range(rounds):
        tasks = teacher.propose(7)
        difficulties = [_difficulty(task) for task in tasks]
        scores = [float(difficulty < 6) for difficulty in difficulties]
        steps = [1 + int(difficulty) for difficulty in difficulties]
        teacher.update(tasks, scores, steps=steps, value_errors=difficulties)
        proposed += tasks
    return proposed


def _difficulty(task):
    if "item" in task:
        return task["item"]
    return task["length"] + 8 * task["wind"]


def actions_of(file, observations, *, deterministic):
    """Returns a policy file's actions in one episode. Any draws come from the seed 0."""
    policy = jaxcur.load_policy(file, seed=0, deterministic=deterministic)
    return [np.asarray(policy(np.asarray(observation))).tolist() for observation in observations]
