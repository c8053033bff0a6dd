"""What a command says beside its results. Each `ResultWarning` shows once, as a line."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from jaxcur.errors import ResultWarning

shown: list[str] = []  # In the command that is running.
parting_words: Callable[[], str] = str  # What to show if it is interrupted.
typed = ""  # Its command line.


@contextlib.contextmanager
def as_lines() -> Iterator[None]:
    from jaxcur import progress  # It loads tqdm, which help does without.

    usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *rest: Any, **named: Any) -> None:
        if not issubclass(category, ResultWarning):
            usual(message, category, *rest, **named)
        elif str(message) not in shown:
            shown.append(str(message))
            progress.say(f"warning: {message}")

    shown.clear()
    with warnings.catch_warnings(action="always", category=ResultWarning):
        warnings.showwarning, progress.is_verbose = show, True
        try:
            yield
        finally:
            progress.is_verbose = False
