"""`auto` shares its budget among separate agents, and says which of them did best."""

import math

import jax
import numpy as np
import pytest

import jaxcur
from jaxcur.training import worker_job
from jaxcur.training.folder import read_checkpoint
from jaxcur.training.race import Race, Standing, Trend
from jaxcur.xla.dynamic_batching import Batched
from tests.exploration.tasks import Lock, experiment
from tests.training.test_train import PPO, SB3, Climber, ladder, log_of, street

pytestmark = pytest.mark.usefixtures("no_report")


def trend(values):
    found = Trend()
    for steps, value in enumerate(values):
        found.add(steps, value)
    return found


def test_a_trend_is_on_course_if_its_pace_is_enough():
    # Its last third has a mean of 25, and it gains 30 in 30 steps.
    line = trend(np.arange(31.0)).pace()
    assert line.recent.mean == 25
    assert line.is_on_course(25 + 2 * 30, patience=2)
    assert not line.is_on_course(26 + 2 * 30, patience=2)
    assert not Trend().pace().is_on_course(0, 6) and not line.is_on_course(math.nan, 6)


def test_noise_is_seldom_taken_for_a_rise_and_a_rise_is_seen_through_it():
    noises = np.random.default_rng(0).normal(size=(200, 60))
    assert np.mean([trend(noise).pace().is_rising() for noise in noises]) < 0.25
    assert all(trend(noise + 0.1 * np.arange(60)).pace().is_rising() for noise in noises)
    assert not trend([0.3] * 60).pace().is_rising()


def test_a_long_trend_stays_small_and_keeps_its_shape():
    line = trend(np.arange(3001.0))
    assert len(line.points) <= 256 and line.first == 0
    assert line.pace().recent.mean == pytest.approx(2500)


def standing(training, evaluations, goal=1.0, returns=range(10), lengths=range(10)):
    """An agent after 60 intervals of one step, whose curves are straight between these values."""
    own = Standing(1, goal)
    own.steps = 60
    own.training, own.evaluations = (
        trend(np.interp(range(61), np.linspace(0, 60, len(each)), each))
        for each in (training, evaluations)
    )
    own.add_episodes(np.array(returns, float), np.array(lengths, float))
    return own


FAST, SLOW, STUCK, NOTHING = [0, 0.5], [0.2, 0.21], [0.2, 0.2], [0, 0]
FLAT = {"returns": [0] * 10}


@pytest.mark.parametrize(
    ("plain", "taught", "leaders"),
    [
        (standing(FAST, FAST), standing(FAST, FAST), ["plain"]),
        (standing(SLOW, SLOW), standing(FAST, NOTHING), ["taught"]),
        (standing(SLOW, SLOW), standing(STUCK, NOTHING), ["plain"]),
        # Gains in the variants may yet reach the target.
        (standing(SLOW, SLOW), standing(SLOW, NOTHING), ["plain", "taught"]),
        # With no easier tasks than the target's own, only the return counts.
        (standing(SLOW, SLOW), standing(FAST, NOTHING, math.nan), ["plain"]),
        (standing(SLOW, SLOW), standing(FAST, FAST, math.nan), ["plain", "taught"]),
        (standing(STUCK, STUCK), standing(STUCK, NOTHING), ["plain", "taught"]),
        (standing(NOTHING, NOTHING, **FLAT), standing(STUCK, NOTHING), ["taught"]),
    ],
)
def test_who_leads(plain, taught, leaders):
    assert Race({"taught": taught, "plain": plain}, threshold=1).leaders() == leaders


def test_the_exploring_agent_leads_only_while_it_is_ahead_of_its_original():
    others = {"taught": standing(STUCK, NOTHING), "plain": standing(NOTHING, NOTHING, **FLAT)}
    for training, leaders in [([0.3, 0.31], ["exploring"]), ([0.1, 0.11], ["taught"])]:
        race = Race(others | {"exploring": standing(training, NOTHING)}, threshold=1)
        assert race.leaders() == leaders


def test_reliable_solutions_are_trusted_only_while_plain_training_has_no_signal():
    def shares(plain, exploring=(0.1, 0.11), taught=STUCK, *, is_reliable=True):
        agents = {"taught": standing(taught, NOTHING), "exploring": standing(exploring, NOTHING)}
        race = Race(agents | {"plain": plain}, threshold=1, are_solutions_reliable=is_reliable)
        return race.shares(race.leaders())

    flat = standing(NOTHING, NOTHING, **FLAT)
    # The exploring agent is behind its original in each case.
    assert shares(flat) == {"exploring": 1, "taught": 1 / 64, "plain": 1 / 64}
    taught_leads = {"exploring": 1 / 16, "taught": 1, "plain": 1 / 16}
    assert shares(flat, is_reliable=False) == taught_leads
    assert shares(standing(SLOW, SLOW), taught=FAST) == taught_leads
    # Trust does not keep an agent in the lead that has stopped improving.
    assert shares(flat, exploring=(0.1, 0.1), taught=FAST) == taught_leads


