"""The experiments and teachers of the files in this folder. Editing one orphans its file."""

import jax.numpy as jnp
import numpy as np

import jaxcur
from jaxcur.teachers.plr import Plr

PPO = {"kind": "ppo", "hidden": [4], "envs": 4, "horizon": 32}
SB3 = {"kind": "sb3", "n_steps": 64, "n_epochs": 1, "policy_kwargs": {"net_arch": [4]}}
AXES = {"length": [2, 4, 8], "wind": jaxcur.Range(0.0, 0.5, 3)}


class Corridor:
    actions = ("back", "ahead")
    variables = (jaxcur.Variable("position", 0, 8),)

    def __init__(self, length):
        self.length = length

    def reset(self, key):
        return jnp.int32(0)

    def step(self, key, state, action):
        position = jnp.maximum(state + 2 * action - 1, 0)
        return position, jnp.float32(position == self.length), position == self.length

    def observe(self, state):
        return jnp.float32(state)[None]


class Counter:
    """Its agent counts its episodes, and wins those of a level below a tenth of that."""

    def start(self, task, random):
        return 0

    def carry(self, count, task):
        return count

    def train_episodes(self, count, tasks, random):
        won = [count >= 10 * task.domain["level"] for task in tasks]
        return count + len(tasks), [jaxcur.Episode(1.0 * each, 5, each) for each in won]

    def evaluate(self, count, task, random, episodes):
        return count / 1000


class Wins(jaxcur.TeachingMethod):
    def __init__(self, family):
        super().__init__(family)
        self.wins = np.ones(family.size)

    def update(self, places, scores, steps):
        np.add.at(self.wins, self.family.index(places), scores)

    def weights(self):
        return 1 / self.wins


class WarmPlr(Plr):
    temperature = 1.0


def _family(domain, easier, max_steps=20, **settings):
    task = jaxcur.Task("end", domain, max_steps=max_steps, easier=easier)
    return jaxcur.Experiment([task], "end", total_steps=10_000, **settings)


def corridor(agent):
    return _family(Corridor(8), {"length": [1, 3, 5]}, agent=agent, metrics={"threshold": 2})


def _pendulum():
    domain = jaxcur.Gymnasium.create("Pendulum-v1")
    return _family(domain, {"g": [1.0, 5.0]}, 30, agent=PPO, metrics={"threshold": 0})


def _minigrid():
    domain = jaxcur.MiniGrid.create("DoorKey-5x5", levels=4)
    easier = {"doors": ["open"]}
    return _family(domain, easier, None, agent=PPO | {"hidden": [2]}, metrics={"threshold": 0.9})


def _own(wrap):
    learner = wrap(Counter())
    return _family({"level": 8}, {"level": [0, 2, 4]}, 5, learner=learner, metrics={"threshold": 1})


# Each folder's experiment, teacher and steps. None ends at an update of its teacher.
def with_a_range():
    domain = jaxcur.MountainCar.create()
    return _family(
        domain, {"power": {"from": 0.003, "to": 0.001}}, agent=PPO, metrics={"threshold": 0}
    )


FOLDERS = {
    "ppo": (lambda: corridor(PPO), "auto", 9216),
    "ppo-memory": (lambda: corridor(PPO | {"memory": 2}), "adr", 9216),
    "ppo-minigrid": (_minigrid, "plr", 9216),
    "ppo-gymnasium": (_pendulum, "progress", 9216),
    "sarsa": (lambda: corridor({}), "learnability", 500),
    "sb3": (lambda: corridor(SB3), Wins, 320),
    "python-learner": (lambda: _own(jaxcur.PythonLearner), "auto", 210),
    "jax-learner": (lambda: _own(jaxcur.JaxLearner), "uniform", 210),
}

NAMED = "auto learnability progress adr plr alp_gmm currot uniform none"
TEACHERS = {**{name: name for name in NAMED.split()}, "Wins": Wins, "WarmPlr": WarmPlr}


def teach(teacher, rounds):
    """Returns the tasks that it proposed."""
    proposed = []
    for _ in range(rounds):
        proposed += (tasks := teacher.propose(7))
        scores = [float(task["length"] < 8 and task["wind"] < 0.3) for task in tasks]
        errors = [task["length"] * task["wind"] for task in tasks]
        teacher.update(tasks, scores, steps=[task["length"] for task in tasks], value_errors=errors)
    return proposed


def _search(domains, agent, max_steps=20, **settings):
    tasks = [
        jaxcur.Task(name, domain, steps=256, max_steps=max_steps)
        for name, domain in zip("az", domains, strict=True)
    ]
    metrics = {"threshold": -1e4, "evaluation_episodes": 2}
    return jaxcur.Experiment(tasks, "z", agent=agent, trials=1, metrics=metrics, **settings)


def _maps():
    return [jaxcur.GridWorld.from_map(rows) for rows in ("A.T", "A...T")]


def _cars():
    return [jaxcur.MountainCar.create(goal=goal) for goal in (0.0, 0.5)]


def _levels():
    return [jaxcur.MiniGrid.create(name, levels=4) for name in ("Empty-5x5", "Empty-6x6")]


def _poles():
    return [jaxcur.Gymnax.create("CartPole-v1", length=length) for length in (1.0, 0.5)]


def _pendulums(**keys):
    return [jaxcur.Gymnasium.create("Pendulum-v1", g=g, **keys) for g in (1.0, 10.0)]


def _lakes():
    return [jaxcur.Gymnasium.create("FrozenLake-v1", map_name=size) for size in ("4x4", "8x8")]


def _dudes():
    return [jaxcur.BlockDude.from_map([f"#>{gap}E#", f"####{'#' * len(gap)}"]) for gap in ("", ".")]


# Those whose stored agents are in agents-cb0a8e8.zip.
WITH_AGENTS = {
    "sarsa-maps": lambda: _search(_maps(), {"alpha": 0.2}),
    "ppo-maps": lambda: _search(_maps(), PPO),
    "ppo-dudes": lambda: _search(_dudes(), PPO),
    "ppo-cars": lambda: _search(_cars(), PPO | {"memory": 2}),
    "ppo-levels": lambda: _search(_levels(), PPO | {"hidden": [2]}, None),
    "ppo-poles": lambda: _search(_poles(), PPO),
    "ppo-pendulums": lambda: _search(_pendulums(), PPO | {"deterministic": True}),
    "sb3-maps": lambda: _search(_maps(), SB3),
}
# With those, the experiments whose keys are in keys.json. They meet each correction.
SEARCHES = WITH_AGENTS | {
    "sarsa-lakes": lambda: _search(_lakes(), {"tilings": 2}, transfer="layerwise"),
    "sarsa-cars-budget": lambda: _search(_cars(), {}, total_steps=1000),
    "ppo-family": lambda: _family(
        _cars()[1], {"goal": [0.0]}, agent=PPO, metrics={"success": "terminated"}
    ),
    "ppo-batched": lambda: (e := _search(_maps(), {})).replace(
        learner=jaxcur.PPO(e.tasks, PPO, batch_size=2)
    ),
    "ppo-longer-limit": lambda: _search(_pendulums(wrappers=["ClipAction"]), PPO, 300),
    "sb3-normalized": lambda: _search(_pendulums(), SB3 | {"normalize": True, "use_sde": True}),
    "sb3-dqn": lambda: _search(
        _maps(), {"kind": "sb3", "algorithm": "DQN", "deterministic": False}
    ),
}
