"""Reads a table out of a store."""

import dataclasses

from jaxcur.errors import InputError
from jaxcur.results.store import Store
from jaxcur.results.table import Table


def table_from_store(store: Store, number: int | None) -> Table:
    """Takes the greatest length, and then the most trials, that the store has in full."""
    outlines = store.experiments()
    if number is None and len(outlines) == 1:
        (number,) = outlines
    if number not in outlines:
        listed = [f"{n} ({o.name}, {o.transfer}, seed {o.seed})" for n, o in outlines.items()]
        raise InputError(f"store {store.path}: choose an experiment: {', '.join(listed) or 'none'}")
    outline = outlines[number]
    expected = outline.space.up_to(len(outline.sources)).counts
    counts: dict[int, list[int]] = {}
    for curriculum, trials, _ in store.scores(number):
        if trials.start == 0:
            counts.setdefault(len(trials), [0] * len(expected))[len(curriculum)] += 1
    complete = [
        (length, trials)
        for trials, by_length in counts.items()
        for length in range(1, len(by_length))
        if by_length[: length + 1] == expected[: length + 1]
    ]
    if not complete:
        raise InputError(f"store {store.path}: it lacks curricula; fill it with `jaxcur exhaust`")
    length, count = max(complete)
    scores = ((c, s) for c, t, s in store.scores(number) if t == range(count) and len(c) <= length)
    return Table.collect(dataclasses.replace(outline, max_length=length, trials=count), scores)
