import json
import math
import random

import numpy as np
import pytest

import jaxcur
from jaxcur.search.algorithms.gaussian_process import CurriculumFeatures, Posterior
from jaxcur.search.algorithms.searches import ALGORITHMS
from jaxcur.search.space import Space
from tests.helpers import small
from tests.search.execution.test_stage_loop import practice

NAMES = list("abcdefgh")


def truth(curriculum):
    """The best is a, b, c. Each stage costs a little."""
    ends = (
        curriculum[-1:] == ("c",),
        curriculum[-2:] == ("b", "c"),
        curriculum[-3:] == ("a", "b", "c"),
    )
    return sum(ends) + 0.3 * len({"a", "b"} & set(curriculum)) - 0.1 * len(curriculum)


def noisy(curriculum, trial):
    return truth(curriculum) + random.Random(str((curriculum, trial))).gauss(0, 1)


def chosen(algorithm, score, seed, names=NAMES, **options):
    return jaxcur.AskTell(names, algorithm, search_seed=seed, **options).run(score)


def test_auto_chooses_better_than_others_for_the_same_steps():
    def mean(algorithm):
        found = [
            chosen(algorithm, noisy, seed, max_length=4, step_budget=1500) for seed in range(4)
        ]
        return np.mean([truth(each.curriculum) for each in found])

    assert mean("auto") > max(2.9, mean("random"), mean("genetic"))


def test_auto_gets_off_a_plateau_of_all_or_nothing():
    def sparse(curriculum, trial):
        chance = 0.4 * (curriculum[-1:] == ("c",)) * (1 + ("a" in curriculum))
        return float(random.Random(str((curriculum, trial))).random() < chance)

    runners_up = []
    for seed in range(3):
        found = chosen("auto", sparse, seed, max_length=3, step_budget=1200)
        assert found.curriculum[-1] == "c" and "a" in found.curriculum
        runners_up += found.runners_up
    assert {other[-1] for other in runners_up} == {"c"}


def test_auto_draws_from_the_whole_of_a_space_that_it_can_list(monkeypatch):
    monkeypatch.setattr(jaxcur.Problem, "mutate", None)
    assert truth(chosen("auto", noisy, 0, max_length=3, step_budget=1500).curriculum) > 3


@pytest.mark.parametrize("options", [{}, {"repeats": True}, {"durations": (0.5, 1)}, {"mix": 2}])
def test_no_curriculum_is_more_in_doubt_for_being_long(options):
    space = Space(tuple("abcd"), 4, **options)
    inputs = CurriculumFeatures(space).matrix(list(space.curricula()))
    variances = inputs.multiply(inputs).sum(axis=1)
    np.testing.assert_allclose(variances, variances[0])


def test_one_dreadful_trial_does_not_condemn_a_task():
    pairs = [(first, last) for first in NAMES[2:] for last in "ab"]
    trials = {pair: [10.0 * (pair[-1] == "a")] for pair in pairs} | {("c", "a"): [-70.0]}
    a, b = Posterior(CurriculumFeatures(Space(tuple(NAMES), 2)), trials, [("a",), ("b",)]).means
    assert a > b


def test_failures_count_in_full_once_there_are_many_trials():
    trials = {("a",): [0.95] * 43 + [0.0] * 7, ("b",): [0.85] * 50}
    risky, steady = Posterior(CurriculumFeatures(Space(("a", "b"), 1)), trials, list(trials)).means
    assert steady > risky


def test_a_long_search_does_not_forget_what_has_failed():
    space, dud = Space(tuple(NAMES), 4), tuple("dabc")
    trials = {c: [noisy(c, 0)] for c in space.curricula()}
    trials |= {c: [noisy(c, 0) - 5] for c in trials if c[-2:] == ("h", "c")}
    trials[dud] = [noisy((), t) - 3 for t in range(50)]
    unseen = tuple("abhc")
    del trials[unseen]
    candidates = [dud, tuple("eabc"), unseen, tuple("abgc")]
    of_dud, of_its_twin, of_unseen, of_its_like = Posterior(
        CurriculumFeatures(space), trials, candidates
    ).means
    assert of_dud < of_its_twin - 1
    assert of_unseen < of_its_like - 0.5


