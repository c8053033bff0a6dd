"""Both engines against a float64 NumPy learner that is fed the same random numbers."""

import collections
import dataclasses

import jax
import numpy as np
import pytest

import jaxcur
from jaxcur.envs.dynamics import random_key
from jaxcur.learners.sarsa import engines, task_set
from jaxcur.learners.sarsa.engines import DirectEngine, LargeTabulatedEngine, SmallTabulatedEngine
from jaxcur.learners.sarsa.settings import epsilon_schedule
from jaxcur.learners.session import trial_seeds
from scripts.numpy_sarsa import NumpySarsa, World, table_world
from tests.helpers import assert_identical, dude, grid, small, with_sarsa

ENGINES = {
    "state space": ({}, SmallTabulatedEngine),
    "weight space": ({}, LargeTabulatedEngine),
    "direct": ({"engine": "direct"}, DirectEngine),
    "state space, vmap": ({"vmapped": True}, SmallTabulatedEngine),
    "direct, vmap": ({"engine": "direct", "vmapped": True}, DirectEngine),
}


@pytest.fixture(params=[pytest.param(e, marks=[pytest.mark.slow] * ("vmap" in e)) for e in ENGINES])
def on_engine(request, monkeypatch):
    options, kind = ENGINES[request.param]
    if kind is LargeTabulatedEngine:
        monkeypatch.setattr(engines, "MAX_STATE_SPACE", 0)

    def build(experiment):
        experiment = with_sarsa(experiment, **options)
        assert type(experiment.learner._task_set.engine(experiment.final)) is kind
        return experiment

    return build


class Oracle(NumpySarsa):
    """Notes each choice between values so close that float32 may order them another way.

    `forced` maps the number of such a close call to the action to take there.
    """

    def __init__(self, experiment, trial, world=table_world, forced=None):
        super().__init__(experiment, trial, world)
        self.forced, self.close_calls = forced or {}, []

    def choose(self, values, bits, epsilon):
        action = super().choose(values, bits, epsilon)
        return action if bits >> 16 < round(epsilon * 2**16) else self.settle(values, action)

    def best(self, values):
        return self.settle(values, super().best(values))

    def settle(self, values, action):
        # Rounding errors scale with the largest weights. Untried actions tie exactly at 0.
        rounding = 1e-5 * self.tilings * np.abs(self.weights).max()
        close = np.flatnonzero(values.max() - values <= rounding)
        if len(close) == 1 or not values[close].any():
            return action
        self.close_calls.append(close[close != action])
        return self.forced.get(len(self.close_calls) - 1, action)


def stepping_world(task):
    reset, step, observe = (jax.jit(getattr(task.domain, f)) for f in ("reset", "step", "observe"))

    def key(stream, t):
        return random_key(np.array([stream, t], np.uint32))

    def advance(stream, t, state, action):
        state, reward, terminal = step(key(stream, t + 1), state, np.int32(action))
        return state, float(reward), bool(terminal)

    return World(lambda stream: reset(key(stream, 0)), advance, lambda s: np.asarray(observe(s)))


def assert_agrees(experiment, curriculum, world=table_world):
    """Every trial must match in full, if need be with some close calls going the other way."""
    (result,) = jaxcur.Evaluator(experiment).evaluate([curriculum])
    for trial in range(experiment.trials):
        ours = result.returns[trial], result.actions[trial], result.evaluations[trial]
        pending = collections.deque([{}])
        for _ in range(500):
            assert pending, f"no close call explains trial {trial}"
            forced = pending.popleft()
            oracle = Oracle(experiment, trial, world, forced)
            pairs = zip(ours, oracle.run(curriculum), strict=True)
            if all(np.allclose(a, b, rtol=1e-6, atol=0) for a, b in pairs):
                break
            later = list(enumerate(oracle.close_calls))[max(forced, default=-1) + 1 :]
            pending += [forced | {call: action} for call, others in later for action in others]
        else:
            pytest.fail(f"no few close calls explain trial {trial}")
    return result


@pytest.mark.parametrize("trace_decay", [0, 0.5, 0.9, 1])
def test_matches_numpy_for_each_lambda(on_engine, trace_decay):
    experiment = small(episodes=12, trials=8, agent={"lambda": trace_decay})
    assert_agrees(on_engine(experiment), ["fire"])


@pytest.mark.parametrize("transfer", ["subset", "layerwise"])
@pytest.mark.parametrize("curriculum", [["plain", "fire", "pit"], ["pit", "plain", "fire"]])
def test_matches_numpy_through_three_tasks(on_engine, transfer, curriculum):
    assert_agrees(on_engine(small(episodes=8, trials=8, transfer=transfer)), curriculum)


