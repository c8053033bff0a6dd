"""Progress bars, for a terminal or a notebook."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from tqdm.auto import tqdm

_SECONDS_WORTH_A_BAR = 5
_Item = TypeVar("_Item")

_is_explaining = False


@contextlib.contextmanager
def explaining_waits() -> Iterator[None]:
    """Lets `say` and `counted` write to standard error during the block, from any thread.

    A command runs inside this block. The library shows only the bars that it is asked for.
    """
    global _is_explaining
    before = _is_explaining
    _is_explaining = True
    try:
        yield
    finally:
        _is_explaining = before


def say(text: str) -> None:
    """Tells a command's user what a wait is for, without breaking any bar that is showing."""
    if _is_explaining:
        tqdm.write(f"jaxcur: {text}", file=sys.stderr)


def counted(items: Iterable[_Item], what: str, total: int | None = None) -> Iterable[_Item]:
    """Returns the items. Under a command, a bar appears if going through them proves slow."""
    if not _is_explaining:
        return items
    pause = _seconds_between_redraws()
    return tqdm(items, what, total, leave=False, delay=_SECONDS_WORTH_A_BAR, mininterval=pause)


def _seconds_between_redraws() -> float:
    return 0.2 if sys.stderr.isatty() else 5  # A log file keeps every redraw.


class Bar:
    """A progress bar. Call it with each further amount done. It appears at the first call."""

    def __init__(self, total: int | None = None, unit: str = "curricula") -> None:
        self._bar: Any = None
        self.expect(total, unit)

    def expect(self, total: int | None, unit: str = "curricula") -> None:
        """Ends the bar that is showing, and sets up the next."""
        self.close()
        self._total = total
        self._unit = unit
        self.best = ""  # Describes the best curriculum so far, or how training is going.

    def __call__(self, amount: float) -> None:
        total = self._total
        if self._bar is None:
            done = "{percentage:3.0f}%|{bar}| {n:,.0f}/{total:,}" if total else "{n:,.0f}"
            left = ", {remaining} left" if total else ""
            layout = f"{done} {self._unit} [{{elapsed}}{left}{{postfix}}]"
            pause = _seconds_between_redraws()
            self._bar = tqdm(
                total=total, bar_format=layout, mininterval=pause, miniters=0, smoothing=0.05
            )
        self._bar.set_postfix_str(self.best, refresh=False)
        self._bar.update(min(amount, total - self._bar.n) if total else amount)

    def shorten(self, amount: int) -> None:
        """Takes work that has turned out to be needless off the total."""
        if self._bar is not None and self._total:
            self._total = self._bar.total = max(1, self._total - amount)

    def move_to(self, done: float) -> None:
        """Sets the amount that is done in all."""
        self(done - (0 if self._bar is None else self._bar.n))

    def say(self, text: str) -> None:
        """Prints a line above the bar."""
        tqdm.write(text, file=sys.stderr)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(self.best, refresh=False)
            self._bar.close()
        self._bar = None
