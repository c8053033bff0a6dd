"""Theorems 1 to 3, on random tables with ties and -∞."""

import itertools
import math

from hypothesis import given
from hypothesis import strategies as st

import jaxcur
from jaxcur.search.algorithms.paper import count_tried, generate_candidates
from jaxcur.search.space import Space


@st.composite
def tables(draw):
    tasks = "dbca"[: draw(st.integers(0, 4))]  # The file's order is not the alphabet's.
    length = draw(st.integers(0, len(tasks)))
    curricula = [c for n in range(length + 1) for c in itertools.permutations(tasks, n)]
    value = st.sampled_from([-math.inf, -1.0, 0.0, 1.0]) | st.floats(-5, 5)
    return list(tasks), length, {curriculum: draw(value) for curriculum in curricula}


def run(search, table, *options):
    tasks, length, values = table
    asked = []

    def evaluate(curricula):
        asked.extend(curricula)
        return [values[curriculum] for curriculum in curricula]

    answer = search(evaluate, tasks, length, *options)
    assert len(asked) == len(set(asked))
    return answer, set(asked)


def best(values, among, count=1):
    """`values` is in the order that breaks ties, and the sort is stable."""
    return sorted((c for c in values if c in among), key=lambda c: -values[c])[:count]


def beam_set(table, width, stop_when_worse=False):
    _, length, values = table
    searched, seeds = {()}, [()]
    for size in range(1, length + 1):
        extensions = {c for c in values if len(c) == size and c[:-1] in seeds}
        searched |= extensions
        previous, seeds = seeds, best(values, extensions, width)
        if stop_when_worse and values[seeds[0]] < values[previous[0]]:
            break
    return searched


@given(tables())
def test_theorem_1(table):
    searched = beam_set(table, 1, stop_when_worse=True)
    assert run(jaxcur.greedy_search, table) == (*best(table[2], searched), searched)


@given(tables())
def test_theorem_2_and_that_width_1_is_depth(table):
    searched = beam_set(table, 1)
    expected = (*best(table[2], searched), searched)
    assert run(jaxcur.depth_search, table) == run(jaxcur.parallel_search, table, 1) == expected


@given(tables(), st.integers(1, 6))
def test_theorem_3(table, width):
    searched = beam_set(table, width)
    assert run(jaxcur.parallel_search, table, width) == (*best(table[2], searched), searched)
    assert len(searched) == count_tried(Space.of(*table[:2]), width)


@given(tables())
def test_a_wide_beam_is_exhaustive_and_the_default_is_one_seed_a_task(table):
    tasks, _, values = table
    assert run(jaxcur.parallel_search, table, 24) == (*best(values, values), set(values))
    assert run(jaxcur.parallel_search, table)[1] == beam_set(table, len(tasks))


def test_the_papers_example_of_algorithm_2():
    candidates = generate_candidates([("1",), ("2",)], Space.of("123", 2))
    assert candidates == [("1", "2"), ("1", "3"), ("2", "1"), ("2", "3")]


def test_a_diverged_curriculum_never_wins():
    values = {(): -math.inf, ("a",): math.nan, ("b",): -1.0}
    for search in (jaxcur.greedy_search, jaxcur.depth_search, jaxcur.parallel_search):
        assert run(search, (["a", "b"], 1, values))[0] == ("b",)