@pytest.mark.slow
def test_auto_works_in_a_space_too_large_to_list():
    space = {"durations": [0.5, 1], "repeats": True, "mix": 2}
    names = [*NAMES, *map(str, range(12))]
    found = chosen(
        "auto", lambda c, t: -len(c), 0, names, max_length=20, space=space, step_budget=2000
    )
    assert found.curriculum == () and found.history[-1].steps < 2300


def test_auto_names_what_it_cannot_tell_apart():
    found = chosen(
        "auto", lambda c, t: noisy((), (c, t)) + 9 * (c in [("a",), ("b",)]), 0, max_length=1
    )
    assert {found.curriculum, *found.runners_up} <= {("a",), ("b",)}
    tie = chosen("auto", lambda c, t: noisy((), t) + 9 * (c in [("a",), ("b",)]), 0, max_length=1)
    assert {tie.curriculum, *tie.runners_up} == {("a",), ("b",)}


def test_auto_sees_a_small_difference_under_luck_that_all_share():
    def paired(curriculum, trial):
        return noisy((), trial) + 9 * (curriculum in [("a",), ("b",)]) + 0.01 * ("b" in curriculum)

    assert {chosen("auto", paired, seed, max_length=1).curriculum for seed in range(30)} == {("b",)}


@pytest.mark.parametrize("metric", ["regret", "jumpstart", lambda r: r.returns[:, -1]])
def test_auto_on_live_training_keeps_its_budget_and_reports_true_trials(metric, tmp_path):
    evaluator = jaxcur.Evaluator(small(episodes=40), store=tmp_path / "store")
    found = jaxcur.find_curriculum(
        evaluator, metric, "auto", step_budget=100_000, held_out_trials=0
    )
    assert 70_000 < evaluator.steps == found.history[-1].steps < 115_000
    assert found.tried[0].trials > 2 * found.tried[-1].trials
    again = jaxcur.Evaluator(small(episodes=40), store=tmp_path / "store")
    assert (
        jaxcur.find_curriculum(again, metric, "auto", step_budget=100_000, held_out_trials=0)
        == found
    )
    assert again.steps == 0


def test_ctrl_c_in_auto_leaves_the_winner_of_its_trials_so_far():
    looks = []

    def metric(result):
        looks.append(result.curriculum)
        if len(looks) == 30:
            raise KeyboardInterrupt
        return float(result.curriculum == ("quick",))

    evaluator = practice()
    with pytest.raises(KeyboardInterrupt) as caught:
        jaxcur.find_curriculum(evaluator, metric, "auto")
    assert caught.value.finding is evaluator.best_so_far
    assert (evaluator.best_so_far.curriculum, evaluator.best_so_far.value) == (("quick",), 1)


def test_a_final_task_cut_to_its_jumpstart_gives_the_same_jumpstart_for_less():
    for evaluator, curriculum in [(jaxcur.Evaluator(small()), ("fire",)), (practice(), ("quick",))]:
        (outcome,) = evaluator.trial_source("jumpstart").run([(curriculum, 1)])
        (result,) = evaluator.evaluate([curriculum])
        assert outcome.value == result.per_trial["jumpstart"][1]
        assert sum(outcome.steps.values()) < sum(stage.steps[1] for stage in result.stages)


