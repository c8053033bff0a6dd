"""Runs a search, which is written to call `evaluate`, as something that can be stepped."""

import queue
import threading
import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

Question = TypeVar("Question")


class _Abandoned(BaseException):
    pass


class Suspended(Generic[Question]):
    """Steps through a search that is written to call `evaluate`.

    `function(pause)` runs in its own thread, and only while the caller waits in `resume`.
    """

    def __init__(self, function: Callable[[Callable[[Question], None]], object]) -> None:
        self._go: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._stops: queue.SimpleQueue[Question | BaseException | None] = queue.SimpleQueue()
        self._running = False
        # The thread holds no reference to this object, so that it ends when this is dropped.
        threading.Thread(target=_run, args=(function, self._go, self._stops), daemon=True).start()
        weakref.finalize(self, self._go.put, False)

    def resume(self) -> Question | None:
        """Returns what the function next pauses with, or None when it has ended."""
        if not self._running:  # After Ctrl-C here, it is still on its way to the next stop.
            self._go.put(True)
        self._running = True
        stop = self._stops.get()
        self._running = False
        if stop is None or isinstance(stop, BaseException):
            self._stops.put(stop)  # Every later call gets the same.
        if isinstance(stop, BaseException):
            raise stop
        return stop


def _run(function: Callable[..., object], go: queue.SimpleQueue, stops: queue.SimpleQueue) -> None:
    def pause(question: object) -> None:
        stops.put(question)
        if not go.get():
            raise _Abandoned

    try:
        if go.get():
            function(pause)
        stops.put(None)
    except BaseException as error:
        stops.put(error)
