import dataclasses
import pickle
import sys
import threading

import gymnax
import jax
import pytest

import jaxcur
from jaxcur.learners.kinds import KINDS
from jaxcur.search.execution.keys import lasting_keys
from jaxcur.search.planning import Planner
from jaxcur.storage.keys import StoreKeys
from jaxcur.storage.migrations import stores
from tests.helpers import MAPS, ROOT, assert_identical, experiment_key, grid, python, small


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
import functools, jax, optax, pydantic
RATE = 0.1
@jax.jit
def helper(x): return x * RATE
class Settings(pydantic.BaseModel):
    level: float = 0.25
def scaled(factor):
    def decorate(function):
        @functools.wraps(function)
        def call(*arguments): return factor * function(*arguments)
        return call
    return decorate
OPTIMIZER = optax.sgd(0.5)
class Learner:
    @classmethod
    def made(cls): return Settings().level + 11, OPTIMIZER
    @scaled(13)
    def bonus(self): return 1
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
        ("0.25", "0.75"),
        ("11", "12"),
        ("13", "14"),
        ("0.5", "0.6"),
    ]
    assert len({key(), *(key(*edit) for edit in edits)}) == len(edits) + 1
    assert key() == key("RATE = 0.1", "# A comment.\nRATE = 0.1")


@pytest.mark.slow
def test_the_key_is_the_same_in_another_process():
    code = (
        "import jaxcur; from tests.helpers import experiment_key\n"
        "from examples.custom_domain import Courier; from examples.neural_cartpole import NeuralQ\n"
        "pole = jaxcur.Gymnax.create('CartPole-v1')\n"
        "tasks = [jaxcur.Task('a', Courier(2), 1), jaxcur.Task('b', pole, 1)]\n"
        "print(experiment_key(jaxcur.Experiment(tasks, 'b', learner=jaxcur.JaxLearner(NeuralQ()))))"
    )
    first, second = (python("-c", code, cwd=ROOT) for _ in range(2))
    assert len(first.stdout) == 33 and first.stdout == second.stdout, first.stderr


def test_a_new_field_on_a_task_changes_no_key(monkeypatch):
    before, added = experiment_key(small()), dataclasses.make_dataclass("Added", ["colour"])
    experiment = small()
    monkeypatch.setitem(jaxcur.Task.__dataclass_fields__, "colour", *dataclasses.fields(added))
    monkeypatch.setattr(jaxcur.Task, "colour", "red", raising=False)
    assert experiment_key(experiment) == before


def steps_to_evaluate(experiment, store, curricula=((), ("plain", "fire"))):
    with jaxcur.Evaluator(experiment, store=store, workers=1) as evaluator:
        results = evaluator.evaluate(curricula)
    with jaxcur.Evaluator(experiment, workers=1) as afresh:
        assert_identical(results, afresh.evaluate(curricula))
    return evaluator.steps


def test_only_what_is_new_is_trained(tmp_path):
    store, base = tmp_path / "store", small()
    assert steps_to_evaluate(base, store) > 0
    more = base.replace(tasks=[jaxcur.Task("extra", grid("..T A.."), 5), *base.tasks])
    assert steps_to_evaluate(more, store) == 0
    assert steps_to_evaluate(base.updated(metrics={"threshold": 100}), store) == 0
    fourth = jaxcur.Evaluator(base).on_trials(range(3, 4))
    fourth.evaluate([(), ("plain", "fire")])
    assert steps_to_evaluate(small(trials=4), store) == fourth.steps


@pytest.mark.parametrize(
    "setting", [lambda: jax.enable_x64(True), lambda: jax.threefry_partitionable(False)]
)
def test_jaxs_settings_count(setting):
    experiment = small()
    before = experiment_key(experiment)
    with setting():
        assert experiment_key(experiment) != before


