"""Finds a table by a bundled experiment's name or by a path. This imports no JAX."""

import contextlib
import os
import zipfile

from jaxcur.experiments.names import PAPER_SIZED, file_or_bundled
from jaxcur.results.store import Store
from jaxcur.results.stored_table import table_from_store
from jaxcur.results.table import Table


def load_table(source: str | os.PathLike[str], *, experiment: int | None = None) -> Table:
    """Loads a bundled experiment's table by name, a saved table, or an exhaustive store.

    `experiment` is the number of one in a store that holds several.
    """
    path = file_or_bundled(source, "table", PAPER_SIZED, ".npz")
    if zipfile.is_zipfile(path):
        return Table.read(path)
    with contextlib.closing(Store(path, create=False)) as store:
        return table_from_store(store, experiment)
