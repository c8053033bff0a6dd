"""Loops that run in step and share their calls."""

import functools

import pytest

from jaxcur.xla import dynamic_batching


def test_calls_are_joined_and_loops_that_fall_behind_catch_up():
    calls, results = [], {}

    def doubled(key, rows):
        calls.append((key, sorted(rows)))
        return [2 * row for row in rows]

    def loop(number, keys):
        results[number] = [
            dynamic_batching.call(key, functools.partial(doubled, key), [number]) for key in keys
        ]

    plans = {1: "aba", 2: "aaa", 3: "aa"}
    dynamic_batching.run_together([functools.partial(loop, *plan) for plan in plans.items()])
    assert calls == [("a", [1, 2, 3]), ("b", [1]), ("a", [1, 2, 3]), ("a", [2])]
    assert results == {n: [[2 * n]] * len(keys) for n, keys in plans.items()}


def test_the_loops_within_a_loop_join_the_calls_of_all():
    calls = []

    def recorded(rows):
        calls.append(sorted(rows))
        return list(rows)

    def ask(number):
        return dynamic_batching.call("a", recorded, [number])[0]

    def nested():
        both = dynamic_batching.run_together([lambda: ask(1), lambda: ask(2)])
        return both, ask(4)

    results = dynamic_batching.run_together([nested, lambda: (ask(3), ask(5))])
    assert results == [([1, 2], 4), (3, 5)]
    assert calls == [[1, 2, 3], [4, 5]]


def test_an_error_in_an_inner_loop_ends_the_outer_ones():
    def endless():
        while True:
            dynamic_batching.call("a", list, [0])

    def nested():
        dynamic_batching.run_together([endless, lambda: 1 / 0])

    with pytest.raises(ZeroDivisionError):
        dynamic_batching.run_together([endless, nested])


@pytest.mark.parametrize("where", ["loop", "call"])
def test_an_error_ends_all_loops(where):
    def endless():
        while True:
            dynamic_batching.call("a", list, [0])

    def failing():
        dynamic_batching.call("a", list, [0])
        return 1 / 0 if where == "loop" else dynamic_batching.call("b", lambda _: 1 / 0, [0])

    with pytest.raises(ZeroDivisionError):
        dynamic_batching.run_together([endless, failing, endless])