@pytest.mark.parametrize(("sticks", "is_reliable"), [(0.0, True), (0.3, False)])
def test_solutions_that_depend_on_chance_are_not_trusted(sticks, is_reliable, monkeypatch):
    told = []

    def race(*arguments, are_solutions_reliable):
        told.append(are_solutions_reliable)
        return Race(*arguments, are_solutions_reliable=are_solutions_reliable)

    monkeypatch.setattr("jaxcur.training.team.Race", race)
    run = jaxcur.train(experiment(Lock(sticks=sticks), 150_000), workers=1).first
    assert "exploring" in run.agents and told[-1] == is_reliable


def explores(agents, threshold=1, *, reports_success=False, is_continuous=False):
    race = Race(agents, threshold)
    return race.needs_exploring(reports_success=reports_success, is_continuous=is_continuous)


def test_it_does_not_explore_while_the_variants_make_progress():
    plain = standing(NOTHING, NOTHING, **FLAT)
    assert not explores({"plain": plain, "taught": standing(FAST, NOTHING)})
    assert explores({"plain": plain, "taught": standing(STUCK, NOTHING)})


def test_continuous_actions_wait_longer_but_only_if_there_is_a_signal():
    agents = {"plain": standing(NOTHING, NOTHING, **FLAT), "taught": standing(STUCK, NOTHING)}
    for agent in agents.values():
        agent.steps = 31
    assert explores(agents) and not explores(agents, is_continuous=True)
    assert explores({"plain": agents["plain"]}, is_continuous=True)


def test_a_dense_reward_is_explored_only_if_it_stalls_and_no_episode_ends_early():
    assert not explores({"plain": standing(STUCK, STUCK)})
    assert not explores({"plain": standing(SLOW, SLOW, lengths=[9] * 10)})
    assert explores({"plain": standing(STUCK, STUCK, lengths=[9] * 10)})


def test_a_task_with_no_threshold_is_not_explored_once_it_may_be_mastered():
    curve, at_the_top = [20, 500, 500, 500], {"returns": [500] * 10, "lengths": [500] * 10}
    assert not explores({"plain": standing(curve, curve, math.nan, **at_the_top)}, math.nan)
    assert explores({"plain": standing(NOTHING, NOTHING, math.nan, **FLAT)}, math.nan)


class Misled(Climber):
    """Only the final task teaches it anything, and every easier one undoes some of that."""

    def train_episodes(self, skill, tasks, random):
        episodes = []
        for task in tasks:
            is_final = task.domain["level"] == 8
            episodes.append(jaxcur.Episode(skill / 200 if is_final else 1.0, 5))
            skill += 1 if is_final else -2
        return skill, episodes

    def evaluate(self, skill, task, random, episodes):
        return skill / 200 + random.normal(0, 0.001)


def test_variants_that_mislead_cost_little_and_the_verdict_says_so():
    setup = ladder(jaxcur.PythonLearner(Misled()))
    found = jaxcur.train(setup, "auto,none,frontier")
    (auto,), (none,), (frontier,) = found.teachers.values()
    assert frontier.solved_at is None and auto.winner == "plain"
    assert none.solved_at < auto.solved_at <= 1.2 * none.solved_at
    assert "Plain training did best" in found.verdict and "may not be needed" in auto.explanation


def test_variants_that_help_get_the_steps_and_all_steps_count(tmp_path):
    found = jaxcur.train(ladder(), out=tmp_path)
    run, lines = found.first, log_of(tmp_path / "auto-0", "training")
    plain, taught = run.agents["plain"], run.agents["taught"]
    assert run.winner == "taught" and 0 < plain.steps < taught.steps / 4
    assert run.solved_at == plain.steps + taught.steps == 5 * sum(x["episodes"] for x in lines)
    assert {name for x in lines if x["agent"] == "plain" for name in x["tasks"]} == {"top"}
    assert f"Plain training had a return of 0 after {plain.steps:,} steps" in found.verdict
    assert found.verdict.endswith("add --teacher=auto,none --trials=10.")


def test_with_no_threshold_a_loser_is_dropped_early():
    for learner, winner, loser in [(Misled, "plain", "taught"), (Climber, "taught", "plain")]:
        setup = ladder(jaxcur.PythonLearner(learner()), total_steps=16_000, threshold=None)
        run = jaxcur.train(setup).first
        assert run.winner == winner and run.agents[loser].steps < run.steps / 5


