"""Reads a table out of a store."""

import collections
import dataclasses

from jaxcur.errors import InputError, warn
from jaxcur.results.store.store import Store
from jaxcur.results.table import Table


def table_from_store(store: Store, number: int | None, max_length: int | None) -> Table:
    """Takes the greatest length, and then the most trials, that the store has in full.

    Only a `max_length` that the store was run with counts. A search happens to fill the shortest
    lengths, and a table of those alone would give a wrong optimum.
    """
    experiments = store.experiments()
    if number is None and len(experiments) == 1:
        (number,) = experiments
    if number not in experiments:
        listed = [
            f"{n} ({o.name}, {o.transfer}, seed {o.seed})" for n, (o, _) in experiments.items()
        ]
        raise InputError(f"store {store.path}: choose an experiment: {', '.join(listed) or 'none'}")
    outline, asked = experiments[number]
    asked = asked if max_length is None else [max_length]
    in_space = set(outline.space.names).issuperset  # `evaluate` takes other stages too.
    found = collections.Counter(
        (len(trials), len(curriculum))
        for curriculum, trials, _ in store.scores(number)
        if trials.start == 0 and in_space(curriculum)
    )
    complete = [
        (length, trials)
        for length in asked
        for trials in {trials for trials, _ in found}
        if [found[trials, n] for n in range(length + 1)] == outline.space.up_to(length).counts
    ]
    if not complete:
        raise InputError(
            f"store {store.path}: it lacks curricula up to length {min(asked)}; fill it with "
            "`jaxcur exhaust`, or ask for a lower max_length"
        )
    length, count = max(complete)
    if length < max(asked):
        warn(
            f"store {store.path}: the table ends at length {length}, and longer ones may be better"
        )
    rows = (row for row in store.scores(number) if in_space(row[0]))
    scores = (
        (c, score) for c, trials, score in rows if trials == range(count) and len(c) <= length
    )
    return Table.collect(dataclasses.replace(outline, max_length=length, trials=count), scores)
