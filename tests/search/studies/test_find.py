import itertools

import numpy as np
import pytest

import jaxcur
from jaxcur.experiments.names import PAPER_SIZED
from jaxcur.search.metrics import METRICS
from jaxcur.search.studies.calibration import calibrate
from tests.helpers import small


class Luck:
    """No curriculum is better than another, but each has its own noise."""

    def start(self, task, rng):
        return 0

    def carry(self, agent, task):
        return agent

    def train(self, agent, task, rng, evaluation):
        agent = int(np.random.default_rng([agent, rng.integers(2**31)]).integers(2**31))
        return agent, jaxcur.Curve([np.random.default_rng(agent).normal()], [1])


def test_held_out_trials_expose_a_lucky_winner():
    tasks = [jaxcur.Task(name, None, 1) for name in "abcdefgz"]
    experiment = jaxcur.Experiment(
        tasks, "z", trials=2, max_length=3, learner=jaxcur.PythonLearner(Luck())
    )
    found = jaxcur.find_curriculum(jaxcur.Evaluator(experiment, workers=1), "jumpstart")
    assert found.value > found.held_out.interval[1] + 0.5
    assert found.held_out.within_noise


@pytest.mark.filterwarnings("ignore:all .* tie")
@pytest.mark.parametrize("name", PAPER_SIZED)
def test_the_papers_searches_run_with_every_metric(name):
    evaluator = jaxcur.Evaluator(jaxcur.load_experiment(name, trials=3))
    for metric in METRICS:
        greedy, depth, parallel = (
            jaxcur.find_curriculum(evaluator, metric, algorithm, held_out_trials=0)
            for algorithm in ("greedy", "depth", "parallel")
        )
        assert depth.value >= greedy.value >= greedy.baseline
        assert (
            parallel.value == evaluator.values([parallel.curriculum], metric)[0] >= greedy.baseline
        )


@pytest.mark.parametrize("name", PAPER_SIZED)
def test_most_seeds_reach_the_threshold_in_all_ten_trials(name):
    (result,) = jaxcur.Evaluator(jaxcur.load_experiment(name, trials=400)).evaluate([()])
    assert (
        np.isfinite(result.per_trial["time_to_threshold"]).reshape(40, 10).all(axis=1).mean() > 0.5
    )


@pytest.mark.slow
def test_mountaincar_is_learned_and_a_curriculum_helps_on_held_out_trials():
    evaluator = jaxcur.Evaluator("mountaincar")
    returns = evaluator.evaluate([()])[0].returns
    assert returns[:, -20:].mean() > returns[:, :20].mean() + 20
    found = jaxcur.find_curriculum(evaluator, "regret", "greedy", budget=8, held_out_trials=20)
    assert found.held_out.verdict == "better"


def test_a_race_undoes_a_lucky_winner():
    class Skill(Luck):
        def train(self, agent, task, rng, evaluation):
            seed, curve = super().train(agent[0] if agent else 0, task, rng, evaluation)
            bonus = 0.7 * (bool(agent) and agent[1] == "d")
            return (seed, task.name), curve._replace(returns=[curve.returns[0] + bonus])

    tasks = [jaxcur.Task(name, None, 1) for name in "abcdefgz"]
    chosen = {False: [], True: []}
    for seed, race in itertools.product(range(8), chosen):
        settings = {"trials": 2, "max_length": 1, "seed": seed}
        experiment = jaxcur.Experiment(
            tasks, "z", learner=jaxcur.PythonLearner(Skill()), **settings
        )
        evaluator = jaxcur.Evaluator(experiment, workers=1)
        found = jaxcur.find_curriculum(evaluator, "jumpstart", race=race, held_out_trials=0)
        chosen[race].append(found.curriculum)
    assert chosen[True].count(("d",)) > chosen[False].count(("d",))


def test_a_users_search_answers_with_the_best_that_it_saw():
    def singles(problem):
        problem.evaluate([[task] for task in problem.tasks])

    table = jaxcur.load_table("gridworld-7")
    found = jaxcur.find_curriculum(table, "regret", singles)
    assert found.value == max(table.values([[task] for task in table.info.sources], "regret"))
    assert (found.evaluations, found.held_out) == (8, None)


def test_calibration_finds_the_first_length_that_converges():
    experiment = small(trials=50)
    task = experiment.by_name["fire"]
    episodes, goal, *_ = calibrate(experiment, task, most=1000, tolerance=0.2)
    assert goal == 0.8 * 195 and episodes > 10
    assert calibrate(experiment, task, most=episodes // 2, tolerance=0.2).episodes is None


def test_calibration_does_not_take_divergence_for_convergence():
    task = jaxcur.Task("car", jaxcur.MountainCar.create(), 10)
    experiment = jaxcur.Experiment([task], "car", trials=3, agent={"alpha": 10})
    found = calibrate(experiment, task, most=100, tolerance=0.2)
    assert (found.episodes, found.diverged) == (None, 3)
