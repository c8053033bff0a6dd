"""Experiments with a user's own learner or task, whose keys are in keys-of-own-learners.json.

Such a key holds the attributes of jaxcur's class by their names. The classes here have no methods,
because bytecode differs between versions of Python.
"""

import jaxcur
from tests.released import experiments


class OwnSarsa(jaxcur.Sarsa):
    pass


class OwnPpo(jaxcur.PPO):
    pass


class OwnTask(jaxcur.Task):
    pass


class Declared(experiments.Counter):
    cache_key = "1"
    train = advance = experiments.Counter.carry


def _with_learner(make):
    experiment = experiments.SEARCHES["sarsa-maps"]()
    return experiment.replace(learner=make(experiment.tasks))


def _with_own_task():
    task = OwnTask("z", jaxcur.GridWorld.from_map("A.T"), 5)
    return jaxcur.Experiment([task], "z")


SEARCHES = {
    "sarsa": lambda: _with_learner(OwnSarsa),
    "sarsa-direct": lambda: _with_learner(
        lambda tasks: OwnSarsa(tasks, engine="direct", vmapped=False)
    ),
    "ppo": lambda: _with_learner(lambda tasks: OwnPpo(tasks, experiments.PPO)),
    "python-learner": lambda: _with_learner(lambda tasks: jaxcur.PythonLearner(Declared())),
    "jax-learner": lambda: _with_learner(lambda tasks: jaxcur.JaxLearner(Declared())),
    "task": _with_own_task,
}