def test_the_tests_of_all_agents_share_one_error_rate(monkeypatch):
    class Lucky(Climber):
        def evaluate(self, skill, task, random, episodes):
            return float(random.random() < 0.5)

    earlier = []

    def decision(returns, threshold, earlier_tests):
        earlier.append(earlier_tests)
        return False

    monkeypatch.setattr("jaxcur.training.evaluation.decision", decision)
    setup = ladder(jaxcur.PythonLearner(Lucky()), threshold=0.9, evaluation_episodes=1)
    run = jaxcur.train(setup, workers=1).first
    assert {each.agent for each in run.confirmations} == {"plain", "taught"}
    assert earlier == list(range(len(run.confirmations)))


def test_only_a_copy_imitates_and_an_interrupted_race_ends_bit_for_bit(tmp_path, monkeypatch):
    given = experiment(Lock(), 150_000)
    run = jaxcur.train(given, out=tmp_path / "whole", keep_going=True).first
    assert run.winner == "exploring" and run.agents["plain"].latest_return < 0.1
    assert run.steps == run.exploration_steps + sum(each.steps for each in run.agents.values())

    def stop(entry):
        if entry["agent"] == "exploring":
            raise KeyboardInterrupt

    monkeypatch.setattr(worker_job, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(worker_job, "_WORK_FOR_A_CHECKPOINT", 0)
    with pytest.raises(KeyboardInterrupt):
        jaxcur.train(given, out=tmp_path / "parts", keep_going=True, on_log=stop, workers=1)
    assert "exploring" in read_checkpoint(tmp_path / "parts" / "auto-0").record["agents"]
    jaxcur.train(given, out=tmp_path / "parts", keep_going=True)
    whole, parts = (read_checkpoint(tmp_path / name / "auto-0") for name in ("whole", "parts"))
    np.testing.assert_equal(dict(parts.arrays), dict(whole.arrays))
    assert parts.record == whole.record


def test_a_seed_gives_the_same_race_on_one_core_and_on_two(tmp_path):
    setup = street(PPO, 163_840)
    for workers in (1, 2):
        jaxcur.train(setup, out=tmp_path / str(workers), workers=workers, keep_going=True)
    one, two = (tmp_path / name / "auto-0" for name in "12")
    assert log_of(one) == log_of(two)
    steps = [line["steps"] for line in log_of(one, "training")]
    assert len(set(steps)) < len(steps)  # Some round had two agents.
    np.testing.assert_equal(dict(read_checkpoint(one).arrays), dict(read_checkpoint(two).arrays))


@pytest.mark.slow
@pytest.mark.skipif(jax.__version_info__ >= (0, 12), reason="a CPU then takes them one by one")
def test_under_vmap_the_agents_of_all_trials_share_their_calls(monkeypatch):
    setup, sizes, original = street(PPO, 163_840), [], Batched._in_chunks
    setup = setup.replace(learner=jaxcur.PPO(setup.tasks, PPO, batch_size=4))

    def counted(batched, common, rows):
        sizes.append(len(rows))
        return original(batched, common, rows)

    monkeypatch.setattr(Batched, "_in_chunks", counted)
    together = jaxcur.train(setup, trials=2, workers=1, keep_going=True)
    assert max(sizes) > 2  # More than one agent from each trial.
    assert jaxcur.train(setup, workers=1, keep_going=True).first == together.first


@pytest.mark.slow
def test_stable_baselines3_races_and_goes_on(tmp_path):
    pytest.importorskip("stable_baselines3")
    jaxcur.train(street(SB3, 1024), out=tmp_path, keep_going=True)
    run = jaxcur.train(street(SB3, 6400), out=tmp_path, keep_going=True).first
    assert run.agents["plain"].steps > 0
    assert run.steps == 6400 == run.agents["plain"].steps + run.agents["taught"].steps


@pytest.mark.parametrize(
    ("plain_wins", "taught_wins", "leaders"),
    [(0, 0.2, ["plain", "taught"]), (0.1, 0.2, ["plain"]), (0, 0, ["plain"])],
)
def test_without_a_threshold_a_creeping_return_needs_wins_to_lead_alone(
    plain_wins, taught_wins, leaders
):
    plain, taught = standing(SLOW, SLOW), standing(NOTHING, NOTHING)
    plain.wins, taught.wins = plain_wins, taught_wins
    assert Race({"taught": taught, "plain": plain}, math.nan).leaders() == leaders
