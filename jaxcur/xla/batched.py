"""Maps a function of one agent over many, without taking them off the device."""

import functools
from collections.abc import Callable, Hashable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.progress_bars import say
from jaxcur.xla import dynamic_batching
from jaxcur.xla.arrays import Tree, grouped_indices, power_of_four
from jaxcur.xla.device import OUT_OF_MEMORY_ERRORS, is_accelerator, is_out_of_memory


@jax.jit
def _stack(rows: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *rows)


@jax.jit
def _unstack(tree: Tree) -> list[Tree]:
    leaves, structure = jax.tree.flatten(tree)
    return [jax.tree.unflatten(structure, row) for row in zip(*map(list, leaves), strict=True)]


class Batched:
    """Calls `function(common, *row)` under `vmap`, or with no `width` for one row at a time.

    Every call is padded to `width` rows, because XLA may round differently at other sizes. If it
    `narrows`, a call with few rows is padded only to a power of four. That is never 1, for which
    XLA drops the axis and rounds differently. Whenever the device's memory runs out, the width is
    halved for good.
    """

    def __init__(
        self, function: Callable[..., Tree], width: int | None, *, narrows: bool = False
    ) -> None:
        def over_rows(common: Tree, rows: Tree) -> Tree:
            return jax.vmap(lambda row: function(common, *row))(rows)

        if jax.__version_info__ >= (0, 12) and not is_accelerator():
            width = None  # There, under `vmap`, a row's rounding depends on its place.
        self._width, self._narrows = width or 0, narrows
        self.compiled = jax.jit(over_rows if width else function)

    def __call__(self, common: Tree, rows: Sequence[tuple[Tree, ...]]) -> list[Tree]:
        if not self._width:
            return [self.compiled(common, *row) for row in rows]
        leaves, structure = jax.tree.flatten(common)
        key = self, structure, *map(id, leaves)
        return dynamic_batching.call(key, functools.partial(self._in_chunks, common), rows)

    def _in_chunks(self, common: Tree, rows: Sequence[tuple[Tree, ...]]) -> list[Tree]:
        def shape(row: Tree) -> Hashable:
            leaves, structure = jax.tree.flatten(row)
            return structure, *map(np.shape, leaves)

        results: dict[int, Tree] = {}
        for waiting in grouped_indices(map(shape, rows)):
            while waiting:
                narrow = power_of_four(max(2, len(waiting)))
                width = min(self._width, narrow) if self._narrows else self._width
                chunk = waiting[:width]
                try:
                    done = self._side_by_side(common, [rows[i] for i in np.resize(chunk, width)])
                except OUT_OF_MEMORY_ERRORS as error:
                    if not is_out_of_memory(error):
                        raise
                    self._halve(width, error)
                else:
                    results.update(zip(chunk, done, strict=False))
                    waiting = waiting[width:]
        return [results[index] for index in range(len(rows))]

    def _side_by_side(self, common: Tree, rows: Sequence[Tree]) -> list[Tree]:
        return jax.block_until_ready(_unstack(self.compiled(common, _stack(rows))))

    def _halve(self, width: int, error: Exception) -> None:
        if width == 1:
            raise MemoryError(
                "one agent does not fit in the device's memory; make it smaller, as by fewer envs "
                "under [agent], or train with device cpu"
            ) from error
        self._width = width // 2
        say(f"{width} agents do not fit in the device's memory; going on {width // 2} at a time")
