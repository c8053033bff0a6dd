"""Progress bars, for a terminal or a notebook."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from tqdm.auto import tqdm


class Bar:
    """Call it with each further amount done. Nothing shows until the first call."""

    def __init__(self, total: int | None = None, unit: str = "curricula") -> None:
        self._bar: Any = None
        self.expect(total, unit)

    def expect(self, total: int | None, unit: str = "curricula") -> None:
        """Ends the bar that is showing, and sets up the next."""
        self.close()
        self._total, self._unit = total, unit
        self.best = ""  # Describes the best curriculum so far, or how training is going.

    def __call__(self, amount: float) -> None:
        total = self._total
        if self._bar is None:
            done = "{percentage:3.0f}%|{bar}| {n:,.0f}/{total:,}" if total else "{n:,.0f}"
            left = ", {remaining} left" if total else ""
            layout = f"{done} {self._unit} [{{elapsed}}{left}{{postfix}}]"
            pause = 0.2 if sys.stderr.isatty() else 5  # A log file keeps every redraw.
            self._bar = tqdm(
                total=total, bar_format=layout, mininterval=pause, miniters=0, smoothing=0.05
            )
            self._closed = threading.Event()
            threading.Thread(
                target=_tick, args=[self._bar, self._closed, pause], daemon=True
            ).start()
        self._bar.set_postfix_str(self.best, refresh=False)
        self._bar.update(min(amount, total - self._bar.n) if total else amount)

    def shorten(self, amount: int) -> None:
        if self._bar is not None and self._total:
            self._total = self._bar.total = max(1, self._total - amount)

    def move_to(self, done: float) -> None:
        self(done - (0 if self._bar is None else self._bar.n))

    def say(self, text: str) -> None:
        tqdm.write(text, file=sys.stderr)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(self.best, refresh=False)
            self._closed.set()
            self._bar.close()
        self._bar = None


def _tick(bar: Any, closed: threading.Event, pause: float) -> None:
    """Keeps the clock running through a long job."""
    while not closed.wait(5 * pause):
        bar.refresh()


def expect(progress: object, total: int | None, unit: str = "curricula") -> None:
    """Tells jaxcur's own bar what comes next. A user's function is told nothing."""
    if isinstance(progress, Bar):
        progress.expect(total, unit)


@contextlib.contextmanager
def silenced(scorer: Any) -> Iterator[None]:
    """For look-ups of what has been counted already."""
    usual, scorer.progress = getattr(scorer, "progress", None), None
    try:
        yield
    finally:
        scorer.progress = usual


@contextlib.contextmanager
def shown(evaluator: Any, wanted: bool) -> Iterator[None]:
    """Gives an evaluator a bar for a while, if one is wanted, and ends any bar afterwards."""
    usual = evaluator.progress
    evaluator.progress = Bar() if wanted and not isinstance(usual, Bar) else usual
    try:
        yield
    finally:
        expect(evaluator.progress, None)
        evaluator.progress = usual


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
