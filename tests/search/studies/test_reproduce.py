"""`reproduce` on experiments that give no threshold and no scale of regret."""

import collections
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcur
from jaxcur.search.execution.scheduler import Scheduler
from jaxcur.search.report import reproduction
from jaxcur.search.report.text_tables import defaults_table, held_out_table, rank_grid
from jaxcur.search.studies.held_out import HELD_OUT_START
from jaxcur.search.studies.paper_study import run_study
from jaxcur.search.studies.transfer_effects import transfer_gains


class Climber:
    """Its skill rises by a task's domain in each episode of 10 steps, and is its return."""

    def __init__(self, *, evaluates=True, diverges_above=np.inf):
        self.evaluates, self.diverges_above = evaluates, diverges_above

    def start(self, task, rng):
        return 0

    def carry(self, skill, task):
        return skill

    def train(self, skill, task, rng, evaluation):
        returns = skill + task.domain * np.arange(1, task.episodes + 1)
        evaluations = returns if evaluation and self.evaluates else None
        diverged = returns[-1] > self.diverges_above
        return returns[-1], jaxcur.Curve(returns, [10] * task.episodes, evaluations, diverged)


def climb(metrics=(), final="end", learner=None, rates=(5, 1, 2)):
    """With no curriculum the returns in `end` are 1 to 4, and after `start` they are 11 to 14."""
    names = ["start", "end", "steep"][: 1 + len(np.atleast_1d(final))]
    tasks = list(map(jaxcur.Task, names, rates, (2, 4, 4)))
    learner = jaxcur.PythonLearner(learner or Climber())
    metrics = {"evaluate_every": 1, **dict(metrics)}
    return jaxcur.Experiment(tasks, final, trials=2, learner=learner, metrics=metrics)


class Walk:
    actions = ("back", "ahead")
    variables = (jaxcur.Variable("x", 0, 1),)

    def __init__(self, length):
        self.length = length

    def reset(self, key):
        return jnp.float32(0)

    def step(self, key, state, action):
        state = jnp.maximum(state + 2 * action - 1 + 0.5 * jax.random.normal(key), 0)
        return state, jnp.float32(-1), state >= self.length

    def observe(self, state):
        return jnp.array([state / self.length])


def study_of(experiment, held_out_trials=3):
    with jaxcur.Evaluator(experiment, workers=1) as evaluator:
        return run_study(evaluator, held_out_trials)


def taken(study, final="end"):
    return {each.key: each.value for each in study.defaults if each.final == final}


@pytest.fixture
def batches(monkeypatch):
    """Lists the runs of each batch that trains."""
    asked, train = [], Scheduler.train

    def recorded(self, runs, **options):
        asked.append(list(runs))
        return train(self, runs, **options)

    monkeypatch.setattr(Scheduler, "train", recorded)
    return asked


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, {"threshold": 12.7, "regret_target": 14, "regret_floor": 1}),
        ({"threshold": 3}, {"regret_target": 14, "regret_floor": 1}),
        ({"regret_target": 12}, {"regret_floor": 1}),  # The target is the threshold's default.
        ({"regret_target": -5}, {"regret_floor": -6}),
        ({"regret_floor": 20}, {"threshold": 12.7, "regret_target": 21}),
        ({"regret_floor": 0, "regret_target": 12}, {}),
    ],
)
def test_only_what_is_not_given_is_taken_from_the_runs(given, expected):
    study = study_of(climb(given))
    assert taken(study) == expected
    assert np.isfinite([choices["Opt"].value for choices in study.choices.values()]).sum() == 4


def test_each_final_task_has_its_own_defaults():
    study = study_of(climb(final=["end", "steep"]))
    assert taken(study, "steep") == {"threshold": 16.4, "regret_target": 18, "regret_floor": 2}
    assert study.choices["regret"]["Opt"].value == pytest.approx((-1.5 / 13 - 3 / 16) / 2)
    assert study.choices["time_to_threshold"]["Opt"].value == -20 - (30 + 40) / 2


def test_equal_returns_have_no_regret_and_reach_the_threshold():
    with pytest.warns(jaxcur.ResultWarning, match="tie"):
        study = study_of(climb(rates=(0, 0)))
    assert taken(study) == {"threshold": 0, "regret_target": 0, "regret_floor": -1}
    assert study.choices["regret"]["C0"].value == 0
    assert study.choices["time_to_threshold"]["C0"].value == -10


def test_a_curriculum_that_diverged_sets_no_default_and_has_no_rank():
    study = study_of(climb(learner=Climber(diverges_above=12)))
    assert taken(study) == {"threshold": 3.7, "regret_target": 4, "regret_floor": 1}
    assert np.isnan(study.table.values([["start"]], "regret")).all()


