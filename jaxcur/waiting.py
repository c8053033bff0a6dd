"""Says what is going on during a long wait that has no progress bar."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

FIRST_SECONDS, LATER_SECONDS = 5, 30
say: Callable[[str], object] | None = None  # The command sets it. The library stays quiet.


@contextlib.contextmanager
def waiting(what: Callable[[], str]) -> Iterator[None]:
    """`what` describes the work, and how far it is."""
    done, started, speak = threading.Event(), time.monotonic(), say

    def report(speak: Callable[[str], object]) -> None:
        pause = FIRST_SECONDS
        while not done.wait(pause):
            speak(f"{what()} ({time.monotonic() - started:.0f} s so far)")
            pause = LATER_SECONDS

    if speak:
        threading.Thread(target=report, args=[speak], daemon=True).start()
    try:
        yield
    finally:
        done.set()