# At λ = 1, the default step size makes Sarsa itself diverge in episodes this long.
@pytest.mark.parametrize("agent", [{"lambda": 0.5}, {"lambda": 0.9}, {"lambda": 1, "alpha": 0.01}])
@pytest.mark.slow
def test_values_match_numpy_after_500_step_episodes_that_time_out(on_engine, agent, monkeypatch):
    # With ε = 1 throughout, the walk does not depend on the values, so no close call can matter.
    monkeypatch.setattr(task_set, "epsilon_schedule", lambda epsilon, episodes: np.ones(episodes))
    monkeypatch.setattr(Oracle, "choose", lambda self, *args: NumpySarsa.choose(self, *args[:2], 1))
    maze = grid(
        "........... .#########. .#F......#. .#.#####.#. .#.T#....#. .####.####. ...A#......"
    )
    task = jaxcur.Task("maze", maze, episodes=4, max_steps=500)
    experiment = on_engine(jaxcur.Experiment([task], "maze", agent=agent))
    learner, seeds = experiment.learner, trial_seeds(0, "maze", range(8))
    ((agents, curve),) = learner.train([learner.start(task, seeds)], task, seeds, None)
    timed_out = 0
    for trial in range(len(seeds)):
        oracle = Oracle(experiment, trial)
        _, actions, _ = oracle.train(task)
        timed_out += actions.count(500)
        assert curve.actions[trial].tolist() == actions
        expected = [oracle.values(oracle.tiles(task, o)) for o in task.listing.observations]
        values = learner.action_values(agents, task)[:, trial]
        np.testing.assert_allclose(values, expected, atol=1e-4 * np.abs(expected).max())
    assert timed_out >= 4


def test_matches_numpy_in_blockdude(on_engine):
    levels = {"hall": "#....# #>..E# ######", "boost": "#.....# #....E# #...### #>.B### #######"}
    tasks = [jaxcur.Task(name, dude(rows), 6) for name, rows in levels.items()]
    assert_agrees(on_engine(jaxcur.Experiment(tasks, "boost", trials=8)), ["hall"])


@pytest.mark.slow
def test_a_slippery_task_is_stepped_and_averages_its_evaluations():
    slippery = jaxcur.Task("ice", grid("F...T ..... A....", slip=0.3), 10)
    experiment = jaxcur.Experiment(
        [small(8).tasks[0], slippery], "ice", trials=4, metrics={"evaluation_episodes": 3}
    )
    assert slippery.transitions is None
    assert type(experiment.active_learner._task_set.engine("ice")) is DirectEngine
    assert_agrees(experiment, ["plain"], stepping_world)


@pytest.mark.slow
def test_matches_numpy_on_continuous_variables():
    tasks = [
        jaxcur.Task(name, jaxcur.MountainCar.create(power=power), 3, 100)
        for name, power in [("strong", 0.02), ("weak", 0.01)]
    ]
    result = assert_agrees(jaxcur.Experiment(tasks, "weak", trials=6), ["strong"], stepping_world)
    assert result.actions.min() < 100


def test_hashed_tiles_bound_the_memory_and_still_learn():
    variables = {"position": {"width": 0.1}, "velocity": {"width": 0.1}}
    task = jaxcur.Task("car", jaxcur.MountainCar.create(power=0.002), 80, 200, variables)
    experiment = jaxcur.Experiment([task], "car", agent={"max_tiles": 100, "alpha": 0.3})
    (weights,) = experiment.active_learner.start(task, trial_seeds(0, "car", [0])).weights
    assert weights.shape == (8 * 64, 1, 3)
    (result,) = jaxcur.Evaluator(experiment).evaluate([()])
    assert result.returns[:, -10:].mean() > result.returns[:, :10].mean() + 40


def test_a_result_does_not_depend_on_the_batch(on_engine):
    experiment = on_engine(small(transfer="layerwise"))
    batch = [(), ("plain",), ("pit", "fire"), ("plain", "fire", "pit"), ("fire",), ("pit",)]
    together = jaxcur.Evaluator(experiment, workers=1).evaluate(batch)
    assert_identical(together, [jaxcur.Evaluator(experiment).evaluate([c])[0] for c in batch])


def test_tasks_of_one_shape_share_a_compilation():
    traces = []

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(frozen=True)
    class Drift:
        speed: np.float32
        actions = ("stay", "go")
        variables = (jaxcur.Variable("x", 0, 1),)

        def reset(self, key):
            return np.float32(0)

        def step(self, key, state, action):
            traces.append(1)
            return state + self.speed * action, -1.0, state > 0.9

        def observe(self, state):
            return jax.numpy.reshape(state, 1)

    def evaluate(speed):
        task = jaxcur.Task("drift", Drift(np.float32(speed)), 5)
        return jaxcur.Evaluator(jaxcur.Experiment([task], "drift")).values([()], "jumpstart")

    slow, traced = evaluate(0.1), len(traces)
    assert evaluate(0.5) > slow
    assert len(traces) == traced


@pytest.mark.parametrize("on_engine", ["state space", "weight space", "direct"], indirect=True)
def test_on_a_cpu_the_whole_loop_is_one_kernel(on_engine, entries):
    jaxcur.Evaluator(on_engine(small())).evaluate([["fire"]])
    assert len(entries) == 2
    assert all("xla_cpu_small_call" in entry and " while(" not in entry for entry in entries)


def test_epsilon_falls_over_the_last_quarter():
    np.testing.assert_allclose(epsilon_schedule(0.1, 8), [0.1] * 6 + [0.05, 0])


@pytest.mark.parametrize(
    ("names", "subset", "layerwise"),
    [
        ("plain fire both", "plain fire both", "plain fire both"),
        ("plain fire pit", "pit", "plain fire pit"),
        ("fire pit both", "pit both", "pit both"),
        ("fire plain", "plain", "plain"),
    ],
)
def test_what_an_agent_remembers(names, subset, layerwise):
    for transfer, expected in [("subset", subset), ("layerwise", layerwise)]:
        learner = small(transfer=transfer).active_learner
        assert learner.remembered(tuple(names.split())) == tuple(expected.split())
