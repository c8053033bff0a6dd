"""The teacher `explore`, and `auto` where it turns to exploring."""

import dataclasses
import json
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcur
from jaxcur.exploration import cell_archive, solutions
from jaxcur.exploration.cell_archive import Cells, binned, cell_keys
from jaxcur.exploration.schedule import ExplorationSchedule, WaitingSchedule
from jaxcur.exploration.simulator import Path
from jaxcur.storage.archive import within
from jaxcur.training import worker_job
from jaxcur.training.folder import read_checkpoint
from jaxcur.training.loop import TrainingLoop, diagnosis
from jaxcur.training.settings import LoopSettings, for_training
from jaxcur.training.team import Team
from tests.exploration.tasks import LOCK_SOLUTION, Corridor, Lock, Locked, Treacherous, experiment
from tests.training.test_train import log_of, street


def test_explore_and_auto_solve_what_plain_training_cannot(tmp_path):
    found = jaxcur.train(experiment(Lock(), 300_000), "explore,auto,none", out=tmp_path)
    explore, auto, none = (records[0] for records in found.teachers.values())
    assert explore.solved_at and auto.solved_at and none.final_return < 0.1
    assert 0 < explore.exploration_steps < explore.steps and none.exploration_steps == 0
    assert explore.exploration.latest["actions"][-12:] == LOCK_SOLUTION
    entries = log_of(tmp_path / "auto-0", "training")
    assert sum(entry.get("exploration_steps", 0) for entry in entries) == auto.exploration_steps
    assert not any("exploration_steps" in entry for entry in entries[:3])
    page = (tmp_path / "report.html").read_text()
    assert "a b b a b b a b b a b b</code>" in page and (tmp_path / "solution-cost.pdf").exists()


@pytest.mark.parametrize("shape", [(4, 1, 16), (4, 16, 8)])
def test_examples_come_from_the_drawn_solutions_laid_end_to_end(shape):
    steps = [100 * number + np.arange(length) for number, length in enumerate([3, 1, 7, 20])]
    shown = [solutions.Solution(-own[:, None], own, 0) for own in steps]
    inputs, actions, firsts = solutions.examples(shown, shape, np.random.default_rng(0))

    rng = np.random.default_rng(0)
    joined = np.concatenate([steps[number] for number in rng.integers(4, size=128)])
    if shape[1] == 1:
        expected = joined[rng.integers(len(joined), size=shape)]
    else:  # Each row reads on from the start of every sixteenth solution.
        starts = np.flatnonzero(joined % 100 == 0)[::16]
        expected = joined.take(np.arange(64).reshape(4, 16, 1) + starts, mode="wrap")
    np.testing.assert_array_equal(actions, expected)
    np.testing.assert_array_equal(inputs[..., 0], -expected)
    np.testing.assert_array_equal(firsts, expected % 100 == 0)


def test_a_long_solution_is_not_copied_for_each_time_that_it_is_drawn():
    solution = solutions.Solution(np.zeros((50_000, 5), np.float32), np.zeros(50_000, np.int32), 0)
    tracemalloc.start()
    try:
        solutions.examples([solution], (32, 1, 128), np.random.default_rng(0))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 3 * solution.inputs.nbytes


def test_a_simulator_with_chance_is_solved():
    loop = loop_of(experiment(Lock(sticks=0.2), 300_000))
    list(loop.run(keep_going=False))
    assert loop.record.solved_at and loop.team.exploration.schedule.has_chance


@dataclasses.dataclass(frozen=True)
class Dials(Lock):
    """Each step needs both dials in a narrow range, which a spread of 1 seldom hits."""

    actions = ("left", "right")
    action_bounds = ((-1.0, -1.0), (1.0, 1.0))

    def step(self, key, state, action):
        is_right = (abs(action - jnp.array([0.4, -0.4])) < 0.4).all()
        place = state["place"] + is_right
        won = place == self.length
        return state | {"place": place}, 1.0 * won, won | ~is_right, won


@pytest.mark.slow
def test_continuous_actions_are_learned_where_their_first_spread_never_wins():
    assert jaxcur.train(experiment(Dials(), 300_000), "explore").first.solved_at


