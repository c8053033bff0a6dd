"""One environment never affects another, a seed repeats it, and each is closed."""

import contextlib
import os
import pathlib
import random
import threading
from typing import ClassVar

import gymnasium
import numpy as np
import psutil
import pytest

import jaxcur
from jaxcur.envs.gymnasium.python_vector_env import PythonVectorEnv
from jaxcur.parallel import open_envs
from jaxcur.storage.migrations import corrections

pytestmark = pytest.mark.usefixtures("no_report")
gym = jaxcur.Gymnasium.create


class Paying(gymnasium.Env):
    """Each of an episode's four steps pays `pay()`."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.zeros(1, np.float32), float(self.pay()), self.time == 4, False, {}

    def pay(self):
        return 1


def in_turn(domains, seeds=(0, 1)):
    """Returns each environment's rewards in an episode, with all of them stepped in turn."""
    with contextlib.ExitStack() as stack:
        envs = [stack.enter_context(domain.make_env()) for domain in domains]
        for env, seed in zip(envs, seeds, strict=False):
            env.reset(seed=seed)
        return np.array([[env.step(0)[1] for env in envs] for _ in range(4)]).T.tolist()


class Configured(Paying):
    def __init__(self, config):
        self.config, self.parts = config, [{"config": config}]

    def pay(self):
        return self.parts[0]["config"]["pay"][0]


CONFIG = {"pay": np.zeros(1)}


class WithClassAttribute(Paying):
    config = CONFIG

    def pay(self):
        return self.config["pay"][0]


@pytest.mark.parametrize(
    ("env", "arguments"),
    [
        (Configured, {"config": CONFIG}),
        (Configured, {"config": CONFIG | {"lock": threading.Lock()}}),
        (lambda: Configured(CONFIG), {}),
        (lambda: Configured({"pay": CONFIG["pay"][:1]}), {}),
        (WithClassAttribute, {}),
    ],
)
def test_a_nested_attribute_changes_no_shared_object(env, arguments):
    final = gym(env, **arguments)
    easier = final.changed({"attributes.config.pay[0]": 3.0})
    assert in_turn([easier, final]) == [[3] * 4, [0] * 4]
    assert CONFIG["pay"] == 0
    assert not easier.recipe.own_process


def test_a_shared_holder_that_cannot_be_copied_is_refused():
    class WithModule(Paying):
        simulator = pathlib

    with pytest.raises(jaxcur.InputError, match="all instances share the module"):
        gym(WithModule, attributes={"simulator.os": 1})
    assert pathlib.os is os


def test_arguments_are_copied_but_callbacks_are_heard():
    class Consuming(Paying):
        def __init__(self, queue, tell):
            self.first, self.tell = queue.pop(), tell

        def pay(self):
            self.tell(self.first)
            return self.first

    class Listener:
        def hear(self, value):
            self.last = value

    queue, listener = [1, 2], Listener()
    domain = gym(Consuming, queue=queue, tell=listener.hear)
    listener.last = None
    assert in_turn([domain, domain]) == [[2] * 4] * 2
    assert (queue, listener.last) == ([1, 2], 2)


class Drawn(Paying):
    def __init__(self, draw):
        self.prize = draw(self)

    def pay(self):
        return self.prize


@pytest.mark.parametrize(
    "draw",
    [
        lambda env: np.random.default_rng().random(),
        lambda env: np.random.rand(),
        lambda env: random.random(),
        lambda env: env.np_random.random(),
    ],
)
def test_a_constructor_draws_alike_each_time_and_leaves_the_programs_generators_alone(draw):
    before = random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
    first, second = in_turn([gym(Drawn, draw=draw), gym(Drawn, draw=draw)])
    assert first == second
    assert before == (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        np.random.get_state()[2],
    )
    assert np.random.default_rng().random() != np.random.default_rng().random()


def test_a_random_lake_is_one_lake():
    first, second = (gym("FrozenLake-v1", map_name=None) for _ in range(2))
    np.testing.assert_array_equal(first.facts.table.terminal, second.facts.table.terminal)
    assert "instances apart" in corrections.of_task(jaxcur.Task("lake", first, 1))


def test_a_constructor_that_cannot_be_made_to_repeat_is_refused():
    with pytest.raises(jaxcur.InputError, match="constructor gives another environment each time"):
        gym(Drawn, draw=lambda env: random.SystemRandom().random())


def test_noise_from_a_generator_that_the_constructor_makes_is_not_frozen():
    class Noisy(Paying):
        def __init__(self):
            self.pay = np.random.default_rng().random

    first, second = in_turn([gym(Noisy)] * 2)
    assert first != second


RNG = np.random.default_rng(0)


class Drawing(Paying):
    def __init__(self, draw, rng=None):
        self.pay = lambda: draw(rng)


@pytest.mark.parametrize(
    "arguments",
    [
        {"draw": lambda _: np.random.normal()},
        {"draw": lambda _: random.random()},
        {"draw": lambda _: RNG.random()},
        {"draw": lambda rng: rng.random(), "rng": np.random.default_rng(0)},
    ],
)
def test_a_shared_generator_follows_each_instances_seed(arguments):
    domain = gym(Drawing, **arguments)
    alone = [in_turn([domain], [seed])[0] for seed in (0, 1)]
    assert in_turn([domain, domain]) == alone
    assert len({*alone[0], *alone[1]}) == 8


