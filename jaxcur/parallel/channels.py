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
    """Carries messages from work in the driver's own thread, where sending is receiving."""

    def __init__(self, receive: Callable[[Any], object]) -> None:
        self._receive = receive

    def send(self, message: Any) -> None:
        """Sends a message to the driver."""
        self._receive(message)

    def deliver(self) -> None:
        """In the driver, receives the messages sent so far, and waits for no others."""


class QueueChannel(Channel):
    """Carries messages through a queue: the standard library's, a process manager's or Dask's."""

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
        """Makes each sender fail at its next message, since a thread cannot be killed."""
        self._is_closed = True
        with contextlib.suppress(queue.Empty):
            while True:
                self._shared.get_nowait()