def test_a_demonstration_with_no_spread_leaves_ppo_some():
    given, rng = experiment(Dials(), 10_000, initial_std=2.0), np.random.default_rng(0)
    inputs = given.base_learner.inputs(given.tasks[0], np.zeros((1, 1)), np.empty((1, 0)))
    shown = [solutions.Solution(inputs, np.zeros((1, 2), np.float32), np.inf)]
    agent = loop_of(given).team.first.session
    for fits_spread, expected in [(False, 2), (True, 0.2)]:
        agent.imitate(solutions.examples(shown, (32, 1, 128), rng), 32, fits_spread=fits_spread)
        assert np.exp(agent.current_weights().log_std) == pytest.approx([expected] * 2)


@dataclasses.dataclass(frozen=True)
class CuedLock(Lock):
    """Its last action is shown at the start alone, and any wrong action loses."""

    @property
    def variables(self):
        return [*super().variables, jaxcur.Variable.categorical("cue", 3)]

    def reset(self, key):
        return jnp.int32(0), jax.random.randint(key, (), 0, 2)

    def step(self, key, state, action):
        place, cue = state
        is_right = action == jnp.where(place == 9, cue, place**2 % 3)
        won = is_right & (place == 9)
        return (place + 1, cue), 1.0 * won, won | ~is_right, won

    def observe(self, state):
        return jnp.stack([state[0], jnp.where(state[0] == 0, state[1], 2)])


@pytest.mark.slow
def test_imitation_alone_trains_a_memory():
    given = experiment(CuedLock(), 10_000, memory=16, learning_rate=0.01)
    task, rng, shown = given.tasks[0], np.random.default_rng(0), []
    for cue in range(2):
        variables = np.column_stack([range(10), [cue] + [2] * 9])
        inputs = given.base_learner.inputs(task, variables, np.empty((10, 0)))
        shown.append(solutions.Solution(inputs, np.int32([*LOCK_SOLUTION[:9], cue]), 1))
    agent = loop_of(given).team.first.session
    for _ in range(15):
        agent.imitate(solutions.examples(shown, (32, 16, 8), rng), 32)
    assert agent.episode_returns(task, np.uint32([0, 0]), 100).mean() > 0.9


def test_without_success_it_looks_for_higher_returns():
    class Unreported(Lock):
        def step(self, key, state, action):
            after, reward, terminal, _ = super().step(key, state, action)
            return after, reward - 0.001 * action, terminal

    record = jaxcur.train(experiment(Unreported(), 200_000, threshold=None), "explore").first
    assert record.final_return > 0.8


def test_auto_is_none_where_training_has_a_signal():
    found = jaxcur.train(experiment(Lock(3), 163_840), "auto,none", keep_going=True)
    (auto,), (none,) = found.teachers.values()
    assert auto.exploration_steps == 0 and auto.evaluations == none.evaluations