def test_an_instance_that_seeds_the_global_generator_gets_that_seeds_numbers():
    class Seeding(Paying):
        def reset(self, *, seed=None, options=None):
            np.random.seed(seed)
            return super().reset(seed=seed)

        def pay(self):
            return np.random.normal()

    expected = [np.random.RandomState(seed).normal(size=4).tolist() for seed in (0, 1)]
    assert in_turn([gym(Seeding)] * 2) == expected


class World:
    position, instances = 0, 0


class Cart(Paying):
    """Pays 1, 2, 3 and 4, unless another instance moves the one world."""

    def reset(self, **options):
        World.position = 0
        return super().reset(**options)

    def pay(self):
        World.position += 1
        return World.position

    def process(self):
        return os.getpid()


class OneAtATime(Cart):
    def __init__(self):
        if World.instances:
            raise RuntimeError("the simulator is in use")
        World.instances += 1

    def close(self):
        World.instances -= 1


@pytest.mark.parametrize("env", [Cart, OneAtATime])
def test_instances_that_share_a_simulator_get_a_process_each(env):
    domain = gym(env)
    assert in_turn([domain, domain]) == [[1, 2, 3, 4]] * 2
    with domain.make_env() as made:
        process = psutil.Process(made.process())
        assert process.pid != os.getpid()
        with pytest.raises(AttributeError, match="time"):
            made.step(0)
    process.wait(30)


def test_instances_that_share_a_file_are_refused(tmp_path):
    class OnDisk(Paying):
        def reset(self, **options):
            (tmp_path / "world").write_text("")
            return super().reset(**options)

        def pay(self):
            with open(tmp_path / "world", "a") as file:
                file.write("x")
                return file.tell()

    with pytest.raises(jaxcur.InputError, match="even from separate processes"):
        gym(OnDisk)


class KeepsArgumentInClass(Paying):
    amount: ClassVar[float] = 0.0

    def __init__(self, amount=0.0):
        KeepsArgumentInClass.amount = amount

    def pay(self):
        return self.amount


@pytest.mark.parametrize("easier", [None, {"amount": [1.0]}, {"amount": jaxcur.Range(1.0, 0.0)}])
def test_another_tasks_constructor_does_not_reach_the_final_task(easier, monkeypatch):
    monkeypatch.setattr("jaxcur.experiments.task_family.RANGE_POINTS", 2)
    tasks = [jaxcur.Task("hard", gym(KeepsArgumentInClass), steps=2048, max_steps=4, easier=easier)]
    if not easier:
        tasks.insert(0, jaxcur.Task("easy", gym(KeepsArgumentInClass, amount=1.0), steps=2048))
    easy, hard = jaxcur.Experiment(tasks, "hard", agent={"kind": "ppo"}).tasks
    assert in_turn([hard.domain, easy.domain]) == [[0] * 4, [1] * 4]


class Counted(Paying):
    """Its episodes last 100 steps. It raises at the step `fails_at` of all instances together."""

    made = closed = steps = fails_at = 0

    def __init__(self):
        Counted.made += 1

    def close(self):
        Counted.closed += 1

    def step(self, action):
        Counted.steps += 1
        if Counted.steps == Counted.fails_at:
            raise KeyError("a fault")
        self.time += 1
        return np.zeros(1, np.float32), float(action), False, self.time == 100, {}


@pytest.mark.slow
def test_steps_are_as_reported_and_all_is_closed_however_a_run_ends(monkeypatch):
    for name in ("made", "closed", "steps", "fails_at"):
        monkeypatch.setattr(Counted, name, 0)
    task = jaxcur.Task("t", gym(Counted), steps=6144, max_steps=100)
    agent, metrics = {"kind": "ppo", "envs": 256, "horizon": 8}, {"evaluate_steps": 2048}
    experiment = jaxcur.Experiment([task], "t", agent=agent, metrics=metrics)
    Counted.steps = 0
    run = jaxcur.train(experiment, "none", workers=1).first
    assert Counted.steps == run.steps + run.evaluation_steps
    assert Counted.closed == Counted.made > 256
    Counted.fails_at = Counted.steps + 3000
    with pytest.raises(jaxcur.TrainingError, match="a fault"):
        jaxcur.train(experiment, "none", workers=1)
    assert Counted.closed == Counted.made


def test_a_pool_learns_to_keep_all_episodes_that_go_on():
    """Callbacks pause one episode at a time, so the pool is not told how many there are."""
    (pool,) = gym(Counted).compiled_form(evaluation=False, max_steps=100).pools
    vector, actions, replayed = PythonVectorEnv([pool], 1), np.zeros(6, np.int32), []
    with open_envs.closed_afterwards():
        for time in range(5):
            before = Counted.steps
            for seed in np.arange(200):
                vector.resume(0, 0, seed, actions[:time], None)
                vector.step(np.array([0]), actions[:1])
                vector.pause(0, seed, actions[: time + 1])
            replayed.append(Counted.steps - before - 200)
    assert replayed[2:] == [0, 0, 0]
