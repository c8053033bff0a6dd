"""Finds a table by a bundled experiment's name or by a path. This imports no JAX."""

import os

from jaxcur.errors import InputError
from jaxcur.experiments.names import TABULATED, file_or_bundled
from jaxcur.results.store.database import is_store
from jaxcur.results.store.store import Store
from jaxcur.results.store.tables import table_from_store
from jaxcur.results.table import Table
from jaxcur.validation import Natural, checked


@checked
def load_table(
    source: str | os.PathLike[str],
    *,
    experiment: int | None = None,
    max_length: Natural | None = None,
) -> Table:
    """Loads a bundled experiment's table by name, a saved table, or an exhaustive store.

    For a store, `experiment` is the number of one of several, and `max_length` cuts it short.
    """
    path = file_or_bundled(source, "table", TABULATED, ".npz")
    if is_store(path):
        with Store(path, create=False) as store:
            return table_from_store(store, experiment, max_length)
    if max_length is not None:
        raise InputError(f"max_length: {source} is not a store, and has a length of its own")
    return Table.read(path)
