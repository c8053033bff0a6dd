import math
import random
import statistics

import pytest

import jaxcur
from jaxcur.search.algorithms.searches import ALGORITHMS, BUDGETED, run_search, search_named
from jaxcur.search.algorithms.selection import race
from jaxcur.search.space import Space
from tests.helpers import python


def solve(name, value, tasks, length, **options):
    batches = []

    def evaluate(curricula):
        batches.append(curricula)
        return list(map(value, curricula))

    problem = jaxcur.Problem(evaluate, [f"t{i}" for i in range(tasks)], length, **options)
    run_search(search_named(name), problem)
    assert sum(map(len, batches)) == len(problem.values)
    return problem, batches


def rough(curriculum):
    return random.Random(str(curriculum)).choice([-math.inf, math.nan, 0, 0, 1, len(curriculum)])


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_search_spends_exactly_its_budget_in_batches_and_is_seeded(name):
    problem, batches = solve(name, lambda c: len(c) + (rough(c) == 1) / 2, 12, 6, budget=50, seed=3)
    assert len(problem.values) == 50 and () in problem.values
    assert len(batches) <= 15
    assert batches == solve(name, problem.values.get, 12, 6, budget=50, seed=3)[1]
    assert [step.evaluations for step in problem.history] == list(range(1, 51))
    assert problem.history[-1].best == max(problem.values.values())


@pytest.mark.parametrize("name", BUDGETED)
@pytest.mark.parametrize(("tasks", "length"), [(0, 0), (1, 1), (3, 0), (3, 1), (2, 2), (4, 4)])
def test_a_budget_above_the_space_ends_having_seen_it_all(name, tasks, length):
    problem, _ = solve(name, rough, tasks, length, budget=1000)
    assert len(problem.values) == sum(math.perm(tasks, n) for n in range(length + 1))


@pytest.mark.parametrize("name", BUDGETED)
def test_a_space_too_large_to_list(name):
    assert len(solve(name, rough, 40, 10, budget=40)[0].values) == 40


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_the_surrogate_finds_the_five_tasks_of_forty_that_help(seed):
    helpful = {"t0", "t1", "t2", "t3", "t4"}

    def value(curriculum):
        return sum(1 if task in helpful else -0.2 for task in curriculum)

    ours, chance = (
        solve(name, value, 40, 10, budget=250, seed=seed)[0].ranked()[0]
        for name in ("surrogate", "random")
    )
    assert helpful <= set(ours) and value(ours) > value(chance)


def test_the_surrogate_never_evaluates_an_agent_twice():
    found = jaxcur.find_curriculum(
        jaxcur.load_table("blockdude-9"), "regret", "surrogate", budget=80
    )
    assert found.agents == found.evaluations == 80


def test_the_race_uses_new_trials_in_each_round_and_drops_the_lucky():
    rounds = []

    def evaluate(field, trials):
        rounds.append((len(field), trials))
        return [{"a": 9 * (trials.start == 0), "b": 5}.get(c[0], -1) for c in field]

    assert race(evaluate, [(task,) for task in "abcd"], Space.of("abcd", 1), 10) == ("b",)
    assert rounds == [(4, range(10)), (2, range(10, 30))]


@pytest.mark.slow
def test_searches_and_tables_import_no_jax():
    code = (
        "import sys, jaxcur\n"
        "jaxcur.compare(tables=['blockdude-18'], metrics=['regret'], seeds=1, budget=20)\n"
        "assert 'jax' not in sys.modules"
    )
    result = python("-c", code)
    assert result.returncode == 0, result.stderr


def helpful_tasks(curriculum):
    return sum(int(task[1:]) < 4 for task in curriculum) - 0.1 * len(curriculum)


@pytest.mark.parametrize("name", ["tabu", "genetic", "ant_colony", "hts_cr"])
def test_a_search_is_steered_by_the_values(name):
    """Its later curricula have more helpful tasks when those are rewarded than when punished."""

    def late_mean(sign, seed):
        problem, _ = solve(name, lambda c: sign * helpful_tasks(c), 12, 5, budget=400, seed=seed)
        return statistics.mean(map(helpful_tasks, list(problem.values)[200:]))

    gaps = [late_mean(1, seed) - late_mean(-1, seed) for seed in range(10)]
    standard_error = statistics.stdev(gaps) / math.sqrt(len(gaps))
    assert statistics.mean(gaps) > 4 * standard_error
    assert statistics.mean(gaps) > 0.1


def test_tabu_moves_to_its_best_neighbour():
    problem = jaxcur.Problem(lambda batch: [-len(c) - ("b" in c) / 2 for c in batch], "abcd", 2)
    problem.sample = lambda count: [("a", "b")]
    asked, evaluate = [], problem.evaluate
    problem.evaluate = lambda batch: (asked.append(list(batch)), evaluate(batch))[1]
    problem.budget = 10
    run_search(search_named("tabu"), problem)
    assert asked[1] == [("a", "b"), ("a",), ("b", "a")]
    assert [batch[0] for batch in asked[1:]] == [("a", "b"), ("a",), ()]


def test_hts_cr_builds_from_the_best_heads_and_tails():
    def value(curriculum):
        heads, tails = {"t1": 20, "t2": 10}, {"t3": 20, "t4": 10}
        return heads.get(curriculum[0], 0) + tails.get(curriculum[-1], 0) if curriculum else 0

    _, (_, singles, pairs, first, *_) = solve("hts_cr", value, 6, 3, budget=60)
    assert (len(singles), len(pairs)) == (6, 30)
    assert first == [("t1", "t2", "t3"), ("t2", "t1", "t3")]


@pytest.mark.parametrize("name", ["greedy", "depth", "parallel"])
def test_the_papers_first_round_joins_the_empty_curriculum_unless_a_limit_may_come_between(name):
    joined, batches = solve(name, len, 3, 2)
    assert batches[0] == [(), ("t0",), ("t1",), ("t2",)]
    apart, batches = solve(name, len, 3, 2, step_budget=10**9)
    assert batches[0] == [()]
    assert list(joined.values.items()) == list(apart.values.items())
