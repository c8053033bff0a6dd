import itertools

import pytest

import jaxcur
from jaxcur.curricula.space import Space
from jaxcur.search.algorithms import BUDGETED, run_search, search_named


class WithRepeats(Space):
    def next_stages(self, prefix):
        return list(self.names)

    def branching(self, length):
        return len(self.stages)


def test_the_papers_sizes():
    sizes = [Space.of(list(map(str, range(n))), m).size for n, m in [(12, 4), (7, 7), (9, 5)]]
    assert sizes == [13345, 13700, 18730]


@pytest.mark.parametrize(
    ("kind", "counts"), [(Space, [1, 4, 12, 24]), (WithRepeats, [1, 4, 16, 64])]
)
def test_counting_and_indexing_follow_from_the_rule(kind, counts):
    space = kind.of("dbca", 3)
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
    space = WithRepeats.of("ab", 3)
    problem = jaxcur.Problem(lambda batch: [c.count("b") for c in batch], space, 3)
    run_search(search_named(name), problem)
    assert problem.ranked()[0] == ("b", "b", "b")
