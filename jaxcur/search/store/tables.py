"""Finds a table in a store, in a file or among the bundled ones."""

import collections
import dataclasses
import os

from jaxcur.errors import InputError, warn
from jaxcur.experiments.names import TABULATED, file_or_bundled
from jaxcur.search.results.table import Table
from jaxcur.search.store.database import is_store
from jaxcur.search.store.store import Store
from jaxcur.validation import Natural, checked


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
    info, asked = experiments[number]
    asked = asked if max_length is None else [max_length]
    in_space = set(info.space.names).issuperset  # `evaluate` takes other stages too.
    found = collections.Counter(
        (len(trials), len(curriculum))
        for curriculum, trials, _ in store.scores(number)
        if trials.start == 0 and in_space(curriculum)
    )
    complete = [
        (length, trials)
        for length in asked
        for trials in {trials for trials, _ in found}
        if [found[trials, n] for n in range(length + 1)] == info.space.up_to(length).counts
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
    return Table.collect(dataclasses.replace(info, max_length=length, trials=count), scores)


@checked
def load_table(
    source: str | os.PathLike[str],
    *,
    experiment: int | None = None,
    max_length: Natural | None = None,
) -> Table:
    """Loads a bundled experiment's table by name, a saved table, or an exhaustive store.

    Args:
      source: A bundled table's name such as "gridworld-12", or the path of a file from
        `Table.save` or of a store that `exhaust` has filled.
      experiment: The number of the experiment, if a store holds several.
      max_length: Cuts a store's table to this length.

    Returns:
      The results of every curriculum.

    Raises:
      InputError: If the source is unknown or damaged, or a store lacks some curricula.
    """
    path = file_or_bundled(source, "table", TABULATED, ".npz")
    if is_store(path):
        with Store(path, create=False) as store:
            return table_from_store(store, experiment, max_length)
    if max_length is not None:
        raise InputError(f"max_length: {source} is not a store, and has a length of its own")
    return Table.read(path)
