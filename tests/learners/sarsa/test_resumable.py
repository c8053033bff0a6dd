"""Sarsa(λ) on a budget of steps, in mixtures, and as a saved policy."""

import dataclasses

import jax
import numpy as np
import pytest

import jaxcur
from jaxcur.learners.session import NEVER, SessionStart, trial_seeds
from jaxcur.search.planning import Planner
from tests.helpers import ROOT, agents_after, assert_identical, small, with_sarsa


def agents(experiment, *names):
    return agents_after(experiment, *names, trials=experiment.trials)


def cars(**length):
    powers = {"strong": 0.004, "middle": 0.003, "weak": 0.002}
    tasks = [
        jaxcur.Task(name, jaxcur.MountainCar.create(power), max_steps=200, **length)
        for name, power in powers.items()
    ]
    return jaxcur.Experiment(tasks, "weak", trials=3)


@pytest.mark.parametrize(
    ("plain", "name"), [(small(episodes=8), "fire"), (cars(episodes=3), "strong")]
)
@pytest.mark.slow
def test_pauses_change_no_learning(plain, name):
    paused = plain.updated(total_steps=2000, metrics={"evaluate_steps": 7})
    for ours, theirs in zip(agents(paused, name).weights, agents(plain, name).weights, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3 * abs(theirs).max())


def in_steps(until=None, **settings):
    base = small(**settings)
    tasks = [dataclasses.replace(task.in_steps(1500), until=until) for task in base.tasks[:-1]]
    return base.replace(tasks=[*tasks, base.tasks[-1].in_steps(1500)])


BATCH = [(), ("plain",), ("plain", "fire@0.5"), ("fire+pit",), ("pit", "plain+fire")]


@pytest.mark.parametrize("total", [None, 2500])
@pytest.mark.slow
def test_budgets_are_exact_and_results_do_not_depend_on_the_batch(total):
    experiment = in_steps(until=190, total_steps=total)
    results = jaxcur.Evaluator(experiment).evaluate(BATCH)
    assert_identical(
        results, [jaxcur.Evaluator(experiment, workers=1).evaluate([c])[0] for c in BATCH]
    )
    more = jaxcur.Evaluator(experiment.replace(trials=13)).evaluate(BATCH[3:4])[0]
    np.testing.assert_array_equal(more.evaluations[:3], results[3].evaluations)
    for result in results:
        spent = result.per_trial["final_steps"] + result.per_trial["source_steps"] * bool(total)
        assert spent.tolist() == [total or 1500] * 3
    first = results[1].stages[0]
    assert (
        first.promoted.all()
        and (first.steps < 1500).all()
        and (first.evaluations[:, 0] == -50).all()
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("experiment", "batch"),
    [
        (in_steps(until=190, total_steps=2500, transfer="layerwise"), BATCH),
        (cars(steps=700).updated(metrics={"evaluate_steps": 233}), [("strong+middle",), ()]),
    ],
    ids=["tabulated", "direct"],
)
def test_vmap_learns_what_the_kernel_does(experiment, batch):
    vmapped = with_sarsa(experiment, vmapped=True)
    assert_identical(*(jaxcur.Evaluator(e).evaluate(batch) for e in (vmapped, experiment)))
    pair = (agents(each, *batch[0], experiment.final).weights for each in (vmapped, experiment))
    for ours, theirs in zip(*pair, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * abs(theirs).max())


@pytest.mark.slow
def test_under_vmap_a_round_is_one_session(monkeypatch):
    experiment, sizes = with_sarsa(in_steps(), vmapped=True), []
    original = jaxcur.Sarsa.session

    def counted(learner, start):
        sizes.append((start.plan.tasks[0].name, len(start.parents)))
        return original(learner, start)

    monkeypatch.setattr(jaxcur.Sarsa, "session", counted)
    jaxcur.Evaluator(experiment, workers=1).evaluate([["plain"], ["fire"], ["pit"]])
    assert [size for name, size in sizes if name == "both"] == [3]


@pytest.mark.slow
@pytest.mark.parametrize("experiment", [in_steps(), cars(steps=2000)], ids=["tabulated", "direct"])
def test_under_vmap_weights_do_not_depend_on_the_batch(experiment):
    experiment, weights = with_sarsa(experiment, vmapped=True), []
    learner, plan = experiment.active_learner, Planner(experiment).plan(experiment.final)
    for runs, trials in [(1, 1), (5, 3)]:
        seeds, lengths = trial_seeds(0, "", range(trials)), np.full(runs * trials, plan.length)
        session = learner.session(SessionStart(plan, [None] * runs, seeds, lengths))
        session.advance(lengths, np.full_like(lengths, NEVER), session.start.all_tasks_alike())
        weights.append(session.finish()[0].agents[0].weights[0][:, 0])
    assert weights[0].any()
    np.testing.assert_array_equal(*weights)


