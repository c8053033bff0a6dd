"""The sequential test, by simulation: a run evaluates 20 episodes again and again."""

import numpy as np
import pytest

import jaxcur
from jaxcur.training.evaluation import decision
from tests.training.test_train import Climber, ladder

RUNS = 200


def simulated(draw, threshold, evaluations):
    """Returns the evaluation at which it is solved, or else 0, and the episodes of its tests."""
    tests = episodes = 0
    for evaluation in range(1, evaluations + 1):
        if draw().mean() < threshold - 1e-9:
            continue
        returns = draw()
        while (passed := decision(returns, threshold, tests)) is None:
            returns = np.append(returns, draw())
        tests, episodes = tests + 1, episodes + len(returns)
        if passed:
            return evaluation, episodes
    return 0, episodes


def runs(chance, threshold, evaluations):
    rng = np.random.default_rng(0)

    def draw():
        return (rng.random(20) < chance).astype(float)

    return np.array([simulated(draw, threshold, evaluations) for _ in range(RUNS)]).T


@pytest.mark.parametrize("threshold", [0.3, 0.5, 0.8, 0.95, 1])
@pytest.mark.parametrize("evaluations", [30, pytest.param(300, marks=pytest.mark.slow)])
def test_an_agent_just_below_the_threshold_is_seldom_called_solved(threshold, evaluations):
    solved_at, _ = runs(threshold - 0.05, threshold, evaluations)
    assert (solved_at > 0).mean() <= 0.05


@pytest.mark.parametrize("threshold", [0.3, 0.5, 0.8, 0.95])
def test_an_agent_just_above_it_is_confirmed_promptly(threshold):
    solved_at, episodes = runs(threshold + 0.05, threshold, 30)
    assert solved_at.all() and np.median(solved_at) <= 2 and np.median(episodes) <= 300


class Fixed(Climber):
    def evaluate(self, skill, task, random, episodes):
        return float(np.mean(random.random(episodes) < 0.75))


def test_a_run_reports_an_unbiased_return_and_spends_little_on_tests():
    setup = ladder(jaxcur.PythonLearner(Fixed()), total_steps=20_000, threshold=0.8)
    records = jaxcur.train(setup, "none", trials=10, workers=1).teachers["none"]
    assert not any(record.solved_at for record in records)
    assert np.mean([record.candidates[0].measured.mean_return for record in records]) > 0.85
    assert np.mean([record.final_return for record in records]) == pytest.approx(0.75, abs=0.04)
    assert sum(r.final_interval[0] <= 0.75 <= r.final_interval[1] for r in records) >= 8
    steps = [5 * sum(each.episodes for each in record.confirmations) for record in records]
    assert np.mean(steps) < 0.3 * 20_000
