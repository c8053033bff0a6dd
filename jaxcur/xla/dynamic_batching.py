"""Runs several loops in step, so that their calls of one compiled function become one call.

Each loop has a thread, but only one runs at a time. The others wait in `call`.
"""

import dataclasses
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

_THIS_THREAD = threading.local()
Compute = Callable[[Sequence[Any]], list[Any]]  # From rows to their results.


@dataclasses.dataclass(eq=False)
class _Request:
    compute: Compute
    rows: Sequence[Any]
    results: list[Any] | None = None


class _Batcher:
    def __init__(self, loops: int) -> None:
        self._turn, self._busy = threading.Condition(), loops
        self._waiting: dict[Hashable, list[_Request]] = {}
        self.error: BaseException | None = None

    def run(self, loop: Callable[[], object]) -> None:
        _THIS_THREAD.batcher = self
        with self._turn:
            try:
                loop()
                self._pass_turn()
            except BaseException as error:
                self.error = self.error or error
                self._turn.notify_all()

    def call(self, key: Hashable, compute: Compute, rows: Sequence[Any]) -> list[Any]:
        self._waiting.setdefault(key, []).append(request := _Request(compute, rows))
        self._pass_turn()
        self._turn.wait_for(lambda: request.results is not None or self.error)
        if self.error or request.results is None:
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


def run_together(loops: Sequence[Callable[[], object]]) -> None:
    """Returns when all have ended. The first error ends them all, and is raised here."""
    batcher = _Batcher(len(loops))
    threads = [threading.Thread(target=batcher.run, args=[each], daemon=True) for each in loops]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if batcher.error:
        raise batcher.error


def call(key: Hashable, compute: Compute, rows: Sequence[Any]) -> list[Any]:
    """Returns `compute(rows)`. Under `run_together`, calls with equal keys are joined."""
    batcher = getattr(_THIS_THREAD, "batcher", None)
    return batcher.call(key, compute, rows) if batcher else compute(rows)