@pytest.mark.parametrize("algorithm", ["auto", "random"])
def test_a_time_limit_ends_a_search_with_its_best(algorithm, monkeypatch):
    ticks = iter(range(10**6))
    monkeypatch.setattr(
        "jaxcur.search.algorithms.problem.time",
        type("Clock", (), {"monotonic": lambda: next(ticks)}),
    )
    table = jaxcur.load_table("gridworld-12")
    found = jaxcur.find_curriculum(table, "regret", algorithm, minutes=0.5)
    assert 1 < found.evaluations < 250 and found.value > found.baseline


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_any_search_can_be_told_late_and_out_of_order_across_restarts(algorithm, tmp_path):
    options = {"max_length": 3, "trials": 2, "budget": 25, "step_budget": 150}
    expected, rng, flying = chosen(algorithm, noisy, 0, **options), random.Random(0), []
    for _ in range(1000):
        if rng.random() < 0.03 or not _:
            search = jaxcur.AskTell(NAMES, algorithm, state=tmp_path / "state", **options)
        if search.done:
            break
        flying += json.loads(json.dumps(search.ask(5)))
        rng.shuffle(flying)
        for curriculum, trial in [flying.pop() for _ in flying[:4]]:
            search.tell((curriculum, trial), noisy(tuple(curriculum), trial))
    assert search.done and search.result() == expected


def test_ask_and_tell_gives_what_the_papers_search_does():
    table = jaxcur.load_table("gridworld-7")
    search = jaxcur.AskTell(table.info.sources, "parallel")
    found = search.run(lambda c, trial: table.per_trial([c], "regret")[0, trial])
    expected = jaxcur.find_curriculum(table, "regret")
    assert (found.curriculum, found.value, found.evaluations) == (
        expected.curriculum,
        expected.value,
        expected.evaluations,
    )


@pytest.mark.parametrize("algorithm", ["auto", "depth"])
def test_a_failure_is_tried_again_or_rules_its_curriculum_out(algorithm):
    search = jaxcur.AskTell(["a", "b"], algorithm, max_length=1, trials=4)
    (first,) = search.ask(1)
    search.retry(first)
    assert search.ask(1) == [first]
    search.tell(first, 0)
    while requests := search.ask():
        for request in requests:
            fails = request.curriculum == ("a",)
            search.fail(request) if fails else search.tell(request, len(request.curriculum))
    with pytest.warns(jaxcur.ResultWarning, match="ruled out because a job failed"):
        found = search.result()
    assert (found.curriculum, found.diverged) == (("b",), 1)
    assert math.isnan(found.to_frame().query("length == 1 and not chosen").value.item())


def test_mistakes_in_ask_and_tell(tmp_path):
    path = tmp_path / "state"
    search = jaxcur.AskTell(NAMES, state=path)
    request = search.ask()[0]
    for arguments, message in [((("z",), 0), "has asked for"), (request, "one number")]:
        with pytest.raises(jaxcur.InputError, match=message):
            search.tell(arguments, "high")
    search.tell(request, 1)
    path.write_text(path.read_text() + '{"curric')
    assert request not in jaxcur.AskTell(NAMES, state=path).ask() and path.read_text().endswith(
        "}\n"
    )
    with pytest.raises(jaxcur.InputError, match="is of a search with"):
        jaxcur.AskTell(["x"], state=path)
    path.write_text("notes")
    with pytest.raises(jaxcur.InputError, match="not a search's state"):
        jaxcur.AskTell(NAMES, state=path)
    assert path.read_text() == "notes"
    with pytest.raises(jaxcur.InputError, match=r"AskTell\(names\).run\(score\)"):
        jaxcur.find_curriculum(truth)


@pytest.mark.slow
def test_the_view_of_true_values(command, tmp_path):
    flags = (
        "--view=value",
        "--algorithms=auto,random",
        "--metrics=regret",
        "--seeds=2",
        "--workers=1",
    )
    status, output, _ = command("compare", "minigrid-doorkey", *flags, "--out", tmp_path)
    assert status == 0 and "At 20% of the steps" in output
    assert (tmp_path / "value-against-steps.png").exists()
    assert "use the view 'value'" in command("compare", "--algorithms=auto")[2]
