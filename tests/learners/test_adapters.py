"""Learners other than Sarsa(λ), through the same evaluator."""

import collections
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcur
from jaxcur.learners.curves import Evaluation
from jaxcur.learners.plan import WholeStage
from jaxcur.learners.session import trial_seeds
from jaxcur.search.space import Space
from tests.helpers import assert_identical, small

TASKS = [jaxcur.Task(name, number, 4) for number, name in enumerate(["a", "b", "c", "end"], 1)]
EVERYTHING = list(Space.of("abc", 3).curricula())
SECOND_TRIALS_DRAW = np.random.default_rng([*trial_seeds(0, "c", [1])[0], 1]).random()


def experiment(learner):
    metrics = {"regret_target": 0, "regret_floor": -1}
    return jaxcur.Experiment(TASKS, "end", trials=2, learner=learner, metrics=metrics)


def digits(curriculum):
    return int("".join(str("abc".index(name) + 1) for name in curriculum) + "4")


class Diary:
    """Its agent is a list of its tasks, changed in place. Its returns spell them out."""

    def __init__(self, log=os.devnull, fault=None):
        self.log, self.fault = log, fault

    def start(self, task, rng):
        return []

    def carry(self, agent, task):
        return agent

    def train(self, agent, task, rng, evaluation):
        agent.append(task.domain)
        spelt = int("".join(map(str, agent)))
        with open(self.log, "a") as file:
            print(spelt, os.getpid(), file=file)
        returns = [spelt, rng.random(), 0, 0]
        if (spelt, returns[1]) == (23, SECOND_TRIALS_DRAW) and os.path.exists(f"{self.log}.broken"):
            returns = self.fault(returns)
        return agent, jaxcur.Curve(returns, [1] * 4, [spelt] if evaluation else None)


@pytest.mark.slow
def test_python_learners_run_in_processes_and_train_each_prefix_once(tmp_path):
    log = tmp_path / "log"
    results = jaxcur.Evaluator(experiment(jaxcur.PythonLearner(Diary(log))), workers=2).evaluate(
        EVERYTHING
    )
    assert [result.metrics["max_return"] for result in results] == list(map(digits, EVERYTHING))
    runs, processes = zip(*map(str.split, log.read_text().splitlines()), strict=True)
    assert set(collections.Counter(runs).values()) == {2}
    assert str(os.getpid()) not in processes
    here = jaxcur.Evaluator(experiment(jaxcur.PythonLearner(Diary())), workers=1)
    assert_identical(results, here.evaluate(EVERYTHING))


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda returns: 1 / 0, "raised ZeroDivisionError"),
        (lambda returns: [np.nan] * 4, "gave NaN"),
        (lambda returns: returns[:3], r"gave returns of shape \(3,\)"),
        (lambda returns: [None] * 4, "gave returns that are not all numbers"),
    ],
)
@pytest.mark.slow
def test_a_failure_is_located_and_finished_work_is_kept(tmp_path, fault, message, workers):
    log, broken = tmp_path / "log", tmp_path / "log.broken"
    setup = experiment(jaxcur.PythonLearner(Diary(log, fault)))
    first = jaxcur.Evaluator(setup, store=tmp_path / "store", workers=workers)
    broken.touch()
    with pytest.raises(
        jaxcur.TrainingError, match=f"curriculum b, c; task 'c'; trial 1: .*{message}"
    ):
        first.evaluate(EVERYTHING)
    broken.unlink()
    second = jaxcur.Evaluator(setup, store=tmp_path / "store", workers=workers)
    assert second.values(EVERYTHING, "max_return") == list(map(digits, EVERYTHING))
    assert first.steps > 0 and second.steps < 31 * 2 * 4


class JaxDiary:
    def start(self, task, key):
        return jnp.float32(0)

    def carry(self, agent, task):
        return agent * 10

    def train(self, agent, task, key, evaluation):
        agent += task.domain
        best = agent[None] if evaluation else None
        return agent, jaxcur.Curve(jax.random.normal(key, (4,)) * agent, jnp.ones(4, int), best)


def test_jax_learners_are_batched_with_the_same_results_as_alone():
    setup = experiment(jaxcur.JaxLearner(JaxDiary(), batch_size=5))
    results = jaxcur.Evaluator(setup).evaluate(EVERYTHING)
    assert [result.metrics["max_return"] for result in results] == list(map(digits, EVERYTHING))
    assert (results[0].returns[0] != results[0].returns[1]).all()
    assert_identical(results, [jaxcur.Evaluator(setup).evaluate([c])[0] for c in EVERYTHING])