@pytest.mark.parametrize(
    "agent",
    [
        {},
        *(pytest.param(state, marks=pytest.mark.slow) for state in ({"memory": 4}, {"history": 2})),
    ],
)
def test_an_interrupted_run_ends_bit_for_bit(agent, tmp_path, monkeypatch):
    given = experiment(Lock(sticks=0.2), 100_000, **agent)
    jaxcur.train(given, "explore", out=tmp_path / "whole", keep_going=True)

    def stop(entry):
        if entry["steps"] > 45_000:
            raise KeyboardInterrupt

    monkeypatch.setattr(worker_job, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(worker_job, "_WORK_FOR_A_CHECKPOINT", 0)
    with pytest.raises(KeyboardInterrupt):
        jaxcur.train(given, "explore", out=tmp_path / "parts", keep_going=True, on_log=stop)
    halfway = read_checkpoint(tmp_path / "parts" / "explore-0")
    assert halfway.record["exploration"]["solutions"] and not halfway.is_last
    jaxcur.train(given, "explore", out=tmp_path / "parts", keep_going=True)
    whole, parts = (read_checkpoint(tmp_path / name / "explore-0") for name in ("whole", "parts"))
    np.testing.assert_equal(dict(parts.arrays), dict(whole.arrays))
    assert parts.record == whole.record and 99_328 - 1024 < whole.record["steps"] <= 99_328


def loop_of(given):
    return TrainingLoop(Team(for_training(given), LoopSettings(), "explore", 0))


def test_the_schedule_does_not_depend_on_when_it_hears_of_episodes():
    rng = np.random.default_rng(0)
    episodes = rng.normal(size=1000), rng.integers(1, 99, 1000), rng.random(1000) < 0.3
    whole, parts = (WaitingSchedule(waits=True) for _ in range(2))
    for schedule, count in (whole, 1), (parts, 7):
        for _ in range(20):
            for told in zip(*(np.array_split(x, count) for x in episodes), strict=True):
                schedule.tell(*told)
            schedule.end_interval(0, knows_success=True)
    np.testing.assert_equal(vars(whole), vars(parts))


def test_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(cell_archive, "MOST_CELLS", 4)
    monkeypatch.setattr(solutions, "MOST_SOLUTIONS", 3)
    kept, pick = [], cell_archive.CellArchive.pick
    monkeypatch.setattr(
        cell_archive.CellArchive,
        "pick",
        lambda own, rng: (pick(own, rng), kept.append(len(own.cells)))[0],
    )
    loop = loop_of(experiment(Lock(8), 50_000))
    list(loop.run(keep_going=True))
    saved = within("exploration/solutions/", loop.checkpoint(0).arrays)
    assert loop.record.exploration.solutions > 3 == len(saved["lengths"]) and max(kept) == 4


def test_an_unsolved_run_says_which_part_is_stuck():
    assert "stuck at finding" in jaxcur.train(experiment(Lock(13), 50_000, 12), "explore").verdict
    slow = experiment(Lock(), 60_000, learning_rate=1e-7)
    assert "stuck at learning from" in jaxcur.train(slow, "explore").verdict


def test_a_run_whose_taught_agent_is_ahead_is_explained_by_its_teacher():
    given = experiment(Lock(), 200_000, learning_rate=1e-7)
    task = dataclasses.replace(given.tasks[0], easier={"length": [4, 8]})
    team = Team(for_training(given.replace(tasks=[task])), LoopSettings(), "auto", 0)
    loop = TrainingLoop(team)
    list(loop.run(keep_going=False))
    record = loop.record
    assert "exploring" in record.agents
    record.best = record.best._replace(agent="taught")  # No agent has learned, so they are tied.
    assert "stuck at learning from" in diagnosis(team, record)
    record.agents["taught"].latest_return = 0.5
    assert "solutions" not in diagnosis(team, record)
    assert "length" in diagnosis(team, record)


@pytest.mark.slow
def test_a_python_environment_with_noise_and_no_bounds_is_solved_and_resumed(tmp_path):
    given = experiment(Corridor, 300_000, 80, 0.8)
    first = jaxcur.train(given, "explore", out=tmp_path, total_steps=25_000).first
    record = jaxcur.train(given, "explore", out=tmp_path).first
    assert first.exploration.way_back == "snapshots" and first.exploration_steps
    assert record.solved_at and record.exploration.solutions >= first.exploration.solutions


@pytest.mark.slow
def test_replays_are_counted_and_fit_the_budget(monkeypatch):
    loop = loop_of(experiment(Locked, 30_000, 80))
    loop.team.exploration._explorer  # noqa: B018  The test of snapshots is no part of a run.
    taken, step = [], Corridor.step
    monkeypatch.setattr(Corridor, "step", lambda *given: taken.append(1) or step(*given))
    list(loop.run(keep_going=True))
    record = loop.record
    assert record.exploration.way_back == "replays from the seed" and record.steps <= 30_000
    assert len(taken) == record.steps + record.evaluation_steps


@pytest.mark.slow
def test_a_false_way_back_is_found_out_and_never_learned_from():
    loop = loop_of(experiment(Treacherous, 60_000, 150))
    assert loop.team.exploration._explorer.simulator.way_back == "snapshots"
    list(loop.run(keep_going=True))
    assert loop.record.exploration.way_back == "replays from the seed"
    kept = loop.team.exploration._solutions.better_than(0)
    assert kept and all((each.inputs[:, 0] > 3000).sum() >= 29 for each in kept)


def test_what_cannot_explore_is_refused_with_the_reason():
    class Unseeded(Corridor):
        def _seen(self):
            return np.random.default_rng().normal(size=24)

    with pytest.warns(jaxcur.ResultWarning, match="same seed"):
        unseeded = experiment(Unseeded, 10_000)
        with pytest.raises(jaxcur.InputError, match="no sound way back"):
            jaxcur.train(unseeded, "explore")
    with pytest.raises(jaxcur.InputError, match="a learner that can imitate"):
        jaxcur.train(street({}, 1000), "explore")
    with pytest.raises(jaxcur.InputError, match=r"only jaxcur\.train"):
        jaxcur.Teacher({"size": [1, 2]}, "explore")


@pytest.mark.slow
def test_the_command_counts_exploration(command, tmp_path):
    flags = "--teacher=explore", "--total_steps=40960", "--json", f"--out={tmp_path}"
    own = json.loads(command("train", "DoorKey-5x5", *flags)[1])["teachers"]["explore"]
    assert 0 < own["exploration_steps"][0] < own["steps"][0] <= 40960
    assert "That solution." in (tmp_path / "report.html").read_text()


def test_loops_are_cut_from_a_path():
    path = Path(None, np.arange(7), np.zeros((7, 2)), np.array([5, 6, 7, 6, 8, 8, 9]))
    assert path.without_loops().actions.tolist() == [0, 1, 4, 6]


def test_cells_follow_slow_and_whole_variables_and_not_noise_or_clocks():
    rng, cells = np.random.default_rng(0), Cells()
    walk = 1e6 * rng.normal(size=(4001, 1)).cumsum(axis=0)
    columns = walk, rng.integers(2, size=walk.shape), rng.normal(size=(4001, 20)), np.c_[:4001]
    lattice = 0.1 * rng.integers(5, size=walk.shape)
    variables = np.hstack([*columns, lattice])[:, None]
    for times in np.arange(4000).reshape(10, -1):
        cells.observe(variables, times, 0 * times)
    (scales,) = cells.scales([0])
    assert np.flatnonzero(scales).tolist() == [0, 1, 23]
    assert 40 <= len(set(cell_keys(binned(variables[:, 0], scales)))) <= 500


def checked_after(schedule, means, lengths=(100, 100), knows_success=False):
    """Gives the schedule one period of episodes for each mean return."""
    for doubling, mean in enumerate(means):
        returns = mean + np.resize([-0.1, 0.1], 128)
        schedule.tell(returns, np.resize(lengths, 128), np.zeros(128))
        schedule.end_interval(32_768 << doubling, knows_success=knows_success)
    return schedule.exploration_share(has_solutions=False)


def test_an_old_folder_tries_exploring_only_where_sparse_returns_have_stalled():
    assert checked_after(WaitingSchedule(waits=True), [-30, -3, -1]) == 0.1
    assert checked_after(WaitingSchedule(waits=True), [0, 100, 300]) == 0
    assert checked_after(WaitingSchedule(waits=True), [-30, -3, -1], lengths=(50, 100)) == 0


def test_exploring_stops_once_training_wins_often():
    lucky, certain = (ExplorationSchedule(is_active=True) for _ in range(2))
    lucky.explored(1000, 1, depends_on_chance=True)
    lucky.explored(1000, 1)
    certain.explored(1000, 1)
    for schedule in lucky, certain:
        schedule.tell(np.zeros(100), np.full(100, 100), np.arange(100) < 10)
    assert lucky.exploration_share(has_solutions=True) == pytest.approx(1 - 512 / 1000)
    for schedule in lucky, certain:
        schedule.tell(np.zeros(100), np.full(100, 100), np.arange(100) < 50)
    assert lucky.exploration_share(has_solutions=True) == lucky.need == 0
    assert certain.need == pytest.approx(1 - 0.3 / 0.9)
