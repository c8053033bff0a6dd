import numpy as np
import pytest

import jaxcur
from jaxcur.experiments.settings import MetricSettings
from jaxcur.search.experiment_info import ExperimentInfo
from jaxcur.search.metrics import metrics_of, summarize
from jaxcur.search.results.held_out_scores import HeldOut
from jaxcur.stats import mean_and_interval, mean_over_trials
from jaxcur.tasks.target import Goals
from tests.helpers import small

CURVE = jaxcur.Curve(
    returns=np.array([[-10.0, -6, -2, 0, 0], [-10, -10, -10, -10, -5]]),
    actions=np.array([[9, 7, 5, 3, 1], [9, 9, 9, 9, 4]]),
    evaluations=np.array([[-4.0, 0, -1], [-10, -10, -3]]),
)
OUTLINE = ExperimentInfo("", (), "end", 0, 2, 0, "", {}, most_steps=(50,))


def metrics(**changes):
    settings = {"regret_target": 0, "regret_floor": -10, "threshold": 0} | changes
    return metrics_of(summarize(CURVE, Goals(2, 2, **settings)), np.array([100, 200]), OUTLINE)


def test_each_metric():
    expected = {
        "jumpstart": [-8, -10],
        "regret": [-0.36, -0.9],
        "regret_raw": [-18, -45],
        "max_return": [0, -3],
        "time_to_threshold": [-124, -np.inf],
        "weak_time_to_threshold": [-24, -np.inf],
        "source_steps": [100, 200],
        "final_steps": [25, 40],
        "success_rate": [1, 0],
        "censored_time_to_threshold": [-124, -250],
    }
    np.testing.assert_equal(metrics(), expected)


def test_the_last_phase_follows_the_last_episode():
    assert metrics(threshold=-4)["weak_time_to_threshold"].tolist() == [-16, -40]


def test_regret_is_zero_when_the_floor_is_the_target():
    assert metrics(regret_floor=0)["regret"].tolist() == [0, 0]


def test_defaults_come_from_the_final_task():
    assert small(metrics={}).goals == Goals(10, 10, 194, -1 - 250 - 500 * 48, 194)


def test_equal_totals_tie_in_any_order():
    assert mean_over_trials(np.array([[0.1, 0.2, 0.3], [0.3, 0.2, 0.1]])).tolist() == [0.2, 0.2]


def test_students_interval():
    mean, interval = mean_and_interval(np.array([1.0, 2, 3, 4, 5]))
    assert (mean, *interval) == pytest.approx((3, 1.0368, 4.9632), abs=1e-4)


def test_mixes_and_functions():
    evaluator, curricula = jaxcur.Evaluator(small()), [(), ("fire",)]
    jumpstart, regret = (np.array(evaluator.values(curricula, m)) for m in ("jumpstart", "regret"))
    mixed = evaluator.values(curricula, {"Jumpstart": 0.5, "regret": 100, "time-to-threshold": 0})
    assert mixed == pytest.approx(0.5 * jumpstart + 100 * regret)
    assert evaluator.values(curricula, lambda r: r.returns[:, :10].mean(1)) == pytest.approx(
        jumpstart
    )
    assert evaluator.values(curricula, lambda r: len(r.curriculum)) == [0, 1]
    with pytest.raises(jaxcur.InputError, match="one for each trial"):
        evaluator.values(curricula, lambda result: result.returns)


@pytest.mark.parametrize(
    ("given", "metric", "setting"),
    [
        ({}, "regret_raw", "regret_target"),
        ({"regret_target": -100}, "regret", "regret_floor"),
        ({}, "time_to_threshold", "threshold"),
    ],
)
def test_a_metric_asks_for_what_cannot_be_computed(given, metric, setting):
    evaluator = jaxcur.Evaluator(
        jaxcur.load_experiment("mountaincar", metrics=MetricSettings(**given))
    )
    with pytest.raises(jaxcur.InputError, match=f"{metric} needs {setting}"):
        jaxcur.find_curriculum(evaluator, metric)
    assert evaluator.steps == 0


@pytest.mark.parametrize(
    ("gains", "verdict", "has_interval"),
    [
        ([5, 5], "unclear", False),
        ([5] * 6, "better", False),
        ([0] * 100, "unclear", True),
        ([4, 5, 6], "better", True),
        ([-4, -5, -6], "worse", True),
        ([-1, 0, 9], "unclear", True),
    ],
)
def test_verdicts(gains, verdict, has_interval):
    fresh = HeldOut.of(np.array(gains, float), np.zeros(len(gains)))
    assert (fresh.verdict, fresh.within_noise) == (verdict, verdict != "better")
    assert np.isfinite(fresh.gain_interval).all() == has_interval


def test_a_target_below_the_worst_return_gives_regret_no_scale():
    with pytest.warns(jaxcur.ResultWarning, match="below the worst return"):
        evaluator = jaxcur.Evaluator(small(metrics={"regret_target": -100_000}))
    assert np.isnan(evaluator.evaluate([()])[0].metrics["regret"])
    with pytest.raises(jaxcur.InputError, match="regret needs regret_floor"):
        evaluator.values([()], "regret")