def test_reports_work_for_any_learner(tmp_path):
    setup = experiment(jaxcur.PythonLearner(Diary()))
    (study,) = jaxcur.reproduce([setup], out=tmp_path, workers=1, held_out_trials=3)
    assert study.choices["max_return"]["Opt"].curriculum == ("c", "b", "a")
    assert "learner: Diary" in (tmp_path / "report.html").read_text()


def test_a_bare_learner_is_refused():
    with pytest.raises(jaxcur.InputError, match="wrap it"):
        experiment(Diary())


class ByHand:
    """Has the members of `jaxcur.Learner` and nothing else, without inheriting them."""

    job_size, holds_gil = 4, False

    def remembered(self, names):
        return names

    def start(self, task, seeds):
        return 0

    def carry(self, agents, task):
        return agents * 10

    def train(self, batch, task, seeds, evaluation):
        assert (evaluation is not None) == (task.name == "end")
        ones = np.ones((len(seeds), task.episodes), int)
        spelt = [agents + task.domain for agents in batch]
        return [(number, jaxcur.Curve(ones * number, ones)) for number in spelt]


def test_a_learner_that_knows_only_train_is_asked_for_evaluations_in_the_final_task_alone():
    values = jaxcur.Evaluator(experiment(ByHand())).values(EVERYTHING, "jumpstart")
    assert values == list(map(digits, EVERYTHING))


@pytest.mark.parametrize("learner", [ByHand(), jaxcur.PythonLearner(Diary())])
def test_a_share_sets_the_length(learner):
    setup = experiment(learner).replace(tasks=[TASKS[0].lasting(8), TASKS[-1]])
    (result,) = jaxcur.Evaluator(setup, workers=1).evaluate([["a@0.5"]])
    assert result.stages[0].returns.shape == (2, 4)


def test_a_subclass_that_overrides_train_is_called():
    class Doubled(jaxcur.Sarsa):
        def train(self, *arguments):
            return [(a, c._replace(returns=2 * c.returns)) for a, c in super().train(*arguments)]

    plain = small()
    doubled = plain.replace(learner=Doubled(plain.tasks))
    ours, theirs = (jaxcur.Evaluator(each).evaluate([["fire"]])[0] for each in (doubled, plain))
    np.testing.assert_array_equal(ours.returns, 2 * theirs.returns)


def test_what_is_recorded_and_whether_agents_are_kept_change_no_learning():
    setup = small()
    learner, task, seeds = setup.active_learner, setup.tasks[0], trial_seeds(0, "a", range(3))

    def trained(evaluation, keep_agents):
        stage = WholeStage(task=task, episodes=12, evaluation=evaluation, keep_agents=keep_agents)
        ((_, (agents,), curve),) = learner.train_stage([learner.start(task, seeds)], seeds, stage)
        return agents, curve

    source, final = trained(None, True), trained(Evaluation(10, 1), False)
    agents, curve = trained(Evaluation(10, 1), True)
    np.testing.assert_equal(agents, source[0])
    np.testing.assert_equal(curve, final[1])
    assert final[0] is None and source[1].evaluations is None and curve.evaluations.shape == (3, 2)


class Fixed(Diary):
    def __init__(self, **curves):
        self.curves = curves

    def train(self, agent, task, rng, evaluation):
        agent.append(task.name)
        return agent, self.curves.get(task.name, ([len(agent)] * 4, [1] * 4))


@pytest.mark.parametrize(
    ("curve", "message"),
    [
        (None, "None and not a jaxcur.Curve"),
        ((["1"] * 4, [1] * 4), "returns that are not all numbers"),
        (([1] * 4, None), "actions that are not all numbers"),
        (
            ([1] * 4, [1, -1, 1, 1]),
            "actions that are not whole numbers, 0 or more, first at index 1",
        ),
        (([1] * 4, [0.5] * 4), "actions that are not whole numbers"),
    ],
)
def test_a_malformed_curve_is_named_with_its_place(curve, message):
    evaluator = jaxcur.Evaluator(experiment(jaxcur.PythonLearner(Fixed(b=curve))), workers=1)
    with pytest.raises(
        jaxcur.TrainingError, match=f"task 'b'; trial .: the learner gave {message}"
    ):
        evaluator.evaluate([["b"]])


def test_divergence_in_a_source_task_lasts():
    learner = Fixed(a=jaxcur.Curve([0] * 4, [1] * 4, diverged=True))
    evaluator = jaxcur.Evaluator(experiment(jaxcur.PythonLearner(learner)), workers=1)
    assert evaluator.evaluate([["a", "b"]])[0].diverged == 2
    assert jaxcur.exhaust(evaluator).best("jumpstart") == (("b", "c"), 3)
