"""What every learner's session owes the training loop: its episodes, and a state to resume from."""

import dataclasses

import gymnasium
import jax
import numpy as np
import pytest

import jaxcur
from jaxcur.envs.stacking import Stack, compiled_forms
from jaxcur.learners.ppo import algorithm
from jaxcur.learners.session import NEVER
from jaxcur.search.execution.jobs import loop_for, train_runs
from jaxcur.search.planning import Planner
from jaxcur.tasks.buffer import TaskBuffer, TaskValue
from tests.helpers import grid, run_of, small
from tests.search.execution.test_stage_loop import Practice

pytestmark = pytest.mark.filterwarnings("ignore:task .b.. the goal is 10 steps away")

PPO = {"kind": "ppo", "envs": 4, "horizon": 16, "hidden": [8]}
AGENTS = {
    "sarsa": {},
    "ppo": PPO,
    "sb3": {"kind": "sb3", "n_steps": 32, "batch_size": 32, "n_epochs": 1, "envs": 2},
}


class Timer(gymnasium.Env):
    """Pays `pay` at each of `length` steps, and counts as a success if that is positive."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length, pay):
        self.length, self.pay = length, pay

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        over = self.time == self.length
        return np.zeros(1, np.float32), self.pay, over, False, {"is_success": self.pay > 0}


def setup(domains, kind, steps=320, **settings):
    if kind == "sb3":
        pytest.importorskip("stable_baselines3")
    tasks = [
        jaxcur.Task(n, d, max_steps=6, steps=steps) for n, d in zip("abz", domains, strict=True)
    ]
    metrics = {"evaluate_steps": steps // 2, "evaluation_episodes": 1}
    return jaxcur.Experiment(tasks, "z", agent=AGENTS[kind], metrics=metrics, **settings)


def maps():
    return [grid(rows) for rows in ("AT", "A.........T", "A.T")]


def loop(experiment, stage, trials=2):
    plan = dataclasses.replace(Planner(experiment).plan(stage), reports_episodes=True)
    return loop_for(Planner(experiment), run_of(experiment, stage, trials=trials), [None], plan)


def advanced(session, steps, tasks=None):
    tasks = tasks or session.start.all_tasks_alike()
    return session.advance(np.full(len(tasks), steps), np.full(len(tasks), NEVER), tasks).ended


def episodes(each, agent=0):
    """Trains a whole stage in two calls. Returns the indices, returns, lengths and successes."""
    length = each.session.start.plan.length
    parts = [advanced(each.session, stop)[agent] for stop in (length // 2, length)]
    fields = ((part.tasks.index, *part[1:4]) for part in parts)
    return list(map(np.concatenate, zip(*fields, strict=True)))


@pytest.mark.parametrize("kind", AGENTS)
@pytest.mark.slow
def test_python_environments_report_each_episode_under_its_own_task(kind):
    domains = [
        jaxcur.Gymnasium.create(Timer, length=n, pay=p) for n, p in [(2, 1), (9, -2), (3, 1)]
    ]
    rows = list(zip(*episodes(loop(setup(domains, kind, steps=64), "a+b"), 1), strict=True))
    assert set(rows) == {(0, 2, 2, 1), (1, -12, 6, 0)}
    assert 128 - 4 * 6 < sum(row[2] for row in rows) <= 128


@pytest.mark.parametrize("kind", AGENTS)
@pytest.mark.slow
def test_compiled_domains_report_their_episodes(kind):
    tasks, returns, lengths, successes = episodes(loop(setup(maps(), kind), "a+b"))
    np.testing.assert_array_equal(returns, 201 * successes - lengths)
    assert successes[tasks == 0].mean() > 0.5 and set(lengths[tasks == 1]) == {6}
    assert not successes[tasks == 1].any() and 640 - 4 * 6 < lengths.sum() <= 640


@pytest.mark.parametrize("kind", ["sarsa", "ppo"])
@pytest.mark.slow
def test_no_episode_is_lost_when_a_log_fills(kind):
    steps = 2 * 64 * 500
    _, _, lengths, _ = episodes(loop(setup(maps(), kind, steps), "a"))
    assert len(lengths) > 4 * algorithm._LOGGED_EPISODES and steps - 24 < lengths.sum() <= steps


@pytest.mark.parametrize("kind", AGENTS)
def test_task_probabilities_reach_each_agent(kind):
    session = loop(setup(maps(), kind), "a+b").session
    first, second = advanced(session, 320, list(map(TaskBuffer.listing, np.eye(2))))
    assert set(first.tasks.index[8:]) == {0} and set(second.tasks.index[8:]) == {1}


class Walk:
    """It pays its `pay` at each step, is a success on passing 2, and ends at 4."""

    actions, variables = ("a", "b"), (jaxcur.Variable("x", 0, 4),)

    def __init__(self, pay=1.0):
        self.pay = pay

    def reset(self, key):
        return np.int32(0)

    def step(self, key, state, action):
        return state + 1, self.pay + np.float32(0), state + 1 == 4, state + 1 == 2

    def observe(self, state):
        return jax.numpy.float32(state)[None]


class RandomWalk(Walk):
    def reset(self, key):
        return jax.random.randint(key, (), 0, 4)


@pytest.mark.parametrize("kind", AGENTS)
@pytest.mark.parametrize("domain", [Walk(), RandomWalk()], ids=["tabulated", "direct"])
def test_any_step_can_report_success(domain, kind):
    jaxcur.check_domain(domain)
    _, _, lengths, successes = episodes(loop(setup([domain] * 3, kind, steps=128), "a"))
    assert successes.tolist() == (lengths > 2).tolist() and successes.any()


def test_a_task_is_a_value_that_reset_receives():
    experiment, values = setup([Walk()] * 3, "ppo"), {"pay": np.float32([2, 5])}
    buffer = TaskBuffer(TaskValue(np.int32([0, 0]), parameters=values), np.full(2, 0.5))
    start = loop(experiment, "a", trials=1).session.start._replace(buffers=[buffer])
    (ended,) = advanced(experiment.base_learner.session(start), 320, [buffer])
    assert set(ended.returns) == {8, 20}
    np.testing.assert_equal(4 * ended.tasks.parameters["pay"], ended.returns)
    with pytest.raises(TypeError, match="only the built-in PPO"):
        buffer.index_probs(1)


def test_reporting_changes_no_learning_and_agrees_with_the_curve():
    experiment = small()
    run = run_of(experiment, "fire", trials=2)
    ((_, _, curve),) = train_runs(
        Planner(experiment), [run], [None], Planner(experiment).plan("fire")
    )
    session = loop(experiment.updated(total_steps=2000), "fire").session
    tasks = session.start.all_tasks_alike()
    first, _ = session.advance(np.full(2, NEVER), np.full(2, 25), tasks).ended
    np.testing.assert_equal(first[1:3], (curve.returns[0], curve.actions[0]))


@pytest.mark.parametrize("kind", AGENTS)
@pytest.mark.slow
def test_a_session_goes_on_from_its_arrays(kind):
    first, second = (loop(setup(maps(), kind), "a+b", trials=1).session for _ in range(2))
    advanced(first, 128)
    second.from_arrays(first.to_arrays())
    if kind == "sb3":  # Its episodes under way start again.
        from jaxcur.learners.sb3.saving import dense_layers

        np.testing.assert_equal(*(dense_layers(each._models[0]) for each in (first, second)))
        assert 192 - 2 * 6 < advanced(second, 320)[0].lengths.sum() <= 192
    else:
        np.testing.assert_equal(*(advanced(each, 320) for each in (first, second)))
        np.testing.assert_equal(first.to_arrays(), second.to_arrays())


def own(learner):
    tasks = [jaxcur.Task(name, 2, steps=40) for name in "az"]
    return jaxcur.Experiment(tasks, "z", learner=learner, metrics={"evaluate_steps": 10})


def test_a_mixtures_evaluation_is_the_mean_of_its_tasks():
    experiment = setup(maps(), "sarsa")
    run = run_of(experiment, "a+b", trials=2)
    (finished,) = train_runs(Planner(experiment), [run], [None], Planner(experiment).plan("a+b"))
    assert finished.curve.returns[:, -1].tolist() == [(200 - 6) / 2] * 2


class Dice(Practice):
    def evaluate(self, skill, task, rng, episodes):
        return rng.random()


def test_each_evaluation_has_new_random_numbers():
    (result,) = jaxcur.Evaluator(own(jaxcur.PythonLearner(Dice())), workers=1).evaluate([[]])
    assert len(np.unique(result.evaluations)) == result.evaluations.size


class Length(Practice):
    """Its skill is the length that its schedule would follow."""

    def advance(self, skill, task, rng, steps):
        return task.steps


def test_a_schedule_spans_what_is_left_of_a_budget():
    experiment = own(jaxcur.PythonLearner(Length()))
    budgeted = jaxcur.Evaluator(experiment.replace(total_steps=100), workers=1)
    assert budgeted.values([["a"]], "max_return") == [100 - 40]


class Unlucky(Practice):
    def start(self, task, rng):
        return rng.random()

    def advance(self, skill, task, rng, steps):
        return 1 / 0


def test_a_failure_names_its_trial_when_others_have_been_promoted():
    experiment = own(jaxcur.PythonLearner(Unlucky()))
    tasks = [dataclasses.replace(experiment.tasks[0], until=0.1), experiment.tasks[1]]
    experiment = experiment.replace(tasks=tasks, trials=40)
    run = run_of(experiment, "a", trials=40)
    session = loop_for(Planner(experiment), run, [None], Planner(experiment).plan("a")).session
    skills = session.evaluate(tasks[0], np.arange(40), np.zeros((40, 2), np.uint32), 1)
    first_behind = int((skills < 0.1).argmax())
    with pytest.raises(jaxcur.TrainingError, match=f"trial {first_behind}: "):
        train_runs(Planner(experiment), [run], [None], Planner(experiment).plan("a"))
    assert first_behind > 0


def test_a_minigrid_mixture_draws_each_tasks_own_levels():
    sizes = {5: 1, 9: 3, 6: 2}
    domains = [jaxcur.MiniGrid.create("Empty-5x5", size=s, levels=n) for s, n in sizes.items()]
    tasks = [jaxcur.Task(str(n), domain, steps=1) for n, domain in enumerate(domains)]
    stack = Stack.of(compiled_forms(tasks, evaluation=False))
    limits = [int(stack.at(row).domain.reset(jax.random.key(row)).limit) for row in range(3)]
    assert limits == [4 * size**2 for size in sizes]
