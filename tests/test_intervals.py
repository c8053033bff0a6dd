"""Intervals stay in the possible range, and still cover the true mean."""

import numpy as np
import pytest
from scipy import stats

import jaxcur
from jaxcur.envs.return_bounds import return_bounds
from jaxcur.search.planning import Planner
from jaxcur.search.studies.held_out import metric_bounds
from jaxcur.stats import RATE, UNBOUNDED, confidence_band, mean_and_interval, paired_gain
from tests.search.execution.test_stage_loop import Practice, practice
from tests.training.test_train import Climber, ladder


def wins(count, trials):
    return (np.arange(trials) < count).astype(float)


@pytest.mark.parametrize("bounds", [RATE, UNBOUNDED])
def test_four_wins_in_five(bounds):
    exact = stats.binomtest(4, 5).proportion_ci(method="exact")
    assert mean_and_interval(wins(4, 5), bounds) == (0.8, pytest.approx(exact))
    assert exact == pytest.approx((0.2836, 0.9949), abs=1e-4)


@pytest.mark.parametrize(("loss", "win"), [(-1, 1), (0, 100), (-10, 0)])
def test_wins_and_losses_on_another_scale(loss, win):
    _, interval = mean_and_interval(loss + (win - loss) * wins(4, 5))
    assert interval == pytest.approx(loss + (win - loss) * np.array([0.283582, 0.994949]), abs=1e-4)


@pytest.mark.parametrize("trials", [2, 5, 20, 100])
def test_the_exact_coverage_of_a_rate(trials):
    counts = np.arange(trials + 1)
    low, high = np.transpose([mean_and_interval(wins(n, trials), RATE)[1] for n in counts])
    assert (low[0], high[-1]) == (0, 1) and (low >= 0).all() and (high <= 1).all()
    rates = np.linspace(0, 1, 201)[:, None]
    covered = stats.binom.pmf(counts, trials, rates) * ((low <= rates) & (rates <= high))
    assert covered.sum(axis=1).min() >= 0.95


def test_bounds_cost_no_coverage():
    samples = np.random.default_rng(0).beta(4, 1, (500, 4))
    free, bounded = (
        np.array([mean_and_interval(each, bounds)[1] for each in samples])
        for bounds in (UNBOUNDED, RATE)
    )
    assert (free > 1).any() and bounded.min() >= 0 and bounded.max() == 1
    np.testing.assert_equal(free < 0.8, bounded < 0.8)


def test_a_bound_that_a_sample_passes_is_ignored():
    _, interval = mean_and_interval(np.array([1.0, 2, 3, 4, 5]), (0, 4))
    assert interval == pytest.approx((1.0368, 4.9632), abs=1e-4)


@pytest.mark.parametrize("bounds", [RATE, UNBOUNDED])
def test_a_gain_in_a_rate_is_at_most_one_and_may_be_negative(bounds):
    assert paired_gain(wins(2, 3), wins(0, 3), bounds)[1] == pytest.approx((-0.7676, 1), abs=1e-4)


def test_a_band_around_curves():
    low, high = confidence_band(np.array([[0.1, 0.49], [0.9, 0.51]]), RATE)
    np.testing.assert_allclose([low, high], [[0, 0.3729], [1, 0.6271]], atol=1e-4)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: jaxcur.Gymnasium.create("FrozenLake-v1"), (0, 1)),
        (lambda: jaxcur.Gymnasium.create("CliffWalking-v1"), (-2000, -13)),
        (lambda: jaxcur.Gymnasium.create("CartPole-v1"), (0, 20)),
        (lambda: jaxcur.Gymnasium.create("Pendulum-v1"), UNBOUNDED),
        (jaxcur.MountainCar.create, (-20, -1)),
        (lambda: jaxcur.GridWorld.from_map(["A.T"], slip=0.1), (-20, 199)),
        (lambda: "anything", UNBOUNDED),
    ],
)
def test_the_bounds_of_a_return(make, expected):
    assert return_bounds(jaxcur.Task("t", make(), 1, max_steps=20)) == expected


def test_the_bounds_of_each_metric():
    car = jaxcur.MountainCar.create()
    tasks = [jaxcur.Task("a", car, 3, max_steps=10), jaxcur.Task("z", car, 5, max_steps=21)]
    metrics = {"regret_target": -11, "regret_floor": -21}
    experiment = jaxcur.Experiment(tasks, "z", metrics=metrics)
    expected = {
        "jumpstart": (-21, -1),
        "max_return": (-21, -1),
        "regret": (-1, 1),
        "regret_raw": (-50, 50),
        "success_rate": (0, 1),
        "weak_time_to_threshold": (-105, 0),
        "time_to_threshold": (-135, 0),
        "censored_time_to_threshold": (-135, 0),
    }
    assert {
        name: metric_bounds(Planner(experiment), {name: 1}, ("a",)) for name in expected
    } == expected
    assert metric_bounds(Planner(experiment), {"success_rate": 10, "jumpstart": -1}, ()) == (1, 31)


def test_a_given_scale_bounds_only_a_task_that_has_no_bounds_of_its_own():
    assert practice().experiment.return_bounds == {"end": (0, 100)}
    assert jaxcur.load_experiment("mountaincar").return_bounds == {"standard": (-200, -1)}


class Erratic(Practice):
    def start(self, task, random):
        return random.uniform(40, 75)


def test_a_search_gives_no_negative_steps_and_no_rate_above_one():
    experiment = practice().experiment.replace(learner=jaxcur.PythonLearner(Erratic()))
    evaluator = jaxcur.Evaluator(experiment.updated(metrics={"evaluate_steps": 1}), workers=1)
    found = jaxcur.find_curriculum(evaluator, "weak_time_to_threshold", held_out_trials=2)
    # Student's interval of two trials is over twelve times as wide as their difference.
    low, high = found.censored_held_out.baseline_interval
    assert -35 <= low < high <= 0 and (low == -35 or high == 0)
    rate = found.success_rate
    for low, high in (rate.interval, rate.baseline_interval):
        assert 0 <= low < high <= 1


class Uneven(Climber):
    """Each trial starts with another skill, and wins nine episodes in ten once that is 80."""

    def start(self, task, random):
        return int(random.integers(80))

    def evaluate(self, skill, task, random, episodes):
        return np.mean(random.random(episodes) < 0.9) * (skill >= 80)


def test_train_gives_steps_within_its_budget_and_a_possible_win_rate():
    setup = ladder(jaxcur.PythonLearner(Uneven()), total_steps=2000, threshold=0.5)
    training = jaxcur.train(setup, "auto,uniform", trials=2, workers=1)
    assert training.scores("censored_time_to_threshold")["auto"].interval == (-2000, 0)
    won = round(100 * training.first.final_return)
    exact = stats.binomtest(won, 100).proportion_ci(method="exact")
    assert training.first.final_interval == pytest.approx(exact)