def test_a_registered_environment_counts_by_its_code(monkeypatch):
    def key(factor):
        class Mine(gymnax.environments.CartPole):
            def step_env(self, *arguments):
                observation, state, reward, *rest = super().step_env(*arguments)
                return observation, state, factor * reward, *rest

        monkeypatch.setitem(gymnax.registration._registry, "Mine", Mine)
        monkeypatch.setattr(gymnax, "registered_envs", [*gymnax.registered_envs, "Mine"])
        task = jaxcur.Task("b", jaxcur.Gymnax.create("Mine"), 10, 20, {"obs2": {}})
        return experiment_key(jaxcur.Experiment([task], "b"))

    assert key(1) == key(1) != key(5)


def pendulum():
    """gymnax has an environment with the same id."""
    task = jaxcur.Task("b", jaxcur.Gymnasium.create("Pendulum-v1"), steps=64, max_steps=8)
    agent = {"kind": "ppo", "hidden": [2], "envs": 2, "horizon": 8}
    return jaxcur.Experiment([task], "b", agent=agent, trials=1)


def test_importing_gymnax_changes_no_key_of_an_experiment_without_it(monkeypatch):
    experiment = pendulum()
    imported = experiment_key(experiment)
    monkeypatch.delitem(sys.modules, "gymnax.registration")
    assert experiment_key(experiment) == imported


def test_results_that_were_stored_under_keys_with_gymnax_are_found():
    keys = lasting_keys(Planner(pendulum()), {})
    run = keys.inputs.stages[-1:]
    earlier = StoreKeys(keys.inputs, with_gymnax=True).key_of(run)
    assert earlier != keys.key_of(run)
    assert stores.keys_in_use(keys, lambda asked: earlier in asked).key_of(run) == earlier
    assert stores.keys_in_use(keys, lambda asked: keys.key_of(run) in asked) is keys


def test_a_librarys_version_counts(monkeypatch):
    experiment = small(learner=jaxcur.PythonLearner(Holding(None)))
    before = experiment_key(experiment)
    monkeypatch.setattr("jaxcur.storage.libraries._installed", lambda package: ["99"])
    assert experiment_key(experiment) != before


class Holding:
    def __init__(self, held, cache_key=None):
        self.held, self.cache_key = held, cache_key

    def start(self, task, rng):
        return 0

    carry = train = start


def test_what_cannot_be_read_is_trained_again_unless_it_has_a_cache_key():
    def key(held, cache_key=None):
        return experiment_key(small(learner=jaxcur.PythonLearner(Holding(held, cache_key))))

    unreadable = (x for x in threading.enumerate())
    with pytest.warns(jaxcur.ResultWarning, match="generator.*cache_key"):
        assert key(unreadable) != key(unreadable)
    assert key(unreadable, "v1") == key(3, "v1") != key(3, "v2")


class Doubling(jaxcur.Sarsa):
    def train(self, *arguments):
        return [(a, c._replace(returns=2 * c.returns)) for a, c in super().train(*arguments)]


def test_a_subclass_of_sarsa_is_itself(tmp_path):
    base = small()
    doubled = base.replace(learner=Doubling(base.tasks))
    assert type(pickle.loads(pickle.dumps(doubled)).learner) is Doubling
    plain, twice = (
        jaxcur.Evaluator(each, store=tmp_path / "store").values([()], "jumpstart")[0]
        for each in (base.replace(learner=jaxcur.Sarsa(base.tasks)), doubled)
    )
    assert twice == pytest.approx(2 * plain)


def test_a_given_sarsa_follows_the_experiments_tasks():
    base = small()
    tasks = [*base.tasks[:-1], jaxcur.Task("both", grid(MAPS["pit"]), 25)]
    given = base.replace(learner=jaxcur.Sarsa(base.tasks)).replace(tasks=tasks)
    results = (
        jaxcur.Evaluator(e).evaluate([["plain"]]) for e in (given, base.replace(tasks=tasks))
    )
    assert_identical(*results)
