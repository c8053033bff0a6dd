"""What every learner's session owes the training loop: its episodes, and a state to resume from."""

import dataclasses
import itertools
import pickle

import gymnasium
import jax
import numpy as np
import pytest

import jaxcur
from jaxcur.envs.stacking import Stack, compiled_forms
from jaxcur.learners.ppo import algorithm
from jaxcur.learners.session import NEVER
from jaxcur.search.execution.runs import loop_for, train_runs
from jaxcur.search.execution.stage_loop import Advanced, Evaluated
from tests.helpers import grid, run_of, small
from tests.training.test_loop import OnlyTrain, Practice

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


def loop(experiment, stage, **changes):
    plan = dataclasses.replace(experiment.plan(stage), record_episodes=True, **changes)
    return loop_for(experiment, run_of(experiment, stage, trials=2), [None], plan)


def episodes(events, agent=0):
    parts = [event.ended[agent] for event in events if isinstance(event, Advanced)]
    return [np.concatenate(field) for field in zip(*parts, strict=True)][:4]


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
    session.set_task_probs(np.array([[1.0, 0], [0, 1]]))
    first, second = session.advance(np.full(2, 320), np.full(2, NEVER)).ended
    assert set(first.tasks[8:]) == {0} and set(second.tasks[8:]) == {1}


def test_recording_changes_no_learning_and_agrees_with_the_curve():
    experiment = small()
    whole = loop(experiment, "fire")
    recorded, ((_, _, curve),) = episodes(whole), whole.finish()
    np.testing.assert_equal(recorded[1:3], [curve.returns[0], curve.actions[0]])
    paused = experiment.updated(total_steps=2000, metrics={"evaluate_steps": 70})
    np.testing.assert_equal(episodes(loop(paused, "fire"))[:3], recorded[:3])


def own(learner):
    tasks = [jaxcur.Task(name, 2, steps=40) for name in "az"]
    return jaxcur.Experiment(tasks, "z", learner=learner, metrics={"evaluate_steps": 10})


@pytest.mark.filterwarnings("ignore:without `advance`")
def test_a_users_learner_reports_episodes_only_if_it_has_them():
    events = list(loop(own(jaxcur.PythonLearner(Practice())), "a"))
    assert [type(event) for event in events] == [Evaluated, Advanced] * 4 + [Evaluated]
    assert events[1].ended is None and events[2].returns.tolist() == [[20], [20]]
    assert episodes(loop(own(jaxcur.PythonLearner(OnlyTrain())), "a"))[1].tolist() == [
        *range(10, 90, 10)
    ]


class Noisy(Practice):
    def start(self, task, rng):
        return [0.0]

    def advance(self, skill, task, rng, steps):
        skill[0] += rng.random()
        return skill

    def evaluate(self, skill, task, rng, episodes):
        return skill[0]


@pytest.mark.parametrize(
    ("make", "stage"),
    [
        (lambda: setup(maps(), "sarsa", total_steps=400), "(teacher)"),
        (lambda: setup(maps(), "ppo", total_steps=1280), "(teacher)"),
        (lambda: own(jaxcur.PythonLearner(Noisy())), "a"),
        (lambda: own(jaxcur.JaxLearner(Practice(), batch_size=2)), "a"),
        (small, "fire"),
    ],
    ids=["sarsa", "ppo", "python", "jax", "whole episodes"],
)
@pytest.mark.slow
def test_a_loop_resumes_exactly_after_any_event(make, stage):
    experiment = make()
    unbroken, events, snapshots = loop(experiment, stage), [], []
    for event in unbroken:
        events.append(event)
        snapshots.append(unbroken.snapshot())
    for done in sorted({0, 1, 2, len(events) // 2, len(events) - 1} & set(range(len(events)))):
        resumed = loop(experiment, stage)
        resumed.restore(pickle.loads(pickle.dumps(snapshots[done])))
        np.testing.assert_equal(list(resumed), events[done + 1 :])
        np.testing.assert_equal(resumed.finish()[0].curve, unbroken.finish()[0].curve)


def test_stable_baselines_resumes_with_its_weights_and_its_count_of_steps():
    experiment = setup(maps(), "sb3")
    from jaxcur.learners.sb3.saving import dense_layers

    first, second = loop(experiment, "a"), loop(experiment, "a")
    list(itertools.islice(first, 2))
    second.restore(pickle.loads(pickle.dumps(first.snapshot())))
    weights = [dense_layers(each.session._models[0]) for each in (first, second)]
    np.testing.assert_equal(*weights)
    left = 320 - 2 * 64  # Two rollouts fit before the first stop.
    assert left - 2 * 6 < episodes(second)[2].sum() <= left


def test_a_mixtures_evaluation_is_the_mean_of_its_tasks():
    mixture = loop(setup(maps(), "sarsa"), "a+b")
    *_, last = mixture
    assert last.returns.tolist() == [[200, -6]] * 2
    assert mixture.finish()[0].curve.returns[:, -1].tolist() == [97, 97]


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


def test_a_schedule_spans_what_is_left_of_a_budget_and_all_of_a_task_that_is_cut_short():
    experiment = own(jaxcur.PythonLearner(Length()))
    budgeted = jaxcur.Evaluator(experiment.replace(total_steps=100), workers=1)
    assert budgeted.values([["a"]], "max_return") == [100 - 40]
    source = jaxcur.Evaluator(experiment, workers=1).trial_source("max_return")
    (cut,) = source.first_quarter([((), 0)])
    assert (cut.value, *cut.steps.values()) == (40, 10)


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
    events = loop_for(experiment, run, [None], experiment.plan("a"))
    first_behind = int((next(iter(events)).returns < 0.1).argmax())
    with pytest.raises(jaxcur.TrainingError, match=f"trial {first_behind}: "):
        train_runs(experiment, [run], [None], experiment.plan("a"))
    assert first_behind > 0


def test_a_minigrid_mixture_draws_each_tasks_own_levels():
    sizes = {5: 1, 9: 3, 6: 2}
    domains = [jaxcur.MiniGrid.create("Empty-5x5", size=s, levels=n) for s, n in sizes.items()]
    tasks = [jaxcur.Task(str(n), domain, steps=1) for n, domain in enumerate(domains)]
    stack = Stack.of(compiled_forms(tasks, evaluation=False))
    limits = [int(stack.at(row).domain.reset(jax.random.key(row)).limit) for row in range(3)]
    assert limits == [4 * size**2 for size in sizes]
