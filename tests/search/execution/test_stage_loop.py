"""Steps, promotion and a total budget, with a learner whose skill is easy to work out."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcur
from jaxcur.search.execution.jobs import evaluate_everywhere, train_runs
from jaxcur.search.planning import Planner
from jaxcur.teachers.progress import EvaluationProgress
from tests.helpers import assert_identical, run_of


class Practice:
    """A step adds the task's domain to the agent's skill, and the skill is its return."""

    def start(self, task, random):
        return 0.0

    def carry(self, skill, task):
        return skill

    def advance(self, skill, task, random, steps):
        return skill + task.domain * steps

    def evaluate(self, skill, task, random, episodes):
        return skill


def practice(wrap=jaxcur.PythonLearner, final="end", **settings):
    tasks = [
        jaxcur.Task("quick", 3, steps=40, until=50),
        jaxcur.Task("idle", 0, steps=25, until=1000),
        jaxcur.Task("end", 1, steps=35),
        jaxcur.Task("other", 2, steps=35),
    ]
    metrics = {"evaluate_steps": 10, "threshold": 75, "regret_target": 100, "regret_floor": 0}
    learner, settings = wrap(Practice()), {"trials": 2, "metrics": metrics} | settings
    return jaxcur.Evaluator(jaxcur.Experiment(tasks, final, learner=learner, **settings), workers=1)


@pytest.mark.parametrize("wrap", [jaxcur.PythonLearner, jaxcur.JaxLearner])
def test_stages_and_metrics_in_steps(wrap):
    (result,) = practice(wrap).evaluate([["idle", "quick"]])
    assert [(s.name, s.steps[0], s.promoted[0]) for s in result.stages] == [
        ("idle", 25, False),
        ("quick", 20, True),
        ("end", 35, False),
    ]
    assert result.stages[1].evaluations[0].tolist() == [0, 30, 60, 60, 60]
    assert result.stages[1].actions[0].tolist() == [0, 10, 10, 0, 0]
    assert result.evaluations[0].tolist() == [60, 70, 80, 90, 95]
    assert result.metrics == {
        "jumpstart": 60,
        "regret": -0.21,
        "regret_raw": -105,
        "max_return": 95,
        "time_to_threshold": -65,
        "weak_time_to_threshold": -20,
    }


def test_a_miss_has_a_share_and_a_censored_time_beside_minus_infinity():
    metrics = "time_to_threshold", "success_rate", "censored_time_to_threshold"
    values = [practice().values([["idle"], ["quick"]], metric) for metric in metrics]
    assert values == [[-np.inf, -40], [0, 1], [-60, -40]]
    text = str(jaxcur.find_curriculum(practice(), "time_to_threshold", held_out_trials=6))
    assert "100% of the held-out trials reached the threshold with this curriculum, and 0%" in text


@pytest.mark.parametrize(
    ("metric", "value", "baseline"),
    [
        ("time_to_threshold", -40, -35),
        ("weak_time_to_threshold", -20, -35),
        ({"weak_time_to_threshold": 2, "jumpstart": 1}, 20, -70),
    ],
)
def test_a_search_prints_censored_held_out_times(metric, value, baseline):
    found = jaxcur.find_curriculum(practice(test=["other"]), metric, held_out_trials=6)
    assert found.held_out.baseline == found.tests["other"].baseline == -np.inf
    chosen, none, gain = (row[2:] for row in found.grid().rows)
    assert (chosen[0], gain[0]) == (f"{value} (6 reached)", str(value - baseline))
    assert none == [f"{baseline} (0 reached)"] * 2
    assert ("worse than none" if value < baseline else "holds on held-out") in str(found)


@pytest.mark.parametrize(
    ("curriculum", "steps", "curve", "jumpstart", "time"),
    [
        ([], [55], [0, 10, 20, 30, 40, 50, 55], 0, -55),
        (["idle", "quick"], [25, 20, 10], [0, 0, 0, 15, 45, 65, 70], 60, -55),
        (["quick"], [20, 35], [0, 30, 60, 70, 80, 90, 95], 60, -40),
        (["idle", "other", "quick"], [25, 30, 0, 0], [0, 0, 0, 10, 30, 50, 60], 60, -55),
    ],
)
def test_a_total_budget(curriculum, steps, curve, jumpstart, time, tmp_path):
    experiment = practice(total_steps=55).experiment
    jaxcur.Evaluator(
        experiment.updated(metrics={"threshold": 1}), store=tmp_path / "s", workers=1
    ).evaluate([curriculum])
    for evaluator in (practice(total_steps=55), jaxcur.Evaluator(experiment, store=tmp_path / "s")):
        (result,) = evaluator.evaluate([curriculum])
        assert [stage.steps[0] for stage in result.stages] == steps
        assert result.evaluations[0].tolist() == curve
        assert (result.metrics["jumpstart"], result.metrics["time_to_threshold"]) == (
            jumpstart,
            time,
        )
        assert result.reached_threshold == 2 * (max(curve) >= 75)
    assert evaluator.steps == 0


@pytest.mark.parametrize("total", [None, 55])
def test_several_final_tasks_give_the_mean(total):
    both = jaxcur.exhaust(practice(final=["end", "other"], total_steps=total))
    each = [
        practice(final=a, test=[b], total_steps=total)
        for a, b in [("end", "other"), ("other", "end")]
    ]
    assert len(both) == 5
    for metric in ("regret", "censored_time_to_threshold", "success_rate"):
        means = np.mean([one.values(both.curricula(), metric) for one in each], axis=0)
        np.testing.assert_allclose(both.all_values(metric), means)


def test_only_the_winner_meets_a_test_task():
    found = jaxcur.find_curriculum(practice(test=["other"]), "max_return", held_out_trials=2)
    assert found.curriculum == ("quick",) and all("other" not in t.curriculum for t in found.tried)
    assert (found.tests["other"].value, found.tests["other"].baseline) == (130, 70)


class OnlyTrain(Practice):
    advance = evaluate = property()  # It has neither.

    def train(self, skill, task, random, evaluation):
        skills = skill + 5 * task.domain * np.arange(1, task.episodes + 1)
        return skills[-1], jaxcur.Curve(skills, np.full(task.episodes, 5))


class TrainAndAdvance(Practice):
    train = OnlyTrain.train


def two_tasks(learner, source, **settings):
    tasks = [jaxcur.Task("first", 3, **source), jaxcur.Task("end", 1, episodes=2)]
    return jaxcur.Experiment(tasks, "end", learner=learner, trials=2, **settings)


PAUSES = [({"episodes": 4, "until": 30}, {}), ({"episodes": 4}, {"total_steps": 55})]


@pytest.mark.parametrize("wrap", [jaxcur.PythonLearner, jaxcur.JaxLearner])
@pytest.mark.parametrize(("source", "settings"), [({"steps": 20}, {}), *PAUSES])
def test_a_learner_with_only_train_is_refused_where_it_would_be_paused(wrap, source, settings):
    with pytest.raises(jaxcur.InputError, match=r"task 'first': .* add advance\(agent, task, "):
        jaxcur.Evaluator(two_tasks(wrap(OnlyTrain()), source, **settings), workers=1)


@pytest.mark.parametrize(("source", "settings"), PAUSES)
def test_train_is_not_paused_in_a_learner_that_also_has_advance(source, settings):
    learner = jaxcur.PythonLearner(TrainAndAdvance())
    with pytest.raises(jaxcur.InputError, match="give the task steps"):
        jaxcur.Evaluator(two_tasks(learner, source, **settings), workers=1)


def test_a_learner_with_only_train_is_searched_and_told_why_it_has_no_baselines():
    experiment = two_tasks(jaxcur.PythonLearner(OnlyTrain()), {"episodes": 4})
    evaluator = jaxcur.Evaluator(experiment, workers=1)
    found = jaxcur.find_curriculum(evaluator, "jumpstart", baselines="none", held_out_trials=2)
    assert (found.curriculum, found.value) == (("first",), 67.5)
    assert found.baselines.others == {"none": None} and "add advance(" in str(found)


def test_the_agents_of_a_learner_with_only_train_are_scored_in_every_task():
    learner = jaxcur.PythonLearner(OnlyTrain())
    experiment = two_tasks(learner, {"episodes": 4})
    run = run_of(experiment, "first")
    (finished,) = train_runs(Planner(experiment), [run], [None], Planner(experiment).plan("first"))
    # The skill is 60, and a copy learns for one more episode.
    assert evaluate_everywhere(Planner(experiment), run, finished.trained[0])[:, 0].tolist() == [
        75,
        65,
    ]


class Keyed:
    traced = 0

    def start(self, task, key):
        return key, jnp.float32(0)

    def carry(self, agent, task):
        return agent

    def train(self, agent, task, key, evaluation):
        Keyed.traced += 1
        skill = agent[1] + self.gain(task) + 0 * jax.random.uniform(agent[0])
        return (key, skill), jaxcur.Curve(skill[None], jnp.ones(1, int))

    def gain(self, task):
        return task.domain


class ByName(Keyed):
    def gain(self, task):
        return float(task.name)


def test_a_jax_learners_tasks_share_a_compilation_unless_it_tells_them_apart():
    tasks = [jaxcur.Task(str(n), np.float32(n), 1) for n in (1, 2, 4, 8)]
    results = []
    for learner, traces in [(Keyed(), 2), (ByName(), 6)]:
        Keyed.traced = 0
        experiment = jaxcur.Experiment(tasks, "8", learner=jaxcur.JaxLearner(learner, batch_size=4))
        results.append(jaxcur.Evaluator(experiment, workers=1).evaluate([["1", "2", "4"]]))
        assert (Keyed.traced, results[-1][0].metrics["jumpstart"]) == (traces, 15)
    assert_identical(*results)


def test_the_teacher_prefers_the_greatest_change_up_or_down():
    teacher, agents = EvaluationProgress(2, 4), np.arange(2)
    teacher.update(agents, np.ones((2, 4)))
    np.testing.assert_allclose(teacher.task_probs(), 0.25)
    teacher.update(agents, np.array([[1, 2, 1.5, 1], [1, 2, -3, 1]]))
    expected = [[0.025, 0.925, 0.025, 0.025], [0.025, 0.025, 0.925, 0.025]]
    np.testing.assert_allclose(teacher.task_probs(), expected)
