"""Joins many agents' calls of one compiled function into few calls.

`Batched` maps a function of one agent over many. `run_together` runs several loops in step, so that
their calls become one. Each loop has a thread, but only one runs at a time, while the others wait.
"""

import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxcur.progress_bars import say
from jaxcur.xla.arrays import Tree, grouped_indices, power_of_four
from jaxcur.xla.device import OUT_OF_MEMORY_ERRORS, is_accelerator, is_out_of_memory

_THIS_THREAD = threading.local()
Result = TypeVar("Result")
Compute = Callable[[Sequence[Any]], list[Any]]  # From rows to their results.


@dataclasses.dataclass(eq=False)
class _Request:
    compute: Compute
    rows: Sequence[Any]
    results: list[Any] | None = None


class _Batcher:
    """`_busy` counts the loops that are neither waiting for a result nor for loops of their own."""

    def __init__(self) -> None:
        self._turn = threading.Condition()
        self._busy = 1
        self._waiting: dict[Hashable, list[_Request]] = {}
        self._error: BaseException | None = None

    def run(self, loops: Sequence[Callable[[], Result]]) -> list[Result]:
        """Runs the loops in the caller's place. The last to end hands the turn back."""
        results = dict[int, Result]()

        def run_one(index: int) -> None:
            _THIS_THREAD.batcher = self
            with self._turn:
                try:
                    results[index] = loops[index]()
                    if len(results) < len(loops):
                        self._pass_turn()
                except BaseException as error:
                    self._error = self._error or error
                self._turn.notify_all()

        threads = [
            threading.Thread(target=run_one, args=[index], daemon=True)
            for index in range(len(loops))
        ]
        with self._turn:
            self._busy += len(loops) - 1
            for thread in threads:
                thread.start()
            self._turn.wait_for(lambda: len(results) == len(loops) or self._error)
        if not hasattr(_THIS_THREAD, "batcher"):  # Else this thread holds the turn that they need.
            for thread in threads:
                thread.join()
        if self._error:
            raise self._error
        return [results[index] for index in range(len(loops))]

    def call(self, key: Hashable, compute: Compute, rows: Sequence[Any]) -> list[Any]:
        self._waiting.setdefault(key, []).append(request := _Request(compute, rows))
        self._pass_turn()
        self._turn.wait_for(lambda: request.results is not None or self._error)
        if self._error or request.results is None:
            raise RuntimeError("another loop of this batch has failed")
        return request.results

    def _pass_turn(self) -> None:
        """Once all wait, it serves the smallest group, so that those few catch up with the rest."""
        self._busy -= 1
        if self._busy or not self._waiting:
            return
        requests = self._waiting.pop(min(self._waiting, key=lambda key: len(self._waiting[key])))
        results = iter(requests[0].compute([row for request in requests for row in request.rows]))
        for request in requests:
            request.results = [next(results) for _ in request.rows]
        self._busy = len(requests)
        self._turn.notify_all()


def run_together(loops: Sequence[Callable[[], Result]]) -> list[Result]:
    """Returns what each loop does. The first error ends them all, and is raised here.

    If the caller is itself such a loop, their calls join those of the caller's fellows.
    """
    batcher: _Batcher = getattr(_THIS_THREAD, "batcher", None) or _Batcher()
    return batcher.run(loops)


def call(key: Hashable, compute: Compute, rows: Sequence[Any]) -> list[Any]:
    """Returns `compute(rows)`. Under `run_together`, calls with equal keys are joined."""
    batcher = getattr(_THIS_THREAD, "batcher", None)
    return batcher.call(key, compute, rows) if batcher else compute(rows)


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
        self._width = width or 0
        self._narrows = narrows
        self.compiled = jax.jit(over_rows if width else function)

    def __call__(self, common: Tree, rows: Sequence[tuple[Tree, ...]]) -> list[Tree]:
        if not self._width:
            return [self.compiled(common, *row) for row in rows]
        leaves, structure = jax.tree.flatten(common)
        key = self, structure, *map(id, leaves)
        return call(key, functools.partial(self._in_chunks, common), rows)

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
