import itertools

import pytest

import jaxcur
from jaxcur.search.algorithms.searches import BUDGETED, run_search, search_named
from jaxcur.search.space import Space


def test_the_papers_sizes():
    sizes = [Space.of(list(map(str, range(n))), m).size for n, m in [(12, 4), (7, 7), (9, 5)]]
    assert sizes == [13345, 13700, 18730]


@pytest.mark.parametrize(("repeats", "counts"), [(False, [1, 4, 12, 24]), (True, [1, 4, 16, 64])])
def test_counting_and_indexing_follow_from_the_rule(repeats, counts):
    space = Space(tuple("dbca"), 3, repeats=repeats)
    everything = list(space.curricula())
    assert space.counts == counts and len(set(everything)) == space.size == sum(counts)
    assert list(map(space.index, everything)) == list(range(space.size))
    assert list(map(space.at, range(space.size))) == everything


def test_repairs_and_continuations():
    space = Space.of("abcde", 3)
    assert space.repaired("babdc") == ("b", "a", "d")
    assert list(space.continuations(("a",), 2, "dacb")) == list(itertools.permutations("dcb", 2))


@pytest.mark.parametrize("name", ["parallel", *BUDGETED])
def test_searches_take_the_rule_from_the_space(name):
    space = Space(("a", "b"), 3, repeats=True)
    problem = jaxcur.Problem(lambda batch: [c.count("b") for c in batch], space, 3)
    run_search(search_named(name), problem)
    assert problem.ranked()[0] == ("b", "b", "b")


RICH = [
    Space(tuple("abc"), 3, ("z",), durations, repeats, mix)
    for durations, repeats, mix in [((0.5, 1), False, 1), ((1,), True, 2), ((0.5, 1), False, 3)]
]


@pytest.mark.parametrize(("space", "size"), list(zip(RICH, [79, 259, 111], strict=True)))
def test_a_rich_space_is_counted_and_indexed_as_it_is_listed(space, size):
    listed = list(space.curricula())
    assert len(set(listed)) == space.size == size
    assert list(map(space.index, listed)) == list(range(size))
    assert list(map(space.at, range(size))) == list(map(space.check, listed)) == listed


def test_a_stage_has_one_spelling_and_a_tasks_exact_name_wins():
    space = Space(("a", "b", "a+b", "c@2", "c++"), 2, ("z",))
    typed = {
        "c@2 + b@.50": "b+c@2@0.5",
        "a@1": "a",
        "c@2": "c@2",
        "c@2@2": "c@2@2.0",
        "c+++a": "a+c++",
    }
    assert [space.check([name], any_stage=True)[0] for name in typed] == list(typed.values())
    assert space.stage("a+b").tasks == ("a+b",) and space.stage("c@2").share == 1
    with pytest.raises(jaxcur.InputError, match="names both a task and a stage"):
        Space(space.tasks, 2, mix=2).check([])


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a@0"], "the share after the @ should be above 0"),
        (["a@nan"], "the share after the @ should be above 0"),
        (["a+a"], "a task twice"),
        (["a+z"], "'z' is the final task"),
        (["a+b", "b@0.5"], "'b' is repeated"),
        (["a@0.3"], "not in this"),
    ],
)
def test_a_wrong_stage(names, message):
    with pytest.raises(jaxcur.InputError, match=message):
        RICH[2].check(names)