def test_a_learner_without_evaluations_is_told_why_it_has_no_time():
    study = study_of(climb(learner=Climber(evaluates=False)))
    assert rank_grid(study).rows[2][:2] == ["Time to threshold", "n/a"]
    assert defaults_table(study).rows[0][2:] == ["none", "the learner gives no evaluations"]


def test_a_figure_with_nothing_to_draw_says_why():
    study = study_of(climb(learner=Climber(diverges_above=0)))
    assert {row[3] for row in defaults_table(study).rows} == {
        "the weights diverged in every curriculum"
    }
    drawn = [reproduction.curve_figure([study]), reproduction.jumpstart_figure([study])]
    for figure in [*drawn, reproduction.width_figure([study], "regret")]:
        (axes,) = figure.axes
        assert not axes.axison and "diverged" in axes.texts[0].get_text()


@pytest.mark.parametrize(
    ("length", "settings"),
    [({"episodes": 30}, {}), ({"steps": 400}, {}), ({"steps": 400}, {"total_steps": 900})],
)
def test_giving_the_stated_defaults_repeats_the_tables(length, settings):
    tasks = [jaxcur.Task(name, Walk(n), **length) for name, n in [("short", 3), ("end", 8)]]
    experiment = jaxcur.Experiment(tasks, "end", trials=3, **settings)
    study = study_of(experiment)
    stated = {key: float(value) for key, _, value, _ in defaults_table(study).rows}
    assert stated.keys() == {"threshold", "regret_target", "regret_floor"}
    again = study_of(experiment.replace(metrics=stated))
    assert not again.defaults and study.steps == again.steps
    for table in (rank_grid, held_out_table):
        assert table(study) == table(again)
    assert study_of(experiment, held_out_trials=5).defaults == study.defaults


def test_every_output_states_the_defaults_and_a_store_keeps_the_runs(tmp_path, batches):
    experiments = [climb().replace(name="bare"), climb({"regret_floor": 0, "regret_target": 9})]
    options = {"out": tmp_path, "store": tmp_path / "store", "workers": 1, "held_out_trials": 2}
    jaxcur.reproduce(experiments, **options)
    first = (tmp_path / "tables.md").read_text()
    for text in (first, (tmp_path / "report.html").read_text()):
        assert text.count("taken from the runs. To choose others, set these keys under") == 1
        assert "12.7" in text
    bare, given = json.loads((tmp_path / "run.json").read_text())["experiments"]
    assert bare["metrics_from_runs"]["by_final_task"]["end"]["threshold"] == 12.7
    assert "metrics_from_runs" not in given
    batches.clear()
    jaxcur.reproduce(experiments, **options)
    assert not batches and (tmp_path / "tables.md").read_text() == first


def test_the_command_prints_the_defaults(command, small_file, tmp_path, monkeypatch):
    studies = [study_of(climb())]
    monkeypatch.setattr(jaxcur, "reproduce", lambda *_, **__: studies)
    status, output, _ = command("reproduce", small_file, "--out", tmp_path)
    assert status == 0 and "[metrics]" in output and "12.7" in output


def test_a_held_out_miss_counts_as_the_whole_final_task():
    rows = held_out_table(study_of(climb(), held_out_trials=60)).rows
    times = {row[1]: row[3:] for row in rows if row[0] == "Time to threshold"}
    assert times["Opt"] == ["-50", "-50 [-50, -50] (60 reached)", "150 [150, 150]"]
    assert times["C0"] == ["-inf", "-200 [-200, -200] (0 reached)", ""]  # 4 episodes of 50 steps


def test_nothing_trains_twice_and_all_held_out_trials_are_one_batch(batches):
    # Time to threshold chooses no curriculum, and the other metrics choose `start`.
    study = study_of(climb({"threshold": 1}))
    assert study.choices["time_to_threshold"]["Opt"].curriculum == ()
    assert study.choices["regret"]["Opt"].curriculum == ("start",)
    assert [batch[0].trials.start for batch in batches] == [0, HELD_OUT_START]
    assert set(collections.Counter(run for batch in batches for run in batch).values()) == {1}


def test_the_heat_map_is_one_batch_with_a_column_for_every_task(batches):
    tasks = [jaxcur.Task(name, rate, 2) for name, rate in zip("abcd", (1, 2, 3, 4), strict=True)]
    experiment = climb().replace(tasks=tasks, final="c", test=["d"])
    gains = transfer_gains(jaxcur.Evaluator(experiment, workers=1))
    # In `c` the mean return is 4.5 alone and 2 more after `a`. The best episode, after `b`, has 10.
    expected = [[np.nan, 2 / 3, 2 / 5.5, 2 / 6], [4 / 4.5, np.nan, 4 / 5.5, 4 / 6]]
    np.testing.assert_allclose(gains, expected)
    assert len(batches) == 1
