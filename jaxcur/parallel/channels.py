"""How work that is under way sends messages to the driver, which alone writes files."""

import contextlib
import pickle
import queue
from collections.abc import Callable
from typing import Any

from jaxcur.errors import TrainingError

QUEUE_LENGTH = 64
_PATIENCE_SECONDS = 120  # After which a worker takes the driver to be gone.


class Channel:
    """For work in the driver's own thread, where sending is receiving."""

    def __init__(self, receive: Callable[[Any], object]) -> None:
        self._receive = receive

    def send(self, message: Any) -> None:
        self._receive(message)

    def deliver(self) -> None:
        """Receives the messages that have been sent so far, and waits for no others."""


class QueueChannel(Channel):
    """`shared` is a queue of the standard library's, of a process manager's, or of Dask's."""

    def __init__(self, shared: Any, receive: Callable[[Any], object]) -> None:
        super().__init__(receive)
        self._shared, self._is_closed = shared, False

    def __getstate__(self) -> dict[str, object]:
        return {"_shared": self._shared, "_is_closed": False}

    def send(self, message: Any) -> None:
        if self._is_closed:
            raise TrainingError("the driver has stopped")
        self._shared.put(pickle.dumps(message), timeout=_PATIENCE_SECONDS)

    def deliver(self) -> None:
        for _ in range(self._shared.qsize()):
            self._receive(pickle.loads(self._shared.get(timeout=_PATIENCE_SECONDS)))

    def close(self) -> None:
        """Threads cannot be killed, so this makes them end at their next message."""
        self._is_closed = True
        with contextlib.suppress(queue.Empty):
            while True:
                self._shared.get_nowait()