def test_until_works_in_episodes():
    base = small(episodes=200)
    tasks = [dataclasses.replace(base.tasks[0], until=190), *base.tasks[1:]]
    promoted, whole = (
        jaxcur.Evaluator(e).evaluate([["plain"]])[0] for e in (base.replace(tasks=tasks), base)
    )
    stage, steps = promoted.stages[0], whole.stages[0].actions.cumsum(axis=1)[:, 9::10]
    assert stage.promoted.all() and (stage.steps < whole.stages[0].steps).all()
    assert all(spent in row for spent, row in zip(stage.steps, steps, strict=True))


@pytest.mark.parametrize("experiment", [in_steps(), cars(steps=6000)], ids=["tabulated", "direct"])
@pytest.mark.slow
def test_a_mixture_learns_each_of_its_tasks(experiment):
    name = "+".join(experiment.sources[-2:])
    evaluator = jaxcur.Evaluator(experiment)
    stage = evaluator.evaluate([[name]])[0].stages[0]
    assert stage.steps.tolist() == [2 * experiment.tasks[0].steps] * 3
    assert stage.evaluations[:, -1].mean() > stage.evaluations[:, 0].mean() + 100
    assert all(weights.any() for weights in agents(experiment, name).weights)


def test_a_task_that_comes_back_has_new_random_numbers_and_its_first_visit_the_old():
    evaluator = jaxcur.Evaluator(small(space={"repeats": True}))
    (once,) = jaxcur.Evaluator(small()).evaluate([["fire"]])
    (thrice,) = evaluator.evaluate([["fire", "pit", "fire"]])
    np.testing.assert_array_equal(thrice.stages[0].returns, once.stages[0].returns)
    assert (thrice.stages[2].returns != once.stages[0].returns).any()
    assert agents(evaluator.experiment, "plain", "fire", "fire").layers == ("plain", "fire")


@pytest.mark.parametrize("agent", [{}, {"max_tiles": 4}], ids=["listed", "hashed"])
def test_the_saved_policy_is_the_agent_that_was_scored(tmp_path, agent):
    evaluator = jaxcur.Evaluator(small(episodes=12, agent=agent, trials=6))
    (result,) = evaluator.evaluate([["plain", "pit"]])
    domain = evaluator.experiment.tasks[-1].domain
    step, observe = jax.jit(domain.step), jax.jit(domain.observe)
    for trial, expected in enumerate(result.evaluations[:, -1]):
        evaluator.save_policy(["plain", "pit"], tmp_path / "agent.npz", trial=trial)
        policy = jaxcur.load_policy(tmp_path / "agent.npz")
        state = domain.reset(None)
        rewards = []
        over = False
        while not over and len(rewards) < 50:
            state, reward, over = step(None, state, policy(observe(state)))
            rewards.append(reward)
        assert sum(rewards) == expected
    with pytest.raises(jaxcur.InputError, match="one observation"):
        policy([1, 2])
    (tmp_path / "agent.npz").write_bytes((tmp_path / "agent.npz").read_bytes()[:-40])
    with pytest.raises(jaxcur.InputError, match="damaged"):
        jaxcur.load_policy(tmp_path / "agent.npz")


def test_a_saved_car_drives_gymnasiums(tmp_path):
    import gymnasium

    jaxcur.Evaluator(cars(episodes=100)).save_policy(["strong"], tmp_path / "car.npz")
    policy, env = jaxcur.load_policy(tmp_path / "car.npz"), gymnasium.make("MountainCar-v0")
    env.unwrapped.force, (seen, _), over = 0.002, env.reset(seed=0), []
    while not any(over):
        seen, _, *over, _ = env.step(policy(seen))
    assert over[0]


def test_a_policy_file_of_format_1_opens():
    """Never rewrite it. Its agent has learned the map A...T, and sees where the treasure is."""
    policy = jaxcur.load_policy(ROOT / "tests" / "learners" / "policy-format-1.npz")
    assert [policy([distance, 0]) for distance in (4, 3, 2, 1)] == [2] * 4
