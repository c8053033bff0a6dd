import dataclasses

import jaxcur
from jaxcur.execution.keys import experiment_key
from jaxcur.learners.kinds import KINDS
from tests.helpers import ROOT, grid, python, small


def test_any_change_that_matters_changes_the_key(monkeypatch):
    base = small()

    def with_task(**changes):
        return base.replace(tasks=[dataclasses.replace(base.tasks[0], **changes), *base.tasks[1:]])

    variants = [
        base,
        small(seed=1),
        small(transfer="layerwise"),
        small(agent={"lambda": 0.8}),
        small(metrics={"threshold": -50, "evaluate_every": 5}),
        base.replace(final="pit"),
        with_task(episodes=26),
        with_task(max_steps=51),
        with_task(name="other"),
        with_task(domain=grid("..T. .... A...")),
        with_task(domain=grid("...T .... A...", slip=0.1)),
        with_task(variables={"treasure.x": {}, "treasure.y": {"width": 0.3}}),
    ]
    keys = set(map(experiment_key, variants))
    assert len(keys) == len(variants) and experiment_key(small(trials=9)) in keys
    monkeypatch.setitem(KINDS, "sarsa", KINDS["sarsa"]._replace(version=2))
    assert experiment_key(base) not in keys


LEARNER = """
import jax, functools
RATE = 0.1
@jax.jit
def helper(x): return x * RATE
class Learner:
    kinds = {"a", "b", "c"}
    def __init__(self): self.size = 3
    def start(self, task, rng): return 0
    carry = start
    @functools.cached_property
    def twice(self): return 2 * self.size
    def train(self, agent, task, rng, evaluation): return [helper(x) + 7 for x in agent]
"""


def test_the_key_follows_the_users_code_but_not_its_comments():
    def key(old="", new=""):
        namespace = {"__name__": "notebook"}
        exec(LEARNER.replace(old, new), namespace)
        return experiment_key(small(learner=jaxcur.PythonLearner(namespace["Learner"]())))

    edits = [
        ("0.1", "0.2"),
        ("x * RATE", "x / RATE"),
        ("= 3", "= 4"),
        ("7", "8"),
        ("2 *", "3 *"),
        ('"c"', '"d"'),
    ]
    assert len({key(), *(key(*edit) for edit in edits)}) == len(edits) + 1
    assert key() == key("RATE = 0.1", "# A comment.\nRATE = 0.1")


def test_the_key_is_the_same_in_another_process():
    code = (
        "import jaxcur; from jaxcur.execution.keys import experiment_key\n"
        "from examples.custom_domain import Courier; from examples.neural_cartpole import NeuralQ\n"
        "pole = jaxcur.Gymnax.create('CartPole-v1')\n"
        "tasks = [jaxcur.Task('a', Courier(2), 1), jaxcur.Task('b', pole, 1)]\n"
        "print(experiment_key(jaxcur.Experiment(tasks, 'b', learner=jaxcur.JaxLearner(NeuralQ()))))"
    )
    first, second = (python("-c", code, cwd=ROOT) for _ in range(2))
    assert len(first.stdout) == 65 and first.stdout == second.stdout, first.stderr


def test_a_new_field_on_a_task_changes_no_key(monkeypatch):
    before, added = experiment_key(small()), dataclasses.make_dataclass("Added", ["colour"])
    experiment = small()
    monkeypatch.setitem(jaxcur.Task.__dataclass_fields__, "colour", *dataclasses.fields(added))
    monkeypatch.setattr(jaxcur.Task, "colour", "red", raising=False)
    assert experiment_key(experiment) == before
