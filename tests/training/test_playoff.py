"""The choice of a run's agent, with a learner whose true mean return is known."""

import pickle

import numpy as np
import pytest

import jaxcur
from jaxcur.training import driver, worker_job
from jaxcur.training.folder import read_checkpoint
from jaxcur.training.playoff import MOST_EPISODES, play_off

STEPS, NOISE = 2000, 100


def rising(steps):
    """As on LunarLander: the agent is still improving, by far less than one evaluation's noise."""
    return 83 - 100 * (1 - steps / STEPS)


def peaked(steps):
    return 83 - 200 * abs(steps / STEPS - 0.5)


class Noisy:
    """Its agent is its count of steps. No two agents share any luck."""

    def __init__(self, truth):
        self.truth = truth

    def start(self, task, random):
        return 0

    def carry(self, steps, task):
        return steps

    def train_episodes(self, steps, tasks, random):
        return steps + 5 * len(tasks), [jaxcur.Episode(0.0, 5)] * len(tasks)

    def evaluate(self, steps, task, random, episodes):
        own = np.random.default_rng([steps, random.integers(2**31)])
        return self.truth(steps) + NOISE * own.normal(size=episodes).mean()


def noisy(truth):
    task = jaxcur.Task("land", {}, steps=STEPS, max_steps=5)
    metrics = {"evaluate_steps": 100, "evaluation_episodes": 10}
    learner = jaxcur.PythonLearner(Noisy(truth))
    return jaxcur.Experiment([task], "land", learner=learner, metrics=metrics)


@pytest.mark.parametrize("truth", [rising, peaked])
def test_the_chosen_agent_is_truly_better_than_the_best_evaluated(truth):
    records = jaxcur.train(noisy(truth), "none", trials=100, workers=1).teachers["none"]
    luckiest = [max(record.evaluations, key=lambda each: each.mean_return) for record in records]
    shortfall = 83 - np.mean([truth(record.best.steps) for record in records])
    by_one_evaluation = 83 - np.mean([truth(each.steps) for each in luckiest])
    assert shortfall < 0.75 * by_one_evaluation
    # The race's episodes have no part in the final return. The standard error here is 1.
    errors = [record.final_return - truth(record.best.steps) for record in records]
    assert abs(np.mean(errors)) < 3


def played(means, *, noise=0.0, budget=np.inf, passed=()):
    """Returns the winner, and each agent's episodes. An episode costs one step."""
    rng, episodes = np.random.default_rng(0), dict.fromkeys(means, 0)

    def play(agent, number):
        episodes[agent] += 10
        return rng.normal(means[agent], noise, 10), 10

    return play_off(list(means), play, budget, passed), episodes


def test_a_clear_winner_takes_one_round():
    assert played({1: 0, 2: 50, 3: 10}, noise=1) == (2, {1: 10, 2: 10, 3: 10})


def test_agents_with_the_same_returns_leave_it_to_the_first():
    assert played({7: 1, 3: 1}) == (7, {7: 60, 3: 60})


def close(*, budget=np.inf, passed=()):
    """Agent 4 is the best by a little, and no pair of agents can be told apart."""
    episodes = dict.fromkeys(range(5), 0)

    def play(agent, number):
        episodes[agent] += 10
        return agent + 100.0 * (agent + 1) * np.resize([1, -1], 10), 10

    return play_off(list(episodes), play, budget, passed), list(episodes.values())


def test_the_closest_two_play_the_most_episodes():
    winner, episodes = close()
    assert winner == 4 and episodes[0] < episodes[2] < episodes[3] == episodes[4] == MOST_EPISODES


def test_a_race_keeps_to_its_budget():
    assert close(budget=100) == (4, [10, 10, 20, 30, 30])


@pytest.mark.parametrize(("negligible", "episodes"), [(13.4, 10), (13.2, 20), (6.0, 50)])
def test_it_ends_once_little_can_be_gained(negligible, episodes):
    """Two equal agents differ by ±100, so knowing the better is worth 100 / √(2π(n − 1))."""
    rounds = []

    def play(agent, number):
        rounds.append(number)
        return 100.0 * agent * np.resize([1, -1], 10), 10

    play_off([0, 1], play, np.inf, (), negligible)
    assert 10 * len(set(rounds)) == episodes


def test_an_agent_that_has_passed_loses_only_to_a_clearly_better_one():
    assert close(passed=[0])[0] == 0
    assert played({0: 0, 1: 50}, noise=1, passed=[0])[0] == 1


def test_the_folder_has_the_winner_of_the_run_with_the_best_final_return(tmp_path, no_report):
    training = jaxcur.train(noisy(peaked), "none", trials=4, out=tmp_path, workers=1)
    best = max(training.teachers["none"], key=lambda record: record.final_return)
    assert pickle.loads((tmp_path / "agent.pickle").read_bytes()) == best.best.steps


def test_an_interrupted_run_keeps_its_candidates(tmp_path, monkeypatch, no_report):
    whole = jaxcur.train(noisy(peaked), "none", out=tmp_path / "whole", workers=1)
    monkeypatch.setattr(worker_job, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(worker_job, "_WORK_FOR_A_CHECKPOINT", 0)
    write, run = driver.write_bytes, tmp_path / "parts" / "none-0"

    def interrupted(path, data):
        write(path, data)
        if path.name == "checkpoint.npz" and read_checkpoint(run).record["steps"] >= 0.8 * STEPS:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(driver, "write_bytes", interrupted)
        jaxcur.train(noisy(peaked), "none", out=run.parent, workers=1)
    resumed = jaxcur.train(noisy(peaked), "none", out=run.parent, workers=1)
    assert len(whole.first.playoffs) == 5 and resumed.agent == whole.agent == whole.first.best.steps
    np.testing.assert_equal(resumed.first.to_json(), whole.first.to_json())
