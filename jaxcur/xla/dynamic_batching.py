"""Runs several loops in step, so that their calls of one compiled function become one call.

Each loop has a thread, but only one runs at a time. The others wait in `call`.
"""

import dataclasses
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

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
        self._turn, self._busy = threading.Condition(), 1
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
        results = iter(requests[0].compute([row for each in requests for row in each.rows]))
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
